package aggregate

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/wherry-io/wherry/internal/apiserver/reach"
	"github.com/wherry-io/wherry/internal/decide/extend"
	"github.com/wherry-io/wherry/internal/kinds/apiregistration"
	"github.com/wherry-io/wherry/internal/loop"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	// answerTime is how long a server has to accept a connection, and to describe itself.
	answerTime = 5 * time.Second
	// No event tells that a server hangs or serves something new, so it is asked this often.
	checkEvery = 30 * time.Second
	// leastPause spaces out checks, however many requests fail.
	leastPause = 100 * time.Millisecond
)

// backend is the server behind one APIService, for as long as its spec stays the same.
type backend struct {
	*Aggregator
	version schema.GroupVersion
	api     *apiregistrationv1.APIService
	builtIn bool

	transport *renewingTransport
	// misconfigured is why there is no transport.
	misconfigured error

	ctx             context.Context
	stop            context.CancelFunc
	recheck, report signal
	// found is nil until the first check. published follows it, once discovery does.
	found, published atomic.Pointer[finding]
	v2               atomic.Pointer[documentV2]

	mu sync.Mutex
	// inFlight ends when the server is found unavailable, and takes the requests that wait for it along.
	inFlight context.Context
	abandon  context.CancelFunc
}

func (a *Aggregator) newBackend(ctx context.Context, version schema.GroupVersion, api *apiregistrationv1.APIService) *backend {
	b := &backend{
		Aggregator: a, version: version, api: api, builtIn: slices.Contains(a.config.BuiltIn, version),
		recheck: make(signal, 1), report: make(signal, 1),
	}
	b.ctx, b.stop = context.WithCancel(ctx)
	b.inFlight, b.abandon = context.WithCancel(b.ctx)
	b.transport, b.misconfigured = a.transportTo(api.Spec)
	return b
}

func (a *Aggregator) transportTo(spec apiregistrationv1.APIServiceSpec) (*renewingTransport, error) {
	var roots *x509.CertPool
	if len(spec.CABundle) > 0 {
		if roots = x509.NewCertPool(); !roots.AppendCertsFromPEM(spec.CABundle) {
			return nil, errors.New("spec.caBundle holds no PEM certificate")
		}
	}
	return &renewingTransport{identity: a.config.Certificate, connect: func(certificate tls.Certificate) *http.Transport {
		return &http.Transport{
			DialContext: (&net.Dialer{Timeout: answerTime}).DialContext,
			TLSClientConfig: &tls.Config{
				MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{certificate}, RootCAs: roots,
				ServerName: reach.ServerName(spec.Service.Namespace, spec.Service.Name), InsecureSkipVerify: spec.InsecureSkipTLSVerify,
			},
			TLSHandshakeTimeout: answerTime,
			ForceAttemptHTTP2:   true, HTTP2: &http.HTTP2Config{SendPingTimeout: 2 * checkEvery, PingTimeout: answerTime},
			DisableCompression: true, MaxIdleConnsPerHost: 25, IdleConnTimeout: 3 * checkEvery,
		}
	}}, nil
}

// run checks the server until the backend is stopped: seldom while it answers, sooner while it does not.
func (b *backend) run() {
	b.running.Go(b.keepStatus)
	if b.transport != nil {
		defer b.transport.CloseIdleConnections()
	}
	for retry := leastPause; ; {
		found := b.check()
		if b.ctx.Err() != nil {
			return
		}
		b.found.Store(&found)
		b.changed.send()
		if !found.Available {
			b.abandonRequests()
		}
		var due <-chan time.Time
		switch {
		case found.Available:
			due, retry = time.After(checkEvery), leastPause
		case found.Reason == failedCheck && b.misconfigured == nil:
			due, retry = time.After(retry), min(2*retry, checkEvery)
		default:
			// Only a change to the Service can help.
			retry = leastPause
		}
		if !b.await(time.After(leastPause), nil) || !b.await(due, b.recheck) {
			return
		}
	}
}

// await reports whether one of the two came before the backend was stopped.
func (b *backend) await(due <-chan time.Time, woken signal) bool {
	select {
	case <-due:
	case <-woken:
	case <-b.ctx.Done():
	}
	return b.ctx.Err() == nil
}

func (b *backend) abandonRequests() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.abandon()
	b.inFlight, b.abandon = context.WithCancel(b.ctx)
}

func (b *backend) untilUnavailable() context.Context {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.inFlight
}

// keepStatus writes each finding that says something new to the APIService.
func (b *backend) keepStatus() {
	var again <-chan time.Time
	for retry := leastPause; b.await(again, b.report); {
		err := b.writeStatus()
		if err == nil {
			again, retry = nil, leastPause
			continue
		}
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && b.ctx.Err() == nil {
			klog.ErrorS(err, "Will try again to write the status of an APIService", "name", b.api.Name)
		}
		again, retry = time.After(retry), min(2*retry, checkEvery)
	}
}

func (b *backend) writeStatus() error {
	api, presence := apiregistration.APIService.Get(b.config.Source, "", b.api.Name)
	if presence != view.Found || !b.isFor(api) {
		return nil
	}
	return loop.Carry(b.ctx, b.config.Client, b.config.Source, plan.Plan{Writes: extend.Report(api, b.published.Load().Availability, time.Now())}).Err
}
