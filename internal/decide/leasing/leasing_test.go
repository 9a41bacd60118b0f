package leasing

import (
	"fmt"
	"math/rand"
	"net/netip"
	"strings"
	"testing"
	"testing/quick"
	"time"
)

func host(last int) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, byte(last)}) }

// network has a pool of two addresses that are free to give: 100 and 103.
func network() Network {
	return Network{
		Server: host(10), Pool: Range{host(100), host(103)}, LeaseTime: time.Hour,
		Reservations:  []Reservation{{MAC: "r", Address: host(101), Name: "first"}},
		UsedAddresses: []netip.Addr{host(102)}, UsedNames: []string{"api"},
	}
}

// Each line is a minute, a message (verb, machine, address, name) and what comes of it.
const transcript = `
0  discover r 100 other  => offer 192.0.2.101 first
0  request  r 100 -      => nak it asked for 192.0.2.100, and its reservation is 192.0.2.101
0  request  r 101 -      => ack 192.0.2.101 first
0  discover a 101 Api    => offer 192.0.2.100 dhcp-192-0-2-100
0  request  a 100 Box.x  => ack 192.0.2.100 box
0  request  b 100 -      => nak 192.0.2.100 is held by a (bound) until 2026-01-01 01:00:00
0  request  b 103 box    => ack 192.0.2.103 dhcp-192-0-2-103
1  discover c 0   -      => silence every address from 192.0.2.100 to 192.0.2.103 is taken
1  release  c 100 -      => silence
1  discover c 0   -      => silence every address from 192.0.2.100 to 192.0.2.103 is taken
2  decline  b 103 -      => silence 192.0.2.103 dhcp-192-0-2-103 it found that another machine already uses 192.0.2.103
3  discover b 0   -      => silence every address from 192.0.2.100 to 192.0.2.103 is taken
70 discover c 0   first  => offer 192.0.2.103 dhcp-192-0-2-103
70 discover a 0   -      => offer 192.0.2.100 box
`

func TestTranscript(t *testing.T) {
	var leases []Lease
	for line := range strings.Lines(strings.TrimSpace(transcript)) {
		var (
			minute, last int
			verb         string
			m            Message
		)
		asked, want, _ := strings.Cut(line, "=>")
		if _, err := fmt.Sscan(asked, &minute, &verb, &m.MAC, &last, &m.Name); err != nil {
			t.Fatal(err)
		}
		m.Verb = map[string]Verb{"discover": Discover, "request": Request, "decline": Decline, "release": Release}[verb]
		if last > 0 {
			m.Address = host(last)
		}
		d := Decide(network(), leases, m, time.Date(2026, 1, 1, 0, minute, 0, 0, time.UTC))
		got := map[Reply]string{Silence: "silence", Offer: "offer", Ack: "ack", Nak: "nak"}[d.Reply]
		if d.Lease.Address.IsValid() {
			got += fmt.Sprintf(" %s %s", d.Lease.Address, d.Lease.Name)
		}
		if d.Reason != nil {
			got += " " + d.Reason.String()
		}
		if leases = d.Leases; got != strings.TrimSpace(want) {
			t.Errorf("%s gave %q", strings.TrimSpace(line), got)
		}
	}
}

func TestAnotherServersClientsAreLeftAlone(t *testing.T) {
	shared := network()
	shared.Shared = true
	for _, m := range []Message{{Verb: Request, MAC: "a", Address: host(200)}, {Verb: Request, MAC: "r", Address: host(200), Server: host(2)}} {
		if d := Decide(shared, nil, m, time.Time{}); d.Reply != Silence {
			t.Errorf("%+v got %+v", m, d)
		}
	}
}

func TestNoAddressOrNameIsPromisedTwice(t *testing.T) {
	type step struct{ Verb, MAC, Address, Name, Minutes uint8 }
	holds := func(steps []step) bool {
		var leases []Lease
		// promised is what each machine has been told, and has not given up.
		promised, now := map[string]Lease{}, time.Unix(0, 0)
		for _, s := range steps {
			now = now.Add(time.Duration(s.Minutes%16) * time.Minute)
			m := Message{Verb: Verb(s.Verb % 5), MAC: "abcr"[s.MAC%4:][:1], Address: host(99 + int(s.Address%6)), Name: []string{"", "one", "api", "first"}[s.Name%4]}
			d := Decide(network(), leases, m, now)
			if leases = d.Leases; d.Lease.State == Bound {
				promised[m.MAC] = d.Lease
			} else if d.Lease.State == Released || d.Lease.State == Declined {
				delete(promised, m.MAC)
			}
			taken := map[string]bool{"api": true, host(102).String(): true}
			for mac, l := range promised {
				if !l.Active(now) {
					continue
				}
				if taken[l.Name] || taken[l.Address.String()] || !network().Pool.Contains(l.Address) || (mac == "r") != (l.Address == host(101)) || (mac == "r") != (l.Name == "first") {
					return false
				}
				taken[l.Name], taken[l.Address.String()] = true, true
			}
		}
		return true
	}
	if err := quick.Check(holds, &quick.Config{MaxCount: 2000, Rand: rand.New(rand.NewSource(1))}); err != nil {
		t.Error(err)
	}
}
