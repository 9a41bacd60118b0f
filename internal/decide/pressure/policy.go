// Package pressure decides what a node keeps back for itself, when it is short of something, and
// which pod goes then.
package pressure

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/wherry-io/wherry/internal/kinds/check"
)

// Signal is something that a node can run out of, under the kubelet's name for it.
type Signal string

const (
	Memory Signal = "memory.available"
	Disk   Signal = "nodefs.available"
	Inodes Signal = "nodefs.inodesFree"
	PIDs   Signal = "pid.available"
)

// rule is what is fixed about a signal.
type rule struct {
	signal    Signal
	resource  corev1.ResourceName
	condition corev1.NodeConditionType
	// usual is the default threshold, unless defaultPercent of the capacity is less. A percentage
	// alone would shut a node whose large disk is mostly full, with tens of gigabytes free.
	usual int64
	// trifle is the use below which a pod is spared. The disk is shared with the rest of the
	// machine, and to end pods that hold none of it cures nothing.
	trifle int64
}

const defaultPercent = 5

// rules has the most urgent first.
var rules = []rule{
	{Memory, corev1.ResourceMemory, corev1.NodeMemoryPressure, 100 << 20, 0},
	{PIDs, "pids", corev1.NodePIDPressure, 500, 0},
	{Disk, corev1.ResourceEphemeralStorage, corev1.NodeDiskPressure, 1 << 30, 10 << 20},
	{Inodes, "inodes", corev1.NodeDiskPressure, 50_000, 1000},
}

// threshold is an amount or a percentage; the other is zero.
type threshold struct {
	amount  int64
	percent float64
}

// Policy is a node's settings. The zero value is the defaults.
type Policy struct {
	reserved   corev1.ResourceList
	thresholds map[Signal]threshold
}

// ParsePolicy reads quantities by resource, and quantities or percentages by signal. An error
// begins with the name of the argument at fault.
func ParsePolicy(reserved, evictBelow map[string]string) (Policy, error) {
	p := Policy{reserved: corev1.ResourceList{}, thresholds: map[Signal]threshold{}}
	for _, key := range slices.Sorted(maps.Keys(reserved)) {
		name := corev1.ResourceName(key)
		if name != corev1.ResourceCPU && name != corev1.ResourceMemory && name != corev1.ResourceEphemeralStorage {
			return Policy{}, fmt.Errorf("reserved has %q, and takes cpu, memory and ephemeral-storage", key)
		}
		var ok bool
		if p.reserved[name], ok = parseAmount(reserved[key], name != corev1.ResourceCPU); !ok {
			return Policy{}, fmt.Errorf("reserved has %q for %s: write an amount, such as 500m of cpu or 500Mi of the others", reserved[key], key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(evictBelow)) {
		if !slices.ContainsFunc(rules, func(r rule) bool { return r.signal == Signal(key) }) {
			return Policy{}, fmt.Errorf("evictBelow has %q, and takes %s, %s, %s and %s", key, Memory, Disk, Inodes, PIDs)
		}
		var ok bool
		if p.thresholds[Signal(key)], ok = parseThreshold(evictBelow[key]); !ok {
			return Policy{}, fmt.Errorf("evictBelow has %q for %s: write an amount such as 500Mi, a percentage under 100%%, or 0 for never", evictBelow[key], key)
		}
	}
	return p, nil
}

// parseAmount refuses less than one of what is counted whole, since 500m is a slip for 500Mi.
func parseAmount(text string, whole bool) (resource.Quantity, bool) {
	amount, err := check.ParseQuantity(text)
	size := amount.AsApproximateFloat64()
	isSlip := whole && strings.HasSuffix(text, "m")
	return amount, err == nil && size >= 0 && size <= 1<<60 && !isSlip
}

func parseThreshold(text string) (threshold, bool) {
	if number, isShare := strings.CutSuffix(text, "%"); isShare {
		percent, err := strconv.ParseFloat(number, 64)
		return threshold{percent: percent}, err == nil && percent >= 0 && percent < 100
	}
	amount, ok := parseAmount(text, true)
	if !ok {
		return threshold{}, false
	}
	return threshold{amount: amount.Value()}, true
}

// floor is the least that must stay available.
func (p Policy) floor(r rule, capacity int64) int64 {
	if t, set := p.thresholds[r.signal]; set {
		return t.amount + int64(float64(capacity)*t.percent/100)
	}
	return min(r.usual, capacity/100*defaultPercent)
}

// DiskFloor is how much of a disk must stay free for the node not to be short of it.
func (p Policy) DiskFloor(capacity int64) int64 {
	return p.floor(rules[slices.IndexFunc(rules, func(r rule) bool { return r.signal == Disk })], capacity)
}

// Allocatable is what pods may ask for: the capacity, less what is reserved and what must stay available.
func (p Policy) Allocatable(capacity corev1.ResourceList) (corev1.ResourceList, error) {
	left := corev1.ResourceList{}
	for _, name := range slices.Sorted(maps.Keys(capacity)) {
		whole, kept := capacity[name], p.reserved[name].DeepCopy()
		if i := slices.IndexFunc(rules, func(r rule) bool { return r.resource == name }); i >= 0 {
			kept.Add(*bytes(p.floor(rules[i], whole.Value())))
		}
		rest := whole.DeepCopy()
		if rest.Sub(kept); rest.Sign() <= 0 && !kept.IsZero() {
			return nil, fmt.Errorf("node.reserved and node.evictBelow keep back %v of %s, which leaves pods none of this machine's %v", &kept, name, &whole)
		}
		left[name] = rest
	}
	return left, nil
}

func bytes(count int64) *resource.Quantity { return resource.NewQuantity(count, resource.BinarySI) }
