//go:build linux

// Package serve is the helper machine of a first boot: DHCP, DNS, configs over HTTPS and a balancer, on one interface.
package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wherry-io/wherry/internal/boot/site"
	"github.com/wherry-io/wherry/internal/boot/state"
	"github.com/wherry-io/wherry/internal/decide/leasing"
)

type Config struct {
	Site *site.Site
	Dir  state.Dir
	// Force serves DHCP without looking for another server, and leaves that server's clients alone.
	Force bool
	// ProbeTime is how long to wait for another DHCP server, and CheckInterval how often backends are checked.
	// Both have defaults.
	ProbeTime, CheckInterval time.Duration
	// Say gets each event as a line that is safe for a terminal and holds no secret. It is never called twice at once.
	Say func(line string)
	// Ready is called once everything listens.
	Ready func()
}

// server is what the parts share.
type server struct {
	Config
	link    link
	journal *journal
	// leases is replaced, and never changed in place.
	leases atomic.Pointer[[]leasing.Lease]
}

// part is a service whose port is open. Closing the socket ends it.
type part struct {
	socket io.Closer
	run    func(context.Context) error
}

// Run serves until ctx ends. It answers nobody unless every part can start.
func Run(ctx context.Context, c Config) error {
	lock, err := c.Dir.Lock()
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }() // nothing was written
	s := &server{Config: c, journal: newJournal(c.Dir, c.Say)}
	if s.link, err = findLink(c.Site); err != nil {
		return err
	}
	leases, err := c.Dir.Leases()
	if err != nil {
		return fmt.Errorf("%w; if you delete it, machines get their addresses again as they renew", err)
	}
	s.leases.Store(&leases)

	var parts []part
	closeAll := func() {
		for _, p := range parts {
			_ = p.socket.Close() // it may be closed already
		}
	}
	defer closeAll()
	for _, open := range []func(context.Context) ([]part, error){s.openFiles, s.openDNS, s.openBalancer, s.openDHCP} {
		opened, err := open(ctx)
		if parts = append(parts, opened...); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
	}
	if err := c.Dir.SetServer(state.Server{Address: s.filesAddress(), Domain: c.Site.Domain, Reservations: c.Site.Machines}); err != nil {
		return err
	}
	s.announce()
	running, stopping := errgroup.WithContext(ctx)
	context.AfterFunc(stopping, closeAll)
	for _, p := range parts {
		running.Go(func() error { return p.run(stopping) })
	}
	c.Ready()
	if err := running.Wait(); ctx.Err() == nil {
		return errors.Join(errors.New("the boot server has stopped"), err)
	}
	return nil
}

func (s *server) filesAddress() netip.AddrPort {
	return netip.AddrPortFrom(s.link.own.Addr(), s.Site.Port)
}

func (s *server) announce() {
	say := s.journal.say
	say("Serving on %s: configs at https://%s", s.link.Name, s.filesAddress())
	if s.Site.DHCP() {
		pool, router := "no pool", "no router"
		if s.Site.Pool.First.IsValid() {
			pool = fmt.Sprintf("the pool %s-%s", s.Site.Pool.First, s.Site.Pool.Last)
		}
		if s.link.router.IsValid() {
			router = "the router " + s.link.router.String()
		}
		say("DHCP: %d reserved, %s, %s", len(s.Site.Machines), pool, router)
	} else {
		say("DHCP is off, since there is no pool and no reservation")
	}
	if !s.Site.NoDNS {
		var forwarders []string
		for _, f := range s.forwarders() {
			forwarders = append(forwarders, f.String())
		}
		say("DNS: %s, and other names from %s", s.Site.Domain, cmp.Or(strings.Join(forwarders, ", "), "nobody, since there is no forwarder"))
	}
	files, err := s.Dir.Files()
	if err != nil {
		say("warning: %v", err)
	}
	for _, f := range files {
		if len(f.Servers) > 0 && !slices.Contains(f.Servers, s.filesAddress().String()) {
			say("warning: machines will look for %s at %s, and this server is at %s", f.Name, strings.Join(f.Servers, " or "), s.filesAddress())
		}
		s.warnIfChanged(f)
	}
}

// holder is the active lease on an address, or the zero value.
func (s *server) holder(address netip.Addr) leasing.Lease {
	for _, l := range *s.leases.Load() {
		if l.Address == address && l.Active(time.Now()) {
			return l
		}
	}
	return leasing.Lease{}
}
