//go:build linux

package node_test

import (
	"net/http"
	"path"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/wallclock"
)

// panicking panics in whichever part of the node makes a write, the first time that it does.
type panicking struct {
	next  http.RoundTripper
	tried *sync.Map
}

func (p panicking) RoundTrip(request *http.Request) (*http.Response, error) {
	// Events are sent by a goroutine of client-go's.
	if request.Method != http.MethodGet && !strings.Contains(request.URL.Path, "/events") {
		if _, again := p.tried.LoadOrStore(request.Method+" "+request.URL.Path, nil); !again {
			panic("a fault in the node")
		}
	}
	return p.next.RoundTrip(request)
}

func TestTheNodeOutlivesPanicsAndAJumpOfTheClock(t *testing.T) {
	m := newMachine(t)
	s := m.space(t)
	check(t, m.stop())
	var tried sync.Map
	m.link.API = rest.CopyConfig(m.link.API)
	m.link.API.Wrap(func(next http.RoundTripper) http.RoundTripper { return panicking{next, &tried} })
	m.config.Settings.MaxPods = 99
	check(t, m.start())

	pod := s.pod("p", idle, "", "")
	s.ready("p")
	s.event("FailedMount", "a fault in wherry, of which its log tells more: a fault in the node")
	s.eventually("the node's new size", func() bool {
		node, _ := core.Node.Get(s.source, "", m.config.Name)
		return node.Status.Capacity.Pods().Value() == 99
	})
	if _, made := tried.Load("PUT " + path.Join("/apis/coordination.k8s.io/v1/namespaces", corev1.NamespaceNodeLease, "leases", m.config.Name)); !made {
		t.Error("the lease was never renewed")
	}

	const show = "cat /var/run/secrets/kubernetes.io/serviceaccount/token"
	before := s.sh("p", show)
	wallclock.Jumped()
	s.eventually("a new token", func() bool { now := s.sh("p", show); return now != before && strings.HasPrefix(now, "ey") })

	s.write(core.Pod.Delete(pod))
	s.gone("p")
}
