package router

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/net/netutil"
)

const (
	maxConnections = 10_000
	maxHeaderBytes = 64 << 10
	headerWait     = 10 * time.Second
	idleWait       = 2 * time.Minute
)

// quiet drops what the standard library would log of each stranger's broken request.
var quiet = log.New(io.Discard, "", 0)

// door is one port of the host.
type door struct {
	port    uint16
	handler http.Handler
	// certificate is set for a port with TLS.
	certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)
	// divert may take a TLS connection for a host away from the handler, and returns once it is done with it.
	divert func(ctx context.Context, host string, conn net.Conn) (taken bool)
	// shut is nil while the port is closed.
	shut func()
}

func (d *door) open(ctx context.Context) error {
	if d.shut != nil {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", ":"+strconv.Itoa(int(d.port)))
	if failure, detailed := errors.AsType[*net.OpError](err); detailed {
		return failure.Err
	} else if err != nil {
		return err
	}
	// Closing the server leaves upgraded connections alone, and ending their context does not.
	requests, endRequests := context.WithCancel(ctx)
	server := &http.Server{
		Handler: d.handler, ErrorLog: quiet, MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerWait, IdleTimeout: idleWait,
		BaseContext: func(net.Listener) context.Context { return requests },
	}
	served := make(chan struct{})
	go func() {
		defer close(served)
		// Both retry what can be retried, and so return only once the server is closed.
		if limited := netutil.LimitListener(listener, maxConnections); d.certificate == nil {
			_ = server.Serve(limited)
		} else {
			server.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: d.certificate}
			_ = server.ServeTLS(sortByHost(requests, limited, d.divert), "", "")
		}
	}()
	d.shut = func() {
		endRequests()
		_, _ = server.Close(), listener.Close() // the second is for a server that had not begun
		<-served
	}
	return nil
}

func (d *door) close() {
	if d.shut != nil {
		d.shut()
		d.shut = nil
	}
}
