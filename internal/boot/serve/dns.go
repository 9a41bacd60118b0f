//go:build linux

package serve

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"

	"github.com/wherry-io/wherry/internal/resolvconf"
)

const (
	dnsPort = 53
	// shortLife, in seconds, suits names that come and go while machines are made.
	shortLife = 10
	// maxDatagram fits any path without fragments.
	maxDatagram = 1232
	// forwarderWait leaves time for a second one within the five seconds that a resolver waits.
	forwarderWait = 2 * time.Second
	maxQuestions  = 256
)

// records maps whole names, which end in a dot, to addresses.
func (s *server) records() map[string][]netip.Addr {
	all := map[string][]netip.Addr{}
	for _, r := range s.Site.Records {
		names := []string{r.Name + "." + s.Site.Domain}
		switch {
		case strings.HasSuffix(r.Name, ".") || strings.HasSuffix("."+r.Name, "."+s.Site.Domain):
			names = []string{r.Name}
		case strings.Contains(strings.TrimPrefix(r.Name, "*."), "."):
			// Both api.ocp and api.ocp.example.com are written this way.
			names = append(names, r.Name)
		}
		for _, name := range names {
			for _, address := range r.Addresses {
				all[dns.Fqdn(name)] = append(all[dns.Fqdn(name)], cmp.Or(address, s.link.own.Addr()))
			}
		}
	}
	return all
}

// zone is the names that the server knows itself.
type zone struct {
	*server
	origin string
	fixed  map[string][]netip.Addr
}

func (s *server) zone() zone { return zone{s, s.Site.Domain + ".", s.records()} }

// machines yields names with addresses. Reservations come first, and count before their machines have started.
func (z zone) machines(yield func(string, netip.Addr) bool) {
	for _, m := range z.Site.Machines {
		if m.Name != "" && !yield(m.Name+"."+z.origin, m.Address) {
			return
		}
	}
	now := time.Now()
	for _, l := range *z.leases.Load() {
		if l.Active(now) && !yield(l.Name+"."+z.origin, l.Address) {
			return
		}
	}
}

// addresses takes a whole name in lower case. One of a single label is looked for in the domain.
func (z zone) addresses(name string) []netip.Addr {
	if found := z.fixed[name]; found != nil {
		return found
	}
	if dns.CountLabel(name) == 1 {
		return z.addresses(name + z.origin)
	}
	for known, address := range z.machines {
		if known == name {
			return []netip.Addr{address}
		}
	}
	for _, start := range dns.Split(name) {
		if found := z.fixed["*."+name[start:]]; found != nil && start > 0 {
			return found
		}
	}
	return nil
}

// reversed is the address that a name such as 10.2.0.192.in-addr.arpa. stands for.
func reversed(name string) netip.Addr {
	digits, isReverse := strings.CutSuffix(name, ".in-addr.arpa.")
	labels := strings.Split(digits, ".")
	slices.Reverse(labels)
	if address, err := netip.ParseAddr(strings.Join(labels, ".")); err == nil && isReverse {
		return address
	}
	return netip.Addr{}
}

// answer fills in a reply, unless the name is somebody else's.
func (z zone) answer(reply *dns.Msg, q dns.Question) (ours bool) {
	name := dns.CanonicalName(q.Name)
	header := func(name string, kind uint16) dns.RR_Header {
		return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET, Ttl: shortLife}
	}
	authority := func(origin string) dns.RR {
		return &dns.SOA{Hdr: header(origin, dns.TypeSOA), Ns: z.origin, Mbox: z.origin, Serial: 1, Refresh: 3600, Retry: 600, Expire: 86400, Minttl: shortLife}
	}
	var all []dns.RR
	for _, address := range z.addresses(name) {
		all = append(all, &dns.A{Hdr: header(q.Name, dns.TypeA), A: address.AsSlice()})
	}
	pointed := reversed(name)
	for known, address := range z.machines {
		if address == pointed {
			all = append(all, &dns.PTR{Hdr: header(q.Name, dns.TypePTR), Ptr: known})
			break
		}
	}
	if name == z.origin {
		all = append(all, authority(z.origin))
	}
	inDomain := dns.IsSubDomain(z.origin, name)
	// Without a forwarder, a program that looks up its own address would wait on a failure.
	if len(all) == 0 && !inDomain && (!z.link.own.Contains(pointed) || len(z.forwarders()) > 0) {
		return false
	}
	if len(all) == 0 && !z.hasBelow(name) {
		reply.Rcode = dns.RcodeNameError
	}
	reply.Authoritative = true
	reply.Answer = slices.DeleteFunc(all, func(r dns.RR) bool { return q.Qtype != dns.TypeANY && r.Header().Rrtype != q.Qtype })
	if len(reply.Answer) == 0 && inDomain {
		reply.Ns = []dns.RR{authority(z.origin)}
	}
	return true
}

// hasBelow is true of apps when there is *.apps. Resolvers take "no such name" to cover everything below it.
func (z zone) hasBelow(name string) bool {
	for known := range z.fixed {
		if strings.HasSuffix(known, "."+name) {
			return true
		}
	}
	return false
}

// forwarders never include the server itself, which the host may well have been told to ask.
func (s *server) forwarders() []netip.AddrPort {
	servers := slices.Clone(s.Site.Forwarders)
	if len(servers) == 0 {
		file, _ := resolvconf.Read(os.DirFS("/"), resolvconf.Path("")) // with none, the question fails
		for _, text := range file.Servers {
			if address, err := netip.ParseAddr(text); err == nil {
				servers = append(servers, netip.AddrPortFrom(address, dnsPort))
			}
		}
	}
	own := netip.AddrPortFrom(s.link.own.Addr(), dnsPort)
	return slices.DeleteFunc(servers, func(f netip.AddrPort) bool { return f == own && !s.Site.NoDNS })
}

type nameServer struct {
	zone
	ctx      context.Context
	inFlight chan struct{}
	// preferred is the place of the forwarder that answered last, so that a dead one delays only one question.
	preferred atomic.Int32
}

func (s *server) openDNS(ctx context.Context) ([]part, error) {
	if s.Site.NoDNS {
		return nil, nil
	}
	handler := &nameServer{zone: s.zone(), ctx: ctx, inFlight: make(chan struct{}, maxQuestions)}
	datagrams, err := s.link.listenUDP(ctx, "DNS", netip.AddrPortFrom(s.link.own.Addr(), dnsPort))
	if err != nil {
		return nil, err
	}
	parts := []part{{datagrams, func(context.Context) error {
		return (&dns.Server{PacketConn: datagrams, Handler: handler, UDPSize: dns.DefaultMsgSize}).ActivateAndServe()
	}}}
	streams, err := s.link.listenTCP(ctx, "DNS", dnsPort)
	if err != nil {
		return parts, err
	}
	streams = netutil.LimitListener(streams, maxQuestions)
	return append(parts, part{streams, func(context.Context) error {
		return (&dns.Server{Listener: streams, Handler: handler}).ActivateAndServe()
	}}), nil
}

func (n *nameServer) ServeDNS(w dns.ResponseWriter, request *dns.Msg) {
	reply := new(dns.Msg).SetReply(request)
	neighbour := n.link.own.Contains(addressOf(w.RemoteAddr().String()))
	switch {
	case len(request.Question) != 1:
		reply.Rcode = dns.RcodeFormatError
	case request.Opcode != dns.OpcodeQuery || request.Question[0].Qclass != dns.ClassINET ||
		slices.Contains([]uint16{dns.TypeAXFR, dns.TypeIXFR}, request.Question[0].Qtype):
		reply.Rcode = dns.RcodeRefused
	case n.answer(reply, request.Question[0]):
	case !neighbour:
		reply.Rcode = dns.RcodeRefused
	default:
		n.forward(reply, request)
	}
	reply.RecursionAvailable = neighbour
	size := dns.MinMsgSize
	if options := request.IsEdns0(); options != nil {
		size = min(int(options.UDPSize()), maxDatagram)
		reply.SetEdns0(maxDatagram, options.Do())
	}
	if _, stream := w.RemoteAddr().(*net.TCPAddr); stream {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	_ = w.WriteMsg(reply) // a client that has gone will ask again
}

func (n *nameServer) forward(reply, request *dns.Msg) {
	reply.Rcode = dns.RcodeServerFailure
	select {
	case n.inFlight <- struct{}{}:
		defer func() { <-n.inFlight }()
	default:
		return
	}
	options := request.IsEdns0()
	question := new(dns.Msg).SetQuestion(request.Question[0].Name, request.Question[0].Qtype).SetEdns0(maxDatagram, options != nil && options.Do())
	question.CheckingDisabled = request.CheckingDisabled
	servers, first := n.forwarders(), int(n.preferred.Load())
	for i := range servers {
		place := (first + i) % len(servers)
		far, _, err := (&dns.Client{Timeout: forwarderWait}).ExchangeContext(n.ctx, question, servers[place].String())
		if far != nil && far.Truncated {
			far, _, err = (&dns.Client{Net: "tcp", Timeout: forwarderWait}).ExchangeContext(n.ctx, question, servers[place].String())
		}
		if err == nil && (far.Rcode == dns.RcodeSuccess || far.Rcode == dns.RcodeNameError) {
			n.preferred.Store(int32(place))
			reply.Rcode, reply.Answer, reply.Ns = far.Rcode, far.Answer, far.Ns
			return
		}
	}
}
