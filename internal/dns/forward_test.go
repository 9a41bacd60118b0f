package dns

import (
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/miekg/dns"

	"github.com/wherry-io/wherry/internal/decide/records"
	"github.com/wherry-io/wherry/internal/simulate/transcript"
	"github.com/wherry-io/wherry/internal/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

func listen(t *testing.T, address string, handler dns.Handler) {
	datagrams, err := net.ListenPacket("udp", address)
	if err != nil {
		t.Fatal(err)
	}
	streams, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = datagrams.Close(), streams.Close() })
	for _, s := range []*dns.Server{{PacketConn: datagrams, Handler: handler}, {Listener: streams, Handler: handler}} {
		go func() { _ = s.ActivateAndServe() }()
	}
}

func TestForwarding(t *testing.T) {
	testhost.Require(t)
	var asked atomic.Int32
	listen(t, "127.0.0.53:53", dns.HandlerFunc(func(w dns.ResponseWriter, request *dns.Msg) {
		asked.Add(1)
		reply, name := new(dns.Msg).SetReply(request), request.Question[0].Name
		for i := range map[string]int{"one.test.": 1, "brief.test.": 1, "many.test.": 200}[name] {
			record, _ := dns.NewRR(fmt.Sprintf("%s %d A 192.0.2.%d", name, map[bool]int{false: 60}[name == "brief.test."], i))
			reply.Answer = append(reply.Answer, record)
		}
		if len(reply.Answer) == 0 {
			reply.Rcode, reply.Ns = dns.RcodeNameError, []dns.RR{&dns.SOA{Hdr: dns.RR_Header{Name: "test.", Rrtype: dns.TypeSOA, Ttl: 60}, Ns: ".", Mbox: ".", Minttl: 60}}
		}
		if w.RemoteAddr().Network() == "udp" {
			reply.Truncate(maxDatagram)
		}
		_ = w.WriteMsg(reply)
	}))
	const alias = "{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {type: ExternalName, externalName: %s}}"
	cluster := transcript.Holding(t, fmt.Sprintf(alias, "far", "one.test"), fmt.Sprintf(alias, "ring", "ring.default.svc.cluster.local"))
	// Nothing listens at the first server.
	host := fstest.MapFS{"etc/resolv.conf": {Data: []byte("nameserver 127.0.0.54\nnameserver 127.0.0.53\n")}}
	const address = "127.0.0.1:10053"
	listen(t, address, server{ctx: t.Context(), zone: records.Zone{View: cluster.View()}, upstream: newForwarder(host, "", netip.Addr{})})

	for _, step := range []struct{ network, name, want string }{
		{"udp", "one.test.", "NOERROR, 1 records, 1 asked"},
		{"tcp", "ONE.test.", "NOERROR, 1 records, 0 asked"},
		{"udp", "far.default.svc.cluster.local.", "NOERROR, 2 records, 0 asked"},
		{"udp", "brief.test.", "NOERROR, 1 records, 1 asked"},
		{"udp", "brief.test.", "NOERROR, 1 records, 1 asked"},
		{"udp", "none.test.", "NXDOMAIN, 0 records, 1 asked"},
		{"udp", "none.test.", "NXDOMAIN, 0 records, 0 asked"},
		{"tcp", "many.test.", "NOERROR, 200 records, 2 asked"},
		{"udp", "many.test.", "NOERROR, 30 records, 0 asked, truncated"},
		{"udp", "none.default.svc.cluster.local.", "NXDOMAIN, 0 records, 0 asked"},
		{"udp", "ring.default.svc.cluster.local.", "SERVFAIL, 0 records, 0 asked"},
	} {
		reply, _, err := (&dns.Client{Net: step.network}).Exchange(new(dns.Msg).SetQuestion(step.name, dns.TypeA), address)
		if err != nil {
			t.Fatal(step, err)
		}
		got := fmt.Sprintf("%s, %d records, %d asked", dns.RcodeToString[reply.Rcode], len(reply.Answer), asked.Swap(0))
		if reply.Truncated {
			got += ", truncated"
		}
		if got != step.want {
			t.Errorf("%s over %s: got %s, want %s", step.name, step.network, got, step.want)
		}
	}
}
