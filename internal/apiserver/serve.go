package apiserver

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"time"

	"k8s.io/klog/v2"
)

// closeTime is for the last answers to leave at shutdown. Streams never end, so it is short.
const closeTime = 100 * time.Millisecond

// Serve answers on a listener until ctx ends, and closes it.
func (s *Server) Serve(ctx context.Context, listener net.Listener, identity func(*tls.ClientHelloInfo) (*tls.Certificate, error)) (err error) {
	server := &http.Server{
		Handler:     endStalledWatches(s.generic.Handler),
		ConnContext: withConnection,
		TLSConfig: &tls.Config{
			MinVersion: tls.VersionTLS12, GetCertificate: identity,
			// The authenticator checks the certificate, so that a bad one gets a 401 and not a dropped handshake.
			ClientAuth: tls.RequestClientCert, ClientCAs: s.clientCAs(),
		},
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 250, MaxReadFrameSize: 256 << 10, WriteByteTimeout: stallLimit},
		MaxHeaderBytes:    1 << 20,
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       90 * time.Second,
		ErrorLog:          klog.NewStandardLogger("WARNING"),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.ServeTLS(listener, "", "") }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	s.operation.drain.run()
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTime)
	defer cancel()
	if server.Shutdown(closing) != nil {
		err = server.Close()
	}
	if ended := <-failed; !errors.Is(ended, http.ErrServerClosed) {
		return errors.Join(err, ended)
	}
	return err
}
