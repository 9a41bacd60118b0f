// Package leasing decides what a DHCP server answers. A machine is known by its MAC address alone: its client
// identifier often changes between the initramfs and the installed system.
package leasing

import (
	"net/netip"
	"slices"
	"strings"
	"time"
)

const (
	offerLife = time.Minute
	// declinedLife is how long an address is left alone after a machine found it in use.
	declinedLife = 10 * time.Minute
	// madeUp starts the name of a machine that has none of its own.
	madeUp = "dhcp-"
)

// Range is the addresses from First to Last. The zero value has none.
type Range struct{ First, Last netip.Addr }

func (r Range) Contains(a netip.Addr) bool {
	return r.First.IsValid() && a.IsValid() && r.First.Compare(a) <= 0 && a.Compare(r.Last) <= 0
}

// Reservation ties an address, and a name if it has one, to a machine.
type Reservation struct {
	MAC     string     `json:"mac"`
	Address netip.Addr `json:"address"`
	Name    string     `json:"name,omitempty"`
}

// Network is what a server has to give.
type Network struct {
	Server       netip.Addr
	Pool         Range
	Reservations []Reservation
	// UsedAddresses and UsedNames belong to something else, such as the router or a DNS record.
	UsedAddresses []netip.Addr
	UsedNames     []string
	LeaseTime     time.Duration
	// Shared means that another server may answer here, whose clients must be left alone.
	Shared bool
}

type State string

const (
	Offered  State = "offered"
	Bound    State = "bound"
	Released State = "released"
	Declined State = "declined"
)

// Lease is what is known of one address. It outlasts Expires, so that a machine gets its old address back.
type Lease struct {
	MAC      string     `json:"mac"`
	Address  netip.Addr `json:"address"`
	Name     string     `json:"name,omitempty"`
	Reserved bool       `json:"reserved,omitempty"`
	State    State      `json:"state"`
	Expires  time.Time  `json:"expires"`
}

// Active reports whether the machine may be using the address.
func (l Lease) Active(now time.Time) bool { return l.State == Bound && now.Before(l.Expires) }

type Verb int

const (
	Discover Verb = iota
	Request
	Decline
	Release
	Inform
)

// Message is what a machine sent.
type Message struct {
	Verb Verb
	MAC  string
	// Address is the one that it asks for, has or gives up. Server is whom it chose. Either may be unset.
	Address, Server netip.Addr
	// Name is what it calls itself, and may be any bytes.
	Name string
}

type Reply int

const (
	Silence Reply = iota
	Offer
	Ack
	Nak
)

// Decision is the answer to a message.
type Decision struct {
	Reply Reply
	// Lease is the one that was offered, granted or ended, if any.
	Lease Lease
	// Leases replaces the list.
	Leases []Lease
	// Reason is set when the machine is left without the address that it wanted.
	Reason Reason
}

// Decide answers a message. It does not change leases.
func Decide(n Network, leases []Lease, m Message, now time.Time) Decision {
	e := exchange{n, leases, m, now}
	if m.Verb != Discover && m.Server.IsValid() && m.Server != n.Server {
		return Decision{Leases: e.without(func(l Lease) bool { return l.MAC == m.MAC && l.State == Offered })}
	}
	switch m.Verb {
	case Discover:
		return e.offer()
	case Request:
		return e.grant()
	case Decline:
		return e.end(Declined, declinedLife, FoundInUse{m.Address})
	case Release:
		return e.end(Released, 0, nil)
	}
	if n.Shared && !e.known() {
		return Decision{Leases: leases}
	}
	return Decision{Reply: Ack, Leases: leases}
}

type exchange struct {
	Network
	leases []Lease
	asked  Message
	now    time.Time
}

func find[T any](all []T, match func(T) bool) (found T, ok bool) {
	if i := slices.IndexFunc(all, match); i >= 0 {
		return all[i], true
	}
	return found, false
}

func (e exchange) mine(l Lease) bool { return l.MAC == e.asked.MAC && l.State != Declined }

func (e exchange) reservation() (Reservation, bool) {
	return find(e.Reservations, func(r Reservation) bool { return r.MAC == e.asked.MAC })
}

func (e exchange) known() bool {
	_, reserved := e.reservation()
	return reserved || slices.ContainsFunc(e.leases, func(l Lease) bool { return e.mine(l) && l.State != Offered })
}

func (e exchange) without(drop func(Lease) bool) []Lease {
	return slices.DeleteFunc(slices.Clone(e.leases), drop)
}

func (e exchange) with(lease Lease) []Lease {
	return append(e.without(func(l Lease) bool { return e.mine(l) || l.Address == lease.Address }), lease)
}

func (e exchange) pooled(a netip.Addr) bool {
	return e.Pool.Contains(a) && a != e.Server && !slices.Contains(e.UsedAddresses, a) &&
		!slices.ContainsFunc(e.Reservations, func(r Reservation) bool { return r.Address == a })
}

// refusal says why the machine may not have an address.
func (e exchange) refusal(a netip.Addr) Reason {
	reservation, reserved := e.reservation()
	switch {
	case reserved && a != reservation.Address:
		return ReservedElsewhere{Asked: a, Reserved: reservation.Address}
	case !reserved && !e.pooled(a):
		return NotInPool{a}
	}
	held, found := find(e.leases, func(l Lease) bool { return l.Address == a && !e.mine(l) && e.now.Before(l.Expires) })
	// A reservation that moved to another MAC address is a machine that was made again: its old lease is void.
	if !found || reserved && (held.Reserved || held.State != Bound) {
		return nil
	}
	return Held{held}
}

func (e exchange) choose() (netip.Addr, Reason) {
	if reservation, reserved := e.reservation(); reserved {
		return reservation.Address, e.refusal(reservation.Address)
	}
	if !e.Pool.First.IsValid() {
		return netip.Addr{}, NoReservation{}
	}
	last, _ := find(e.leases, e.mine)
	for _, wish := range []netip.Addr{last.Address, e.asked.Address} {
		if e.refusal(wish) == nil {
			return wish, nil
		}
	}
	// An address that nobody has had comes first, then the one that has been free longest.
	expiry := map[netip.Addr]time.Time{}
	for _, l := range e.leases {
		expiry[l.Address] = l.Expires
	}
	var best netip.Addr
	for a := e.Pool.First; e.Pool.Contains(a); a = a.Next() {
		if !e.now.Before(expiry[a]) && (!best.IsValid() || expiry[a].Before(expiry[best])) && e.pooled(a) {
			best = a
		}
	}
	if !best.IsValid() {
		return best, PoolFull{e.Pool}
	}
	return best, nil
}

func (e exchange) lease(a netip.Addr, state State, life time.Duration) Lease {
	_, reserved := e.reservation()
	return Lease{MAC: e.asked.MAC, Address: a, Name: e.name(a), Reserved: reserved, State: state, Expires: e.now.Add(life)}
}

func (e exchange) offer() Decision {
	address, reason := e.choose()
	if reason != nil {
		return Decision{Leases: e.leases, Reason: reason}
	}
	offered := e.lease(address, Offered, offerLife)
	if held, _ := find(e.leases, e.mine); held.Address == address && held.Active(e.now) {
		held.Expires = slices.MaxFunc([]time.Time{held.Expires, offered.Expires}, time.Time.Compare)
		return Decision{Reply: Offer, Lease: offered, Leases: e.with(held)}
	}
	return Decision{Reply: Offer, Lease: offered, Leases: e.with(offered)}
}

func (e exchange) grant() Decision {
	stranger := !e.asked.Server.IsValid() && !e.known() && (e.Shared || !e.Pool.First.IsValid())
	if stranger || !e.asked.Address.IsValid() {
		return Decision{Leases: e.leases}
	}
	if reason := e.refusal(e.asked.Address); reason != nil {
		return Decision{Reply: Nak, Reason: reason, Leases: e.without(func(l Lease) bool { return e.mine(l) && l.Address == e.asked.Address })}
	}
	bound := e.lease(e.asked.Address, Bound, e.LeaseTime)
	return Decision{Reply: Ack, Lease: bound, Leases: e.with(bound)}
}

// end lets a machine give up its own address, and no other.
func (e exchange) end(state State, life time.Duration, reason Reason) Decision {
	held, found := find(e.leases, e.mine)
	if !found || held.Address != e.asked.Address {
		return Decision{Leases: e.leases}
	}
	held.State, held.Expires = state, e.now.Add(life)
	return Decision{Lease: held, Leases: e.with(held), Reason: reason}
}

// name lets a machine choose its own only if that takes nothing from another.
func (e exchange) name(a netip.Addr) string {
	if reservation, _ := e.reservation(); reservation.Name != "" {
		return reservation.Name
	}
	wish, _, _ := strings.Cut(strings.ToLower(strings.TrimRight(e.asked.Name, "\x00")), ".")
	last, _ := find(e.leases, e.mine)
	for _, name := range []string{wish, last.Name} {
		// Browsers take their proxy from whoever is called wpad.
		if IsLabel(name) && name != "localhost" && name != "wpad" && !strings.HasPrefix(name, madeUp) &&
			!slices.Contains(e.UsedNames, name) &&
			!slices.ContainsFunc(e.Reservations, func(r Reservation) bool { return r.Name == name }) &&
			!slices.ContainsFunc(e.leases, func(l Lease) bool { return l.Name == name && !e.mine(l) && l.Active(e.now) }) {
			return name
		}
	}
	return madeUp + strings.ReplaceAll(a.String(), ".", "-")
}

// IsLabel reports whether text is one part of a host name, in lower case.
func IsLabel(text string) bool {
	return text != "" && len(text) <= 63 && text[0] != '-' && text[len(text)-1] != '-' &&
		strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}
