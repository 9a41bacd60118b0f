//go:build linux

package imageregistry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/net/netutil"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/loop"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	maxConnections = 1000
	maxHeaderBytes = 64 << 10
	// silence is how long a client, or the source of an imported image, may send nothing.
	silence = 2 * time.Minute
	// retry is how soon a busy port, which sends no event when it is freed, is tried again.
	retry = 2 * time.Second
)

// run serves until ctx ends. What goes wrong is told, and never stops the node.
func run(ctx context.Context, c Config, at post) {
	events := loop.NewRecorder(c.Client, streams.RegistryName, c.NodeName)
	defer events.Close()
	persist := func(attempt func() error) bool {
		for told := ""; ; {
			err := attempt()
			if err == nil || ctx.Err() != nil {
				return err == nil
			}
			if err.Error() != told {
				told = err.Error()
				klog.FromContext(ctx).Error(err, "The image registry will try again")
				service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: streams.RegistryNamespace, Name: streams.RegistryName}}
				events.Record(core.Service.Warning(service, "RegistryFailed", told))
			}
			select {
			case <-ctx.Done():
			case <-time.After(retry):
			}
		}
	}
	var files *blobs
	if !persist(func() (err error) { files, err = openBlobs(c.Dir, c.Spare); return err }) {
		return
	}
	source := live.New(c.Client)
	defer source.Close()
	secret := core.Secret.Key(streams.RegistryNamespace, streams.RegistrySecret)
	defer source.FollowOne(core.Secret.Resource(), secret.Namespace, secret.Name)()
	if source.AwaitKnown(ctx, secret) != nil {
		return
	}
	server := &http.Server{
		Handler:        newHandler(&registry{cluster: cluster{c.Client}, blobs: files, registries: c.Registries}),
		TLSConfig:      &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: certificateIn(source)},
		ErrorLog:       log.New(io.Discard, "", 0), // of strangers' broken requests
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: silence,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	var running sync.WaitGroup
	defer running.Wait()
	for _, address := range at.addresses() {
		running.Go(func() { persist(func() error { return listen(ctx, server, address) }) })
	}
	files.sweepUnused(ctx, source)
	_ = server.Close() // its listeners are all that can fail to close
}

func (p post) addresses() []netip.AddrPort {
	if p.outside == p.inside || p.outside.Addr().IsUnspecified() && p.outside.Port() == p.inside.Port() {
		return []netip.AddrPort{p.outside}
	}
	return []netip.AddrPort{p.inside, p.outside}
}

func listen(ctx context.Context, server *http.Server, address netip.AddrPort) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address.String())
	if err != nil {
		return fmt.Errorf("the registry's port cannot be opened: %w", err)
	}
	defer func() { _ = listener.Close() }() // the server has closed it, if it had begun
	if err := server.ServeTLS(netutil.LimitListener(listener, maxConnections), "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func certificateIn(v view.View) func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		secret, presence := core.Secret.Get(v, streams.RegistryNamespace, streams.RegistrySecret)
		if presence != view.Found {
			return nil, errors.New("the registry has no certificate yet")
		}
		certificate, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
		return &certificate, err
	}
}
