//go:build linux

package serve

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/miekg/dns"

	"github.com/wherry-io/wherry/internal/boot/site"
	"github.com/wherry-io/wherry/internal/boot/state"
	"github.com/wherry-io/wherry/internal/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never so: " + what)
		}
	}
}

// start serves the test host's link until the test ends. The neighbour is a machine on it.
func start(t *testing.T, settings string) (state.Dir, *testhost.Namespace) {
	neighbour := testhost.Neighbour(t)
	s, err := site.Parse("boot.yaml", []byte("version: 1\ninterface: eth0\ndomain: lab.test\n"+settings))
	check(t, err)
	dir, err := state.Make(filepath.Join(t.TempDir(), "boot"))
	check(t, err)
	ready, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		ended <- Run(t.Context(), Config{Site: s, Dir: dir, ProbeTime: 40 * time.Millisecond, CheckInterval: 20 * time.Millisecond, Say: func(string) {}, Ready: func() { close(ready) }})
	}()
	select {
	case <-ready:
		t.Cleanup(func() { check(t, <-ended) })
	case err := <-ended:
		t.Fatal(err)
	}
	return dir, neighbour
}

func TestNames(t *testing.T) {
	socket, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", "127.0.0.1:0")
	check(t, err)
	defer func() { _ = socket.Close() }()
	go func() {
		_ = (&dns.Server{PacketConn: socket, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, request *dns.Msg) {
			reply := new(dns.Msg).SetReply(request)
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: request.Question[0].Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.IPv4(203, 0, 113, 1)}}
			_ = w.WriteMsg(reply)
		})}).ActivateAndServe()
	}()
	_, neighbour := start(t, fmt.Sprintf(`
forwarders: [%s]
machines: [{mac: "52:54:00:00:00:01", address: 192.0.2.20, name: first}]
records: {api: self, "*.apps": [192.0.2.21, 192.0.2.22], special.apps: 192.0.2.23, mirror.example.: 192.0.2.24}`, socket.LocalAddr()))
	for _, network := range []string{"udp", "tcp"} {
		for question, want := range map[string]string{
			"A API.lab.test.":              "NOERROR 192.0.2.10",
			"AAAA api.lab.test.":           "NOERROR",
			"A a.b.apps.lab.test.":         "NOERROR 192.0.2.21 192.0.2.22",
			"A special.apps.lab.test.":     "NOERROR 192.0.2.23",
			"A apps.lab.test.":             "NOERROR",
			"A first.lab.test.":            "NOERROR 192.0.2.20",
			"A first.":                     "NOERROR 192.0.2.20",
			"PTR 20.2.0.192.in-addr.arpa.": "NOERROR first.lab.test.",
			"A nobody.lab.test.":           "NXDOMAIN",
			"A mirror.example.":            "NOERROR 192.0.2.24",
			"A elsewhere.example.":         "NOERROR 203.0.113.1",
			"AXFR lab.test.":               "REFUSED",
		} {
			conn, err := neighbour.DialContext(t.Context(), network, testhost.Address+":53")
			check(t, err)
			kind, name, _ := strings.Cut(question, " ")
			reply, _, err := (&dns.Client{Timeout: time.Minute}).ExchangeWithConn(new(dns.Msg).SetQuestion(name, dns.StringToType[kind]), &dns.Conn{Conn: conn})
			check(t, errors.Join(err, conn.Close()))
			got := dns.RcodeToString[reply.Rcode]
			for _, record := range reply.Answer {
				got += " " + dns.Field(record, 1)
			}
			if got != want {
				t.Errorf("%s over %s: got %q, want %q", question, network, got, want)
			}
		}
	}
}

func get(t *testing.T, from *testhost.Namespace, trust *tls.Config, url, token string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	check(t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := (&http.Transport{DialContext: from.DialContext, TLSClientConfig: trust, DisableKeepAlives: true}).RoundTrip(request)
	check(t, err)
	text, err := io.ReadAll(response.Body)
	check(t, errors.Join(err, response.Body.Close()))
	return response.StatusCode, string(text)
}

func TestEachFileIsBehindItsOwnToken(t *testing.T) {
	dir, neighbour := start(t, "")
	authority, err := dir.Authority()
	check(t, err)
	master, err := dir.Publish("master.ign", []byte("for masters"), "", "")
	check(t, err)
	worker, err := dir.Publish("worker.ign", []byte("for workers"), "", "")
	check(t, err)
	want := func(path, token string, wanted int) {
		t.Helper()
		status, body := get(t, neighbour, &tls.Config{RootCAs: authority.Pool()}, "https://"+testhost.Address+":8443"+path, token)
		if status != wanted || (body == "for masters") != (wanted == http.StatusOK) {
			t.Errorf("%s: got %d %q, want %d", path, status, body, wanted)
		}
	}
	want(master.Path(), master.Token, http.StatusOK)
	want(master.Path(), "", http.StatusForbidden)
	want(master.Path(), worker.Token, http.StatusForbidden)
	want("/files/..%2F/ca.pem", master.Token, http.StatusForbidden)

	// Ignition waits out a 503, so a damaged copy can be mended while the machine boots.
	check(t, os.WriteFile(filepath.Join(dir.FilesDir(), master.ID, "content"), []byte("for mastery"), 0o600))
	want(master.Path(), master.Token, http.StatusServiceUnavailable)
	_, err = dir.Publish("master.ign", []byte("for masters"), "", "")
	check(t, err)
	want(master.Path(), master.Token, http.StatusOK)

	check(t, dir.Revoke(master))
	want(master.Path(), master.Token, http.StatusForbidden)
}

func TestTheBalancerFollowsHealth(t *testing.T) {
	var unready [2]atomic.Bool
	var servers []*httptest.Server
	for i := range unready {
		server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if request.URL.Path == "/readyz" && unready[i].Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			_, _ = fmt.Fprint(w, i)
		}))
		defer server.Close()
		servers = append(servers, server)
	}
	dir, neighbour := start(t, fmt.Sprintf("balance: [{port: 6443, to: [%s, %s, unborn]}]", servers[0].Listener.Addr(), servers[1].Listener.Addr()))
	trust := servers[0].Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	trust.ServerName = "example.com"
	want := func(health, answerers string) {
		t.Helper()
		eventually(t, health, func() bool {
			activity, err := dir.Activity()
			check(t, err)
			var problems []string
			for _, b := range activity.Backends {
				problems = append(problems, b.Problem)
			}
			return strings.Join(problems, "|") == health+"|down: no machine has this name"
		})
		var got []string
		for range 4 {
			_, body := get(t, neighbour, trust, "https://"+testhost.Address+":6443/", "")
			got = append(got, body)
		}
		if slices.Sort(got); strings.Join(got, "") != answerers {
			t.Errorf("with %q, the answers came from %v", health, got)
		}
	}
	want("|", "0011")
	unready[0].Store(true)
	want("down: /readyz answers 503|", "1111")
	unready[0].Store(false)
	servers[1].Close()
	want("|down: connection refused", "0000")
}

func TestNothingIsServedOnAnotherInterface(t *testing.T) {
	start(t, "pool: 192.0.2.100-192.0.2.101\nbalance: [{port: 80, to: 192.0.2.20}]")
	for _, port := range []string{"53", "80", "8443"} {
		if conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", "127.0.0.1:"+port); err == nil {
			t.Errorf("port %s is open on loopback (%v)", port, conn.Close())
		}
	}
}

func FuzzOfferer(f *testing.F) {
	offer, _ := dhcpv4.New(dhcpv4.WithYourIP(net.IPv4(192, 0, 2, 9)), dhcpv4.WithTransactionID(dhcpv4.TransactionID{}))
	offer.OpCode = dhcpv4.OpcodeBootReply
	f.Add(broadcastPacket(offer.ToBytes()))
	f.Add(broadcastPacket(nil)[:ipHeader])
	f.Fuzz(func(t *testing.T, packet []byte) {
		const shortestMessage = 240
		if server := offerer(packet, dhcpv4.TransactionID{}); server != (netip.Addr{}) && len(packet) < shortestMessage {
			t.Errorf("found %s in %d bytes", server, len(packet))
		}
	})
}
