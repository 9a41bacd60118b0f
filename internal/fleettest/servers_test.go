//go:build linux && cgo

package fleettest_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/wherry-io/wherry/internal/cluster"
	"github.com/wherry-io/wherry/internal/fleettest"
	"github.com/wherry-io/wherry/internal/image/imagetest"
)

// resumeWithin is what the manual promises after the loss of a server, a member of etcd, or a machine with both.
const resumeWithin = 20 * time.Second

// trio is three machines that each have a server and a member of etcd, and a fourth that has joined them.
type trio struct {
	*testing.T
	fleet   *fleettest.Fleet
	servers []*fleettest.Machine
	worker  *fleettest.Machine
	members *ensemble
	apis    map[*fleettest.Machine]*kubernetes.Clientset

	mu sync.Mutex
	// acknowledged has the ConfigMaps that a server has said it stored, and lastAsked when its latest was asked for.
	acknowledged []string
	lastAsked    map[*fleettest.Machine]time.Time
}

func startTrio(t *testing.T) *trio {
	c := &trio{T: t, fleet: fleettest.New(t), apis: map[*fleettest.Machine]*kubernetes.Clientset{}, lastAsked: map[*fleettest.Machine]time.Time{}}
	c.servers = []*fleettest.Machine{c.fleet.Add("one"), c.fleet.Add("two"), c.fleet.Add("three")}
	c.worker, c.members = c.fleet.Add("worker"), startEtcd(t, c.servers...)
	// All three start at once on an empty etcd, and must end up in one cluster.
	errs := make([]error, len(c.servers))
	var starting sync.WaitGroup
	for i, m := range c.servers {
		starting.Go(func() { _, errs[i] = m.TryWherry("up", c.members.flags("--detach", "--listen", "0.0.0.0:6443")...) })
	}
	starting.Wait()
	for i, m := range c.servers {
		if errs[i] != nil {
			t.Fatal(errs[i])
		}
		admin := c.servers[0].Admin()
		admin.Host, admin.Dial, admin.Timeout = "https://"+m.Address+":6443", c.fleet.LAN.DialContext, 3*time.Second
		c.apis[m] = kubernetes.NewForConfigOrDie(admin)
	}
	c.awaitPublished(c.servers)
	c.worker.Wherry("join", append(c.servers[0].JoinLine(), "--detach")...)
	c.worker.Wherry("image", "load", imagetest.Busybox(t, nodeImage))
	return c
}

// keepWriting writes through each server until stop is called.
func (c *trio) keepWriting() (stop func()) {
	ctx, cancel := context.WithCancel(c.Context())
	var writers sync.WaitGroup
	for _, m := range c.servers {
		writers.Go(func() {
			pace := time.NewTicker(50 * time.Millisecond)
			defer pace.Stop()
			for n := 0; ctx.Err() == nil; n++ {
				<-pace.C
				name, asked := fmt.Sprint(m.Name, "-", n), time.Now()
				if _, err := c.apis[m].CoreV1().ConfigMaps("default").Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}); err == nil {
					c.mu.Lock()
					c.acknowledged, c.lastAsked[m] = append(c.acknowledged, name), asked
					c.mu.Unlock()
				}
			}
		})
	}
	return func() {
		cancel()
		writers.Wait()
	}
}

func (c *trio) awaitWrites(live []*fleettest.Machine) {
	c.Helper()
	since := time.Now()
	c.fleet.Eventually("^false$", func() (string, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		return fmt.Sprint(slices.ContainsFunc(live, func(m *fleettest.Machine) bool { return c.lastAsked[m].Before(since) })), nil
	})
}

func (c *trio) awaitPublished(live []*fleettest.Machine) {
	c.Helper()
	var want []string
	for _, m := range live {
		want = append(want, m.Address)
	}
	c.fleet.Eventually("^"+strings.Join(want, " ")+"$", func() (string, error) {
		slice, err := c.apis[live[0]].DiscoveryV1().EndpointSlices("default").Get(c.Context(), "kubernetes", metav1.GetOptions{})
		var got []string
		for _, endpoint := range slice.Endpoints {
			got = append(got, endpoint.Addresses...)
		}
		return strings.Join(got, " "), err
	})
}

// runJob needs the controllers, the scheduler and the joined node.
func (c *trio) runJob(name string, through *fleettest.Machine) {
	c.Helper()
	jobs := c.apis[through].BatchV1().Jobs("default")
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever, NodeSelector: map[string]string{corev1.LabelHostname: c.worker.Name},
		Containers: []corev1.Container{{Name: "a", Image: nodeImage, Command: []string{"echo", name}}},
	}}}}
	c.fleet.Eventually("^succeeded 1$", func() (string, error) {
		stored, err := jobs.Get(c.Context(), name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			stored, err = jobs.Create(c.Context(), job, metav1.CreateOptions{})
		}
		return fmt.Sprint("succeeded ", stored.Status.Succeeded), err
	})
}

// survive has something fail, and checks that all is in order again in time, with the servers but for lost.
func (c *trio) survive(what string, lost *fleettest.Machine, fail func()) {
	c.Helper()
	c.awaitWrites(c.servers)
	live := slices.DeleteFunc(slices.Clone(c.servers), func(m *fleettest.Machine) bool { return m == lost })
	began := time.Now()
	fail()
	c.awaitWrites(live)
	writes := time.Since(began)
	c.runJob(what, live[0])
	job := time.Since(began)
	c.awaitPublished(live)
	all := time.Since(began)
	c.Logf("%s: writes after %.1f s, a Job done after %.1f s, the endpoints right after %.1f s", what, writes.Seconds(), job.Seconds(), all.Seconds())
	if all > resumeWithin {
		c.Errorf("%s: service resumed after %s, want within %s", what, all, resumeWithin)
	}
}

func (c *trio) restart(m *fleettest.Machine) {
	c.Helper()
	m.Wherry("up", "--detach", "--listen", "0.0.0.0:6443")
	c.awaitPublished(c.servers)
}

func (c *trio) leader() *fleettest.Machine {
	holder := c.servers[0].Await("_", "-n", "kube-system", "get", "lease", cluster.LeaderLease, "-o", "jsonpath={.spec.holderIdentity}")
	return c.servers[slices.IndexFunc(c.servers, func(m *fleettest.Machine) bool { return strings.HasPrefix(holder, m.Name+"_") })]
}

func TestThreeServersSurviveTheLossOfAny(t *testing.T) {
	c := startTrio(t)
	c.runJob("first", c.servers[0])
	for _, m := range c.servers {
		m.Await("^first$", "logs", "job/first")
	}
	status := c.servers[1].Wherry("status")
	for words, count := range map[string]int{"answers, version": 3, ":6443, leads": 1, "this one": 1, ", Ready": 4} {
		if strings.Count(status, words) != count {
			t.Errorf("the status does not say %q %d times:\n%s", words, count, status)
		}
	}

	stop := c.keepWriting()
	defer stop()
	// Going round all three takes in both leaders, and the server that the joined node uses.
	for _, m := range c.servers {
		c.survive("server-"+m.Name, m, func() { m.SignalWherry("KILL") })
		c.restart(m)
	}
	for _, m := range c.servers {
		c.survive("member-"+m.Name, nil, func() { c.members.kill(m) })
		c.members.start(m)
		c.members.awaitHealthy(c.fleet, m)
	}
	// A member that has lost its peers still takes connections.
	cutOff := c.servers[0]
	c.survive("member-cut-off", nil, func() {
		cutOff.Run("nft", "table inet peers { chain in { type filter hook input priority 0; tcp dport 2380 drop; tcp sport 2380 drop; }; }")
	})
	cutOff.Run("nft", "delete table inet peers")
	c.members.awaitHealthy(c.fleet, cutOff)

	leader := c.leader()
	c.survive("partition", leader, leader.Disconnect)
	c.fleet.Eventually("store FAILING", func() (string, error) {
		said, _ := leader.TryWherry("status")
		return said, nil
	})
	leader.Connect()
	c.awaitPublished(c.servers)
	c.members.awaitHealthy(c.fleet, leader)

	leader = c.leader()
	c.survive("power-cut", leader, leader.PowerOff)
	leader.PowerOn()
	c.members.start(leader)
	c.restart(leader)
	c.awaitWrites(c.servers)
	stop()

	for _, m := range c.servers {
		missing := map[string]bool{}
		for _, name := range c.acknowledged {
			missing["configmap/"+name] = true
		}
		for name := range strings.FieldsSeq(m.Await("configmap/", "get", "configmaps", "-o", "name")) {
			delete(missing, name)
		}
		if len(missing) > 0 {
			t.Errorf("%s lacks acknowledged writes: %v", m.Name, slices.Sorted(maps.Keys(missing)))
		}
	}
	t.Logf("%d writes were acknowledged", len(c.acknowledged))
	path, _ := backUp(t, c.servers[0])
	c.servers[0].Wherry("down")
	expectRefusal(t, c.servers[0], "is running: stop its servers", "restore", path, "--overwrite")
}
