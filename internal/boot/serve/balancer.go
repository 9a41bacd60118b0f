//go:build linux

package serve

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/miekg/dns"

	"github.com/wherry-io/wherry/internal/boot/site"
	"github.com/wherry-io/wherry/internal/boot/state"
)

const (
	usualCheckInterval = 2 * time.Second
	checkWait          = 3 * time.Second
	dialWait           = 2 * time.Second
	// maxConnections is for each port.
	maxConnections = 4096
	// lingering is how long a client may go on sending after its backend has finished.
	lingering = 30 * time.Second
)

// frontend is one port of the balancer.
type frontend struct {
	zone
	site.Frontend
	backends []*backend
	turn     atomic.Uint32
}

type backend struct {
	site.Backend
	healthy atomic.Bool
}

func (s *server) openBalancer(ctx context.Context) (parts []part, err error) {
	s.journal.change(func(*state.Activity) bool { return true }) // the last run's backends go
	for _, settings := range s.Site.Balance {
		listener, err := s.link.listenTCP(ctx, "the balancer", settings.Port)
		if err != nil {
			return parts, err
		}
		f := &frontend{zone: s.zone(), Frontend: settings}
		for _, to := range settings.To {
			f.backends = append(f.backends, &backend{Backend: to})
			s.journal.checked(state.Backend{Port: f.Port, To: to.String(), Problem: "not checked yet"})
		}
		parts = append(parts, part{listener, func(ctx context.Context) error { return f.run(ctx, listener) }})
	}
	return parts, nil
}

func (f *frontend) run(ctx context.Context, listener net.Listener) error {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	for _, b := range f.backends {
		tasks.Go(func() { f.watch(ctx, b) })
	}
	var open atomic.Int32
	for ctx.Err() == nil {
		client, err := listener.Accept()
		if err != nil {
			// Descriptors may have run out for a moment.
			select {
			case <-ctx.Done():
			case <-time.After(100 * time.Millisecond):
			}
			continue
		}
		tasks.Go(func() {
			defer func() { _, _ = client.Close(), open.Add(-1) }() // there is nobody to tell
			if open.Add(1) <= maxConnections {
				f.relay(ctx, client)
			}
		})
	}
	return nil
}

// dial looks a name up anew each time, since a machine may get its lease late.
func (f *frontend) dial(ctx context.Context, b *backend) (net.Conn, error) {
	to := b.String()
	if found := f.addresses(dns.Fqdn(b.Host)); len(found) > 0 {
		to = netip.AddrPortFrom(found[0], b.Port).String()
	} else if dns.CountLabel(b.Host) == 1 && b.Host != "localhost" || dns.IsSubDomain(f.origin, dns.Fqdn(b.Host)) {
		return nil, errors.New("no machine has this name")
	}
	own := netip.AddrPortFrom(f.link.own.Addr(), f.Port).String()
	return (&net.Dialer{Timeout: dialWait, Control: func(_, address string, _ syscall.RawConn) error {
		if address == own {
			return errors.New("it is the balancer itself")
		}
		return nil
	}}).DialContext(ctx, "tcp4", to)
}

// candidates are the healthy backends in turn. With none it is all of them, since a check may be behind.
func (f *frontend) candidates() []*backend {
	chosen := slices.DeleteFunc(slices.Clone(f.backends), func(b *backend) bool { return !b.healthy.Load() })
	if len(chosen) == 0 {
		chosen = f.backends
	}
	first := f.turn.Add(1) % uint32(len(chosen))
	return slices.Concat(chosen[first:], chosen[:first])
}

func (f *frontend) relay(ctx context.Context, client net.Conn) {
	for _, b := range f.candidates() {
		if far, err := f.dial(ctx, b); err == nil {
			splice(ctx, client.(*net.TCPConn), far.(*net.TCPConn))
			return
		}
	}
}

// splice passes on the end of each direction by itself, since a client may finish sending and still listen.
func splice(ctx context.Context, client, far *net.TCPConn) {
	hangUp := func() { _, _ = client.Close(), far.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	pass := func(to, from *net.TCPConn) {
		if _, err := io.Copy(to, from); err != nil || to.CloseWrite() != nil {
			hangUp()
		}
	}
	var sending sync.WaitGroup
	sending.Go(func() { pass(far, client) })
	pass(client, far)
	_ = client.SetReadDeadline(time.Now().Add(lingering)) // it may be closed
	sending.Wait()
}

func (f *frontend) watch(ctx context.Context, b *backend) {
	ticks := time.NewTicker(cmp.Or(f.CheckInterval, usualCheckInterval))
	defer ticks.Stop()
	for last := "unchecked"; ; {
		problem := f.check(ctx, b)
		if ctx.Err() != nil {
			return
		}
		b.healthy.Store(problem == "")
		if problem != last {
			f.journal.checked(state.Backend{Port: f.Port, To: b.String(), Problem: problem})
			f.journal.say("port %d: %s is %s", f.Port, b.Backend, cmp.Or(problem, "healthy"))
		}
		last = problem
		select {
		case <-ctx.Done():
		case <-ticks.C:
		}
	}
}

// check is empty for a healthy backend, and the same text for as long as the fault is the same.
func (f *frontend) check(ctx context.Context, b *backend) string {
	ctx, cancel := context.WithTimeout(ctx, checkWait)
	defer cancel()
	err := f.ask(ctx, b)
	if err == nil {
		return ""
	}
	if timeout, is := errors.AsType[net.Error](err); is && timeout.Timeout() {
		return "down: no answer"
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return "down: " + brief(err.Error())
}

func (f *frontend) ask(ctx context.Context, b *backend) error {
	if f.Check == "" {
		conn, err := f.dial(ctx, b)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+b.String()+f.Check, nil)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) { return f.dial(ctx, b) },
		// The cluster's authority is not known here. A check sends no secret, and clients verify for themselves.
		TLSClientConfig:     &tls.Config{InsecureSkipVerify: true},
		TLSHandshakeTimeout: checkWait, DisableKeepAlives: true, MaxResponseHeaderBytes: 16 << 10,
	}).RoundTrip(request)
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		return nil // it answers, in another protocol
	} else if err != nil {
		return err
	}
	_ = response.Body.Close() // only the status counts
	// A server that tells strangers nothing answers 401 or 403.
	if response.StatusCode >= http.StatusInternalServerError {
		return fmt.Errorf("%s answers %d", f.Check, response.StatusCode)
	}
	return nil
}
