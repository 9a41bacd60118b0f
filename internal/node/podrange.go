//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/atomicfile"
	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/decide/mesh"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/loop"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/view"
)

// ErrRangeMoved ends a Run whose pod range has gone to another node, as it may while this one has no
// Node. The node is then down, and knows its new range: prepare and run it again.
var ErrRangeMoved = errors.New("this node's pod range has gone to another node, so its pods were stopped: start it again to use its new one")

func (c Config) rangeFile() string { return c.stateDir("pod-range") }

// podRange is the node's part of the pod network, as far as it knows without the API. One that has
// yet to ask gets a stand-in, which is good for checks. A damaged file counts as none: the Node has the truth.
func (c Config) podRange() (part netip.Prefix, known bool) {
	text, _ := os.ReadFile(c.rangeFile())
	if kept, err := netip.ParsePrefix(strings.TrimSpace(string(text))); err == nil && mesh.IsRangeOf(kept, c.PodCIDR) {
		return kept, true
	}
	return mesh.FirstRange(c.PodCIDR), !c.AskForRange
}

func (c Config) self() mesh.Self {
	self := mesh.Self{Network: c.PodCIDR, Asks: c.AskForRange, Cloud: c.Settings.CloudProvider == config.ExternalCloud}
	if part, known := c.podRange(); known {
		self.Range = part
	}
	return self
}

// RegisteredTaints are those that the node's Node must be made with, by whoever makes it.
func (c Config) RegisteredTaints() []corev1.Taint { return c.self().Taints() }

func (c Config) rememberRange(part netip.Prefix) error {
	if !mesh.IsRangeOf(part, c.PodCIDR) {
		return fmt.Errorf("the Node %s has the pod range %s, which is not a /%d of %s: delete it with `kubectl delete node %[1]s`, and start this node again",
			c.Name, part, mesh.RangeBits, c.PodCIDR)
	}
	if err := os.MkdirAll(filepath.Dir(c.rangeFile()), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(c.rangeFile(), []byte(part.String()+"\n"), 0o600)
}

// settleRange returns once the node has a range that no other has, and its network is up. nodes must
// be able to see every Node.
func (n *Node) settleRange(ctx context.Context, asNode *client.Client, nodes *live.Source, onServer bool) error {
	c := n.config
	nodes.Follow(core.Node.Resource())
	if err := nodes.Sync(ctx, core.Node.Resource()); err != nil {
		return err
	}
	own, _ := core.Node.Get(nodes, "", c.Name)
	if onServer && enrol.Joined(own) {
		return fmt.Errorf("a machine that has joined is the node %s: give this one another name with node.name in the configuration, or delete that Node", c.Name)
	}
	had, known := c.podRange()
	if known && (mesh.RangeOf(own) == had || !mesh.RangeOf(own).IsValid() && !mesh.Taken(nodes, had)) {
		return nil
	}
	given, err := c.askForRange(ctx, asNode, nodes)
	if err != nil || known && given == had {
		return err
	}
	if err := c.rememberRange(given); err != nil {
		return err
	}
	if known {
		return ErrRangeMoved
	}
	return n.prepareRuntime()
}

// askForRange registers the node, which is not ready yet, and waits for its range.
func (c Config) askForRange(ctx context.Context, asNode *client.Client, nodes *live.Source) (part netip.Prefix, err error) {
	for {
		own, _ := core.Node.Get(nodes, "", c.Name)
		write, next := core.Node.Update, own.DeepCopy()
		if own == nil {
			write, next = core.Node.Create, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: c.Name}}
		}
		self := c.self()
		self.Asks = true
		address, _ := c.address()
		self.Describe(next, address)
		err := loop.Carry(ctx, asNode, nodes, plan.Plan{Writes: []plan.Write{write(next)}}).Err
		if err == nil {
			break
		}
		if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || ctx.Err() != nil {
			return part, fmt.Errorf("register the node: %w", err)
		}
		klog.FromContext(ctx).V(1).Info("Will try again to register the node", "err", err)
		select {
		case <-time.After(time.Second / 10):
		case <-ctx.Done():
		}
	}
	var refusal error
	err = nodes.Until(ctx, func(v view.View) bool {
		var own *corev1.Node
		if own, _ = core.Node.Get(v, "", c.Name); own == nil {
			refusal = fmt.Errorf("the Node %s was deleted while it waited for its pod range", c.Name)
		}
		for _, r := range mesh.Refusals(v) {
			if r.Node == c.Name {
				refusal = fmt.Errorf("%s Delete a Node that is gone for good, or make a cluster with a wider --pod-cidr", r.Explain())
			}
		}
		part = mesh.RangeOf(own)
		return part.IsValid() || refusal != nil
	})
	return part, errors.Join(err, refusal)
}
