package mesh_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/decide/mesh"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/simulate/transcript"
	"github.com/wherry-io/wherry/internal/view"
)

func TestScenarios(t *testing.T) {
	transcript.Run(t, func() []plan.Planner { return []plan.Planner{mesh.Ranges()} })
}

var network = netip.MustParsePrefix("10.244.0.0/21")

const room = 8

// somePart is now and then outside the network.
func somePart(random *rand.Rand) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 244, byte(random.IntN(room + 2)), 0}), mesh.RangeBits)
}

func noNodes() *view.Memory {
	memory := &view.Memory{}
	memory.SetComplete(core.Node.Resource().Kind, true)
	return memory
}

func TestNoTwoNodesGetOneRangeAndNoneWaitsWhileOneIsFree(t *testing.T) {
	for seed := range uint64(100) {
		random, memory := rand.New(rand.NewPCG(seed, 0)), noNodes()
		for step := range 60 {
			name := fmt.Sprint("n", random.IntN(room+6))
			if node, _ := core.Node.Get(memory, "", name); node == nil {
				node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Unix(int64(step), 0)}}
				self := mesh.Self{Network: network, Asks: true}
				if random.IntN(2) == 0 {
					self.Range = somePart(random)
				}
				self.Describe(node, netip.MustParseAddr("192.0.2.1"))
				memory.Put(core.Node.Resource().Kind, node)
			} else if random.IntN(3) == 0 {
				memory.Remove(core.Node.KeyOf(node))
			}
			if random.IntN(3) > 0 {
				continue
			}
			for _, write := range mesh.Ranges().Plan(memory, view.Key{}, time.Time{}).Writes {
				if old := memory.Put(core.Node.Resource().Kind, write.Object); mesh.RangeOf(old.(*corev1.Node)).IsValid() {
					t.Fatalf("seed %d: the range of %s was changed", seed, write.Name)
				}
			}
			nodes, _ := core.Node.List(memory, "")
			given := map[netip.Prefix]bool{}
			for _, node := range nodes {
				if part := mesh.RangeOf(node); given[part] || part.IsValid() && !mesh.IsRangeOf(part, network) {
					t.Fatalf("seed %d: %s got %s, which is another's or outside %s", seed, node.Name, part, network)
				} else if part.IsValid() {
					given[part] = true
				}
			}
			if refused := len(mesh.Refusals(memory)); len(given) != min(len(nodes), room) || refused != len(nodes)-len(given) {
				t.Fatalf("seed %d: of %d nodes, %d have a range and %d are refused", seed, len(nodes), len(given), refused)
			}
		}
	}
}

func TestNoNodeTakesOverTheRangeOfAnOlderOne(t *testing.T) {
	addresses := []string{"192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4", "10.244.1.1", "127.0.0.1", "224.0.0.1", "2001:db8::1", "nonsense"}
	const usable = 4
	ownRange := mesh.FirstRange(network)
	for seed := range uint64(300) {
		random, memory := rand.New(rand.NewPCG(seed, 0)), noNodes()
		add := func(age int, part netip.Prefix, address string) *corev1.Node {
			node := &corev1.Node{Spec: corev1.NodeSpec{PodCIDR: part.String()}, ObjectMeta: metav1.ObjectMeta{
				Name: fmt.Sprint("n", 99-age), CreationTimestamp: metav1.Unix(int64(age), 0), Annotations: map[string]string{mesh.AddressAnnotation: address},
			}}
			memory.Put(core.Node.Resource().Kind, node)
			return node
		}
		own := add(50, ownRange, addresses[0])
		var want []mesh.Peer
		for age := range 10 {
			part, at := somePart(random), random.IntN(len(addresses))
			add(age, part, addresses[at])
			claimed := part == ownRange || slices.ContainsFunc(want, func(p mesh.Peer) bool { return p.Range == part })
			if at > 0 && at < usable && network.Contains(part.Addr()) && !claimed {
				want = append(want, mesh.Peer{Range: part, Address: netip.MustParseAddr(addresses[at])})
			}
		}
		slices.SortFunc(want, func(a, b mesh.Peer) int { return a.Range.Addr().Compare(b.Range.Addr()) })
		if got := mesh.Peers(memory, own, network, ownRange); !slices.Equal(got, want) {
			t.Fatalf("seed %d: the peers are %v, want %v", seed, got, want)
		}
	}
}
