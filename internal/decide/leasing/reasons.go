package leasing

import (
	"fmt"
	"net/netip"
	"time"
)

// Reason says why a machine is left without an address.
type Reason interface{ fmt.Stringer }

type NoReservation struct{}

func (NoReservation) String() string { return "it has no reservation, and there is no pool" }

type PoolFull struct{ Pool Range }

func (r PoolFull) String() string {
	return fmt.Sprintf("every address from %s to %s is taken", r.Pool.First, r.Pool.Last)
}

type NotInPool struct{ Asked netip.Addr }

func (r NotInPool) String() string {
	return fmt.Sprintf("it asked for %s, which is not the pool's to give", r.Asked)
}

type ReservedElsewhere struct{ Asked, Reserved netip.Addr }

func (r ReservedElsewhere) String() string {
	return fmt.Sprintf("it asked for %s, and its reservation is %s", r.Asked, r.Reserved)
}

type Held struct{ By Lease }

func (r Held) String() string {
	return fmt.Sprintf("%s is held by %s (%s) until %s", r.By.Address, r.By.MAC, r.By.State, r.By.Expires.Format(time.DateTime))
}

type FoundInUse struct{ Address netip.Addr }

func (r FoundInUse) String() string {
	return fmt.Sprintf("it found that another machine already uses %s", r.Address)
}
