package netrules

import (
	"maps"
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

var nameService = core.Service.Key(metav1.NamespaceSystem, "kube-dns")

// Table is the entries of one node. Updating it costs what the changed Services cost, however many there are.
type Table struct {
	// NameServer, if set, is the node's own. It takes the place of the one that the Service of the cluster's DNS lists.
	NameServer netip.AddrPort

	node     string
	services map[view.Key]decision
	// claims are in order of precedence: the first is in force.
	claims map[Frontend][]*Entry
}

type decision struct {
	entries []*Entry
	reasons []reason.Reason
}

// Change is a frontend that opens (no Old), closes (no New) or leads elsewhere.
type Change struct{ Old, New *Entry }

func (c Change) Frontend() Frontend {
	if c.New != nil {
		return c.New.Frontend
	}
	return c.Old.Frontend
}

// Notice is a reason that a Service did not have before.
type Notice struct {
	Service view.Key
	Reason  reason.Reason
}

func NewTable(node string) *Table {
	return &Table{node: node, services: map[view.Key]decision{}, claims: map[Frontend][]*Entry{}}
}

// Update decides some Services again, and returns the differences in order of frontend. A Service
// that the view cannot tell about keeps its entries.
func (t *Table) Update(v view.View, services ...view.Key) (changes []Change, notices []Notice) {
	before := map[Frontend]*Entry{}
	touch := func(f Frontend) {
		if _, seen := before[f]; !seen {
			before[f] = t.inForce(f)
		}
	}
	for _, key := range services {
		entries, reasons := Service(v, key, t.node)
		if _, unseen := reason.Find[reason.Unseen](reasons); unseen {
			continue
		}
		if key == nameService && t.NameServer.IsValid() {
			t.keepQuestionsLocal(entries)
		}
		old := t.services[key]
		for _, e := range old.entries {
			touch(e.Frontend)
			t.withdraw(e)
		}
		for _, e := range entries {
			touch(e.Frontend)
			t.claims[e.Frontend] = append(t.claims[e.Frontend], e)
			slices.SortFunc(t.claims[e.Frontend], precedence)
		}
		for _, r := range reasons {
			if !slices.Contains(old.reasons, r) {
				notices = append(notices, Notice{Service: key, Reason: r})
			}
		}
		if t.services[key] = (decision{entries, reasons}); len(entries)+len(reasons) == 0 {
			delete(t.services, key)
		}
	}
	for _, f := range slices.SortedFunc(maps.Keys(before), Frontend.Compare) {
		if after := t.inForce(f); !after.equal(before[f]) {
			changes = append(changes, Change{Old: before[f], New: after})
		}
	}
	return changes, notices
}

// keepQuestionsLocal knows wherry's name servers by their port, and leaves alone any that a user has added.
func (t *Table) keepQuestionsLocal(entries []*Entry) {
	for _, e := range entries {
		others := slices.DeleteFunc(slices.Clone(e.Backends.Endpoints), func(to netip.AddrPort) bool { return to.Port() == t.NameServer.Port() })
		if len(others) < len(e.Backends.Endpoints) {
			e.Backends.Endpoints = append(others, t.NameServer)
			slices.SortFunc(e.Backends.Endpoints, netip.AddrPort.Compare)
		}
	}
}

// Afresh returns the changes that lead from nothing to the table.
func (t *Table) Afresh() []Change {
	changes := make([]Change, 0, len(t.claims))
	for _, f := range slices.SortedFunc(maps.Keys(t.claims), Frontend.Compare) {
		changes = append(changes, Change{New: t.inForce(f)})
	}
	return changes
}

func (t *Table) inForce(f Frontend) *Entry {
	if claims := t.claims[f]; len(claims) > 0 {
		return claims[0]
	}
	return nil
}

func (t *Table) withdraw(e *Entry) {
	t.claims[e.Frontend] = slices.DeleteFunc(t.claims[e.Frontend], func(other *Entry) bool { return other == e })
	if len(t.claims[e.Frontend]) == 0 {
		delete(t.claims, e.Frontend)
	}
}
