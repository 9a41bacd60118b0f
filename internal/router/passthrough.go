package router

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"time"

	routev1 "github.com/openshift/api/route/v1"

	"github.com/wherry-io/wherry/internal/decide/routes"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
)

const (
	// acceptPause follows a failure to accept, which is most often a want of descriptors.
	acceptPause = 100 * time.Millisecond
	// lingering is how long a backend may go on after its client has finished sending.
	lingering = idleWait
)

// passThrough joins a connection to a pod, if its host is a passthrough Route's.
func (h *handler) passThrough(ctx context.Context, host string, client net.Conn) (taken bool) {
	route := routes.Choose(routes.Holding(h.view, host), "/", true)
	if route == nil || openshift.RouteTermination(route) != routev1.TLSTerminationPassthrough {
		return false
	}
	shares := routes.Shares(h.view, route)
	if len(shares) == 0 || !allows(route, client.RemoteAddr().String()) {
		return true
	}
	endpoints := routes.Pick(shares, rand.IntN).Endpoints
	for _, i := range rand.Perm(len(endpoints))[:min(maxTries, len(endpoints))] {
		if backend, err := (&net.Dialer{Timeout: dialWait}).DialContext(ctx, "tcp", endpoints[i].String()); err == nil {
			join(ctx, client, backend.(*net.TCPConn))
			break
		}
	}
	return true
}

// join returns when the backend has finished. Its errors are the two ends' to see.
func join(ctx context.Context, client net.Conn, backend *net.TCPConn) {
	defer context.AfterFunc(ctx, func() { _, _ = backend.Close(), client.Close() })()
	go func() {
		_, _ = io.Copy(backend, client)
		_, _ = backend.CloseWrite(), backend.SetReadDeadline(time.Now().Add(lingering))
	}()
	_, _ = io.Copy(client, backend)
	_ = backend.Close()
}

// sorter is a listener that hands on only the TLS connections that are not diverted.
type sorter struct {
	net.Listener
	closed <-chan struct{}
	kept   chan net.Conn
}

// sortByHost accepts until the listener is closed. End ctx first.
func sortByHost(ctx context.Context, listener net.Listener, divert func(context.Context, string, net.Conn) bool) net.Listener {
	s := &sorter{Listener: listener, closed: ctx.Done(), kept: make(chan net.Conn)}
	sort := func(conn net.Conn) {
		if host, unread := peekHost(conn); !divert(ctx, host, unread) {
			select {
			case s.kept <- unread:
				return
			case <-ctx.Done():
			}
		}
		_ = conn.Close() // nothing is left to tell
	}
	go func() {
		for ctx.Err() == nil {
			if conn, err := listener.Accept(); err == nil {
				go sort(conn)
			} else {
				time.Sleep(acceptPause)
			}
		}
	}()
	return s
}

func (s *sorter) Accept() (net.Conn, error) {
	select {
	case conn := <-s.kept:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

var errSeenEnough = errors.New("the hello has been read")

// peekHost returns the name in a TLS hello, if there is one, and the connection as if nothing had been read.
func peekHost(conn net.Conn) (host string, unread net.Conn) {
	var read bytes.Buffer
	// Whatever fails here fails again for the server that gets the connection.
	_ = conn.SetReadDeadline(time.Now().Add(headerWait))
	_ = tls.Server(mute{rereading{conn, io.TeeReader(conn, &read)}}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		host = hello.ServerName
		return nil, errSeenEnough
	}}).HandshakeContext(context.Background())
	_ = conn.SetReadDeadline(time.Time{})
	return host, rereading{conn, io.MultiReader(&read, conn)}
}

type rereading struct {
	net.Conn
	from io.Reader
}

func (c rereading) Read(p []byte) (int, error) { return c.from.Read(p) }

// mute keeps the alert of a handshake that was never meant to finish from the client.
type mute struct{ net.Conn }

func (mute) Write([]byte) (int, error) { return 0, errSeenEnough }
