//go:build linux

package agent

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/agent/podnet"
	"github.com/wherry-io/wherry/internal/agent/rotate"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/decide/marks"
	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/decide/pressure"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/latest"
	"github.com/wherry-io/wherry/internal/resolvconf"
)

// terms are what follows from the settings and the node's address, both of which may change. They are replaced whole.
type terms struct {
	settings config.Node
	address  netip.Addr
	pressure pressure.Policy
	marks    marks.Marks
	capacity corev1.ResourceList
	host     podlife.Host
}

func newTerms(settings config.Node, capacity corev1.ResourceList, host podlife.Host) (*terms, error) {
	t := &terms{settings: settings.WithDefaults(), capacity: maps.Clone(capacity), host: host, marks: marks.Marks{Labels: settings.Labels}}
	t.capacity[corev1.ResourcePods] = *resource.NewQuantity(int64(t.settings.MaxPods), resource.DecimalSI)
	t.host.IgnoresStorageLimits = settings.IgnoreStorageLimits
	var badTaints, badPressure, tooMuch error
	t.marks.Taints, badTaints = config.ParseTaints("node.taints", settings.Taints)
	t.pressure, badPressure = settings.Pressure()
	t.host.Allocatable, tooMuch = t.pressure.Allocatable(t.capacity)
	return t, errors.Join(badTaints, badPressure, tooMuch)
}

// CheckSettings says why an agent could not follow settings on this machine. podDir is on the disk that pods write to.
func CheckSettings(settings config.Node, podDir string) error {
	machine, err := describeMachine(podDir)
	if err == nil {
		_, err = newTerms(settings, machine.Capacity, podlife.Host{})
	}
	return err
}

func (t *terms) logLimits() rotate.Limits {
	return rotate.Limits{Size: t.settings.LogSize(), Files: t.settings.ContainerLogMaxFiles, Every: time.Second}
}

func (a *agent) host() podlife.Host { return a.terms.Load().host }

func (a *agent) site() podnet.Site {
	return podnet.Site{Root: os.DirFS("/"), ResolvConf: resolvconf.Path(a.terms.Load().settings.ResolvConf), Domain: a.Domain}
}

func (a *agent) setTerms(settings config.Node, address netip.Addr, capacity corev1.ResourceList, host podlife.Host) error {
	host.IP = address.String()
	t, err := newTerms(settings, capacity, host)
	if err == nil {
		t.address = address
		a.terms.Store(t)
	}
	return err
}

// followTerms applies each change of the settings or the address, and tells of edits in events.
func (a *agent) followTerms(ctx context.Context) {
	var told <-chan struct{}
	for ctx.Err() == nil {
		state, edited := a.Settings.Watch()
		address, moved := a.Address.Watch()
		was := a.terms.Load()
		if err := a.setTerms(state.Node, address, was.capacity, was.host); err != nil {
			klog.FromContext(ctx).Error(err, "The node keeps the settings that it had")
		}
		a.logs.SetLimits(a.terms.Load().logLimits())
		latest.Wake(a.termsChanged)
		a.guard.tick()
		a.eachWorker(func(w *worker) { latest.Wake(w.wake) })
		if edited != told {
			told = edited
			a.tell(state.Notices()...)
		}
		select {
		case <-edited:
		case <-moved:
		case <-ctx.Done():
		}
	}
}

// tell records events on the Node.
func (a *agent) tell(notices ...config.Notice) {
	node, _ := core.Node.Get(a.Source, "", a.Name)
	if node == nil {
		return
	}
	for _, notice := range notices {
		event := core.Node.Normal
		if notice.Warning {
			event = core.Node.Warning
		}
		a.events.Record(event(node, notice.Reason, notice.Message))
	}
}
