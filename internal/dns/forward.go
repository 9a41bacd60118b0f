package dns

import (
	"context"
	"io/fs"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"k8s.io/utils/lru"

	"github.com/wherry-io/wherry/internal/resolvconf"
)

const (
	cachedAnswers = 4096
	longestCached = 30 * time.Second
	// serverWait leaves time for a second server within the five seconds that a resolver waits.
	serverWait  = 2 * time.Second
	maxInFlight = 1000
	serverPort  = 53
)

// query is a question, with the flags that change its answer.
type query struct {
	dns.Question
	signed, unchecked bool
}

type cached struct {
	answer    *dns.Msg
	at, until time.Time
}

// forwarder asks the host's servers, and remembers what they say.
type forwarder struct {
	host       fs.FS
	resolvConf string
	// own is never asked, should the host list it.
	own      netip.Addr
	cache    *lru.Cache
	inFlight chan struct{}
	// preferred is the place of the server that answered last, so that a dead one delays only one question.
	preferred atomic.Int32
}

func newForwarder(host fs.FS, resolvConf string, own netip.Addr) *forwarder {
	return &forwarder{host: host, resolvConf: resolvconf.Path(resolvConf), own: own, cache: lru.New(cachedAnswers), inFlight: make(chan struct{}, maxInFlight)}
}

// ask returns a message that is the caller's.
func (f *forwarder) ask(ctx context.Context, q query) *dns.Msg {
	q.Name = dns.CanonicalName(q.Name)
	if known, found := f.cache.Get(q); found && time.Now().Before(known.(cached).until) {
		return known.(cached).aged()
	}
	select {
	case f.inFlight <- struct{}{}:
		defer func() { <-f.inFlight }()
	default:
		return &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: dns.RcodeRefused}}
	}
	servers, first := f.servers(), int(f.preferred.Load())
	for i := range servers {
		place := (first + i) % len(servers)
		answer, err := exchange(ctx, q, servers[place])
		if err != nil || answer.Rcode != dns.RcodeSuccess && answer.Rcode != dns.RcodeNameError {
			continue
		}
		f.preferred.Store(int32(place))
		answer.Extra = slices.DeleteFunc(answer.Extra, func(r dns.RR) bool { return r.Header().Rrtype == dns.TypeOPT })
		entry := cached{answer, time.Now(), time.Now().Add(life(answer))}
		f.cache.Add(q, entry)
		return entry.aged()
	}
	return &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: dns.RcodeServerFailure}}
}

// servers reads the file each time, since a laptop's changes with its network.
func (f *forwarder) servers() (servers []netip.AddrPort) {
	file, _ := resolvconf.Read(f.host, f.resolvConf) // with none, the question fails
	for _, text := range file.Servers {
		if address, err := netip.ParseAddr(text); err == nil && address != f.own {
			servers = append(servers, netip.AddrPortFrom(address, serverPort))
		}
	}
	return servers
}

func exchange(ctx context.Context, q query, server netip.AddrPort) (*dns.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, serverWait)
	defer cancel()
	request := new(dns.Msg).SetQuestion(q.Name, q.Qtype).SetEdns0(maxDatagram, q.signed)
	request.CheckingDisabled = q.unchecked
	answer, _, err := new(dns.Client).ExchangeContext(ctx, request, server.String())
	if answer != nil && answer.Truncated {
		answer, _, err = (&dns.Client{Net: "tcp"}).ExchangeContext(ctx, request, server.String())
	}
	return answer, err
}

// life is how long an answer may be kept. One with no record at all does not say, and is not.
func life(answer *dns.Msg) time.Duration {
	all := slices.Concat(answer.Answer, answer.Ns)
	shortest := min(longestCached, time.Duration(len(all))*longestCached)
	for _, r := range all {
		shortest = min(shortest, time.Duration(r.Header().Ttl)*time.Second)
		if authority, negative := r.(*dns.SOA); negative {
			shortest = min(shortest, time.Duration(authority.Minttl)*time.Second)
		}
	}
	return shortest
}

func (c cached) aged() *dns.Msg {
	answer, age := c.answer.Copy(), uint32(time.Since(c.at)/time.Second)
	for _, r := range slices.Concat(answer.Answer, answer.Ns, answer.Extra) {
		r.Header().Ttl -= min(age, r.Header().Ttl)
	}
	return answer
}
