// Package dns is the cluster's name server. It answers for the cluster's zone from the view, and
// passes other questions on to the host's servers.
package dns

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/decide/records"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/discovery"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/survive"
)

const (
	// maxDatagram fits any path without fragments.
	maxDatagram    = 1232
	maxConnections = 1000
	// maxAliases ends a ring of ExternalName Services.
	maxAliases = 8
)

type Config struct {
	// Source is made to follow Services and EndpointSlices.
	Source *live.Source
	// Address must be one that only pods and the host can reach: DNS does not authenticate.
	Address              netip.AddrPort
	PodCIDR, ServiceCIDR netip.Prefix
	// Host is the root of the host's files.
	Host fs.FS
	// Domain is empty for cluster.local, and ResolvConf for the host's own.
	Domain, ResolvConf string
	// Ready is called once questions are answered.
	Ready func()
}

// Run answers until ctx ends.
func Run(ctx context.Context, c Config) error {
	c.Source.Follow(core.Service.Resource(), discovery.EndpointSlice.Resource())
	if c.Source.Sync(ctx, core.Service.Resource(), discovery.EndpointSlice.Resource()) != nil {
		return nil
	}
	datagrams, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(c.Address))
	if err != nil {
		return busy(err)
	}
	streams, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(c.Address))
	if err != nil {
		return errors.Join(busy(err), datagrams.Close())
	}
	serving, stopped := errgroup.WithContext(ctx)
	s := server{
		ctx:      stopped,
		zone:     records.Zone{View: c.Source, Domain: c.Domain, Ranges: []netip.Prefix{c.PodCIDR, c.ServiceCIDR}},
		upstream: newForwarder(c.Host, c.ResolvConf, records.ServerAddress(c.ServiceCIDR)),
	}
	context.AfterFunc(stopped, func() { _, _ = datagrams.Close(), streams.Close() }) // which ends both servers
	serving.Go((&dns.Server{PacketConn: datagrams, Handler: s, UDPSize: dns.DefaultMsgSize}).ActivateAndServe)
	serving.Go((&dns.Server{Listener: netutil.LimitListener(streams, maxConnections), Handler: s}).ActivateAndServe)
	c.Ready()
	if err := serving.Wait(); ctx.Err() == nil {
		return fmt.Errorf("serving DNS: %w", err)
	}
	return nil
}

func busy(err error) error {
	return fmt.Errorf("cannot serve DNS to pods: %w; `ss -lptun sport = %d` shows what has the port", err, records.Port)
}

type server struct {
	ctx      context.Context
	zone     records.Zone
	upstream *forwarder
}

// ServeDNS gets only messages with one question: the library refuses the rest.
func (s server) ServeDNS(w dns.ResponseWriter, request *dns.Msg) {
	reply := new(dns.Msg).SetReply(request)
	reply.RecursionAvailable = true
	size, options := dns.MinMsgSize, request.IsEdns0()
	switch {
	case len(request.Question) != 1:
		reply.Rcode = dns.RcodeFormatError
	case request.Opcode != dns.OpcodeQuery || request.Question[0].Qclass != dns.ClassINET ||
		slices.Contains([]uint16{dns.TypeAXFR, dns.TypeIXFR}, request.Question[0].Qtype):
		reply.Rcode = dns.RcodeRefused
	default:
		q := query{Question: request.Question[0], signed: options != nil && options.Do(), unchecked: request.CheckingDisabled}
		if caught := survive.Catch(func() { s.resolve(reply, q) }); caught != nil {
			klog.ErrorS(caught, "Could not answer a query")
			reply.Rcode = dns.RcodeServerFailure
		}
	}
	if options != nil {
		size = min(int(options.UDPSize()), maxDatagram)
		reply.SetEdns0(maxDatagram, options.Do())
	}
	if _, stream := w.RemoteAddr().(*net.TCPAddr); stream {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	_ = w.WriteMsg(reply) // a client that has gone will ask again
}

func (s server) resolve(reply *dns.Msg, q query) {
	for range maxAliases {
		answer := s.zone.Lookup(q.Name, q.Qtype)
		if !answer.Ours {
			far := s.upstream.ask(s.ctx, q)
			reply.Rcode, reply.Answer, reply.Ns, reply.Extra = far.Rcode, append(reply.Answer, far.Answer...), far.Ns, far.Extra
			return
		}
		// Most clients take the first address.
		rand.Shuffle(len(answer.Records), func(i, j int) { answer.Records[i], answer.Records[j] = answer.Records[j], answer.Records[i] })
		reply.Authoritative, reply.Answer, reply.Extra = true, append(reply.Answer, answer.Records...), answer.Extra
		if !answer.Exists {
			reply.Rcode = dns.RcodeNameError
		}
		if len(answer.Records) == 0 {
			reply.Ns = []dns.RR{s.zone.Authority()}
			return
		}
		alias, isAlias := answer.Records[0].(*dns.CNAME)
		if !isAlias || q.Qtype == dns.TypeCNAME {
			return
		}
		q.Name = alias.Target
	}
	reply.Rcode, reply.Answer = dns.RcodeServerFailure, nil
}
