// Package report says what a boot folder knows: who has which address, and who has fetched what.
package report

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/wherry-io/wherry/internal/boot/ignite"
	"github.com/wherry-io/wherry/internal/boot/state"
	"github.com/wherry-io/wherry/internal/decide/leasing"
)

// Machine is one that has a lease or a reservation, or that has asked for a file.
type Machine struct {
	Name     string     `json:"name"`
	FQDN     string     `json:"fqdn"`
	MAC      string     `json:"mac"`
	Address  netip.Addr `json:"address"`
	Reserved bool       `json:"reserved"`
	// Lease is bound, expired, released, waiting (a reservation that nobody has claimed) or none.
	Lease   string        `json:"lease"`
	Expires time.Time     `json:"expires,omitzero"`
	Fetches []state.Fetch `json:"fetches,omitempty"`
}

// File is a state.File without its token.
type File struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Size   int    `json:"size"`
	SHA512 string `json:"sha512"`
	// Changed means that the config that it is a copy of is no longer the same.
	Changed bool `json:"changed"`
}

type Status struct {
	Serving  bool            `json:"serving"`
	Machines []Machine       `json:"machines"`
	Files    []File          `json:"files"`
	Backends []state.Backend `json:"backends"`
}

func leased(l leasing.Lease, domain string, now time.Time) Machine {
	m := Machine{Name: l.Name, FQDN: l.Name + "." + domain, MAC: l.MAC, Address: l.Address, Reserved: l.Reserved, Lease: string(l.State), Expires: l.Expires.UTC().Truncate(time.Second)}
	if l.State == leasing.Bound && !l.Active(now) {
		m.Lease = "expired"
	}
	return m
}

func byAddress(a, b Machine) int { return a.Address.Compare(b.Address) }

// Leases lists the machines that hold one now.
func Leases(dir state.Dir, now time.Time) ([]Machine, error) {
	server, serverErr := dir.Server()
	leases, err := dir.Leases()
	machines := []Machine{}
	for _, l := range leases {
		if l.Active(now) {
			machines = append(machines, leased(l, server.Domain, now))
		}
	}
	slices.SortFunc(machines, byAddress)
	return machines, errors.Join(serverErr, err)
}

// Read returns what it could read, also with an error.
func Read(dir state.Dir, now time.Time) (Status, error) {
	server, serverErr := dir.Server()
	leases, leasesErr := dir.Leases()
	activity, activityErr := dir.Activity()
	files, filesErr := dir.Files()
	s := Status{Serving: dir.Serving(), Machines: []Machine{}, Files: []File{}, Backends: []state.Backend{}}
	for _, l := range leases {
		if l.State != leasing.Declined {
			s.Machines = append(s.Machines, leased(l, server.Domain, now))
		}
	}
	for _, r := range server.Reservations {
		if !slices.ContainsFunc(s.Machines, func(m Machine) bool { return m.MAC == r.MAC }) {
			waiting := Machine{Name: r.Name, MAC: r.MAC, Address: r.Address, Reserved: true, Lease: "waiting"}
			if r.Name != "" {
				waiting.FQDN = r.Name + "." + server.Domain
			}
			s.Machines = append(s.Machines, waiting)
		}
	}
	for _, f := range activity.Fetches {
		at := slices.IndexFunc(s.Machines, func(m Machine) bool { return m.MAC == f.MAC && (f.MAC != "" || m.Address == f.Address) })
		if at < 0 {
			at, s.Machines = len(s.Machines), append(s.Machines, Machine{MAC: f.MAC, Address: f.Address, Lease: "none"})
		}
		s.Machines[at].Fetches = append(s.Machines[at].Fetches, f)
	}
	slices.SortStableFunc(s.Machines, byAddress)
	for _, f := range files {
		s.Files = append(s.Files, File{ID: f.ID, Name: f.Name, Size: f.Size, SHA512: f.SHA512, Changed: Changed(f)})
	}
	if s.Serving {
		s.Backends = append(s.Backends, activity.Backends...)
	}
	return s, errors.Join(serverErr, leasesErr, activityErr, filesErr)
}

// Changed reports whether a config has been edited since it was copied. One that is gone has not.
func Changed(f state.File) bool {
	if info, err := os.Stat(f.Source); err != nil || !info.Mode().IsRegular() {
		return false
	}
	source, err := os.Open(f.Source)
	if err != nil {
		return false
	}
	text, err := ignite.ReadText(source)
	return errors.Join(err, source.Close()) == nil && state.Hash(text) != f.SHA512
}

// table aligns rows whose cells end at tabs. With no rows it is empty.
func table(heading string, rows []string) string {
	if len(rows) == 0 {
		return ""
	}
	var text strings.Builder
	aligned := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(aligned, heading+"\n"+strings.Join(rows, "\n")) // a builder takes all
	_ = aligned.Flush()
	return text.String()
}

func (m Machine) cells() string {
	return fmt.Sprintf("%s\t%s\t%s", cmp.Or(m.Name, "-"), m.Address, cmp.Or(m.MAC, "-"))
}

// LeaseTable is empty if there are no machines.
func LeaseTable(machines []Machine) string {
	var rows []string
	for _, m := range machines {
		rows = append(rows, m.cells()+"\t"+m.Expires.Local().Format(time.DateTime))
	}
	return table("MACHINE\tADDRESS\tMAC\tEXPIRES", rows)
}

func (s Status) String() string {
	var machines, files, backends []string
	for _, m := range s.Machines {
		var fetched []string
		for _, f := range m.Fetches {
			said := cmp.Or(f.File, "a file") + " at " + f.Time.Local().Format(time.TimeOnly)
			if f.Problem != "" {
				said = "NOT " + said + ": " + f.Problem
			}
			fetched = append(fetched, said)
		}
		machines = append(machines, fmt.Sprintf("%s\t%s\t%s", m.cells(), m.Lease, cmp.Or(strings.Join(fetched, "; "), "nothing")))
	}
	for _, f := range s.Files {
		note := "-"
		if f.Changed {
			note = "changed since its stub was made, which still gets the old content"
		}
		files = append(files, fmt.Sprintf("%s\t%s\t%d\t%s", f.Name, f.ID, f.Size, note))
	}
	for _, b := range s.Backends {
		backends = append(backends, fmt.Sprintf("%d\t%s\t%s", b.Port, b.To, cmp.Or(b.Problem, "healthy")))
	}
	return strings.Join(slices.DeleteFunc([]string{
		cmp.Or(table("MACHINE\tADDRESS\tMAC\tLEASE\tFETCHED", machines), "No machine has been seen yet.\n"),
		table("FILE\tID\tBYTES\tNOTE", files),
		table("PORT\tBACKEND\tHEALTH", backends),
	}, func(text string) bool { return text == "" }), "\n")
}
