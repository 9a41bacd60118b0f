package loop_test

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/cluster/clustertest"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/loop"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/wallclock"
)

type fixture struct {
	t      *testing.T
	ctx    context.Context
	client *client.Client
	// source lags behind the server, as it would over a bad network.
	source *live.Source
}

type lagging struct{ next http.RoundTripper }

func (l lagging) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := l.next.RoundTrip(request)
	if err == nil {
		response.Body = slowBody{response.Body}
	}
	return response, err
}

type slowBody struct{ io.ReadCloser }

func (b slowBody) Read(into []byte) (int, error) {
	defer time.Sleep(10 * time.Millisecond)
	return b.ReadCloser.Read(into)
}

func start(t *testing.T) fixture {
	t.Parallel()
	config := clustertest.Start(t)
	slow := rest.CopyConfig(config)
	slow.Wrap(func(next http.RoundTripper) http.RoundTripper { return lagging{next} })
	connect := func(config *rest.Config) *client.Client {
		c, err := client.New(config)
		if err != nil {
			t.Fatal(err)
		}
		return c
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	f := fixture{t, ctx, connect(config), live.New(connect(slow))}
	t.Cleanup(f.source.Close)
	t.Cleanup(cancel)
	return f
}

// run plans the key of the ConfigMap "subject", at first and whenever a ConfigMap changes.
func (f fixture) run(decide func(v view.View, now time.Time) plan.Plan) {
	subject := core.ConfigMap.Key("default", "subject")
	l := loop.New(plan.Planner{
		Name:  "test",
		Reads: []plan.Read{core.ConfigMap.Read(func(view.View, plan.Change) []view.Key { return []view.Key{subject} })},
		Plan:  func(v view.View, _ view.Key, now time.Time) plan.Plan { return decide(v, now) },
	}, f.source, f.client)
	l.Wake(subject)
	var running sync.WaitGroup
	running.Go(func() { l.Run(f.ctx) })
	f.t.Cleanup(running.Wait)
}

func (f fixture) await(done <-chan struct{}) {
	f.t.Helper()
	select {
	case <-done:
	case <-f.ctx.Done():
		f.t.Fatal("the planner never got that far")
	}
}

func configMap(meta metav1.ObjectMeta) plan.Write {
	meta.Namespace, meta.Labels = "default", map[string]string{"made": "here"}
	return core.ConfigMap.Create(&corev1.ConfigMap{ObjectMeta: meta})
}

func (f fixture) stored() int {
	made, err := f.client.List(f.ctx, core.ConfigMap.Resource(), client.Query{ListOptions: metav1.ListOptions{LabelSelector: "made"}})
	if err != nil {
		f.t.Fatal(err)
	}
	return len(made)
}

func TestAPlanNeverMissesItsOwnWrites(t *testing.T) {
	f, done := start(t), make(chan struct{})
	finish := sync.OnceFunc(func() { close(done) })
	f.run(func(v view.View, now time.Time) (p plan.Plan) {
		have := 0
		all, _ := core.ConfigMap.List(v, "default")
		for _, one := range all {
			if one.Labels["made"] != "" {
				have++
			}
		}
		if have >= 10 {
			finish()
			return p
		}
		for range 10 - have {
			p.Write(configMap(metav1.ObjectMeta{GenerateName: "c-"}))
		}
		p.AgainAt(now)
		return p
	})
	f.await(done)
	if made := f.stored(); made != 10 {
		t.Errorf("%d were made, want 10", made)
	}
}

func TestAConfirmedPlanIsMadeOnDirectReads(t *testing.T) {
	f, done := start(t), make(chan struct{})
	finish := sync.OnceFunc(func() { close(done) })
	// The owner appears just after the cached view has been looked at.
	appear := sync.OnceFunc(func() {
		if _, err := f.client.Write(f.ctx, configMap(metav1.ObjectMeta{Name: "owner"})); err != nil {
			t.Error(err)
		}
	})
	f.run(func(v view.View, _ time.Time) (p plan.Plan) {
		defer appear()
		if _, presence := core.ConfigMap.Get(v, "default", "owner"); presence == view.Absent {
			return plan.Plan{Confirm: true, Writes: []plan.Write{configMap(metav1.ObjectMeta{Name: "harm"})}}
		}
		finish()
		return p
	})
	f.await(done)
	if made := f.stored(); made != 1 {
		t.Errorf("%d objects are stored, want only the owner", made)
	}
}

func TestPanicsAndRefusalsAreRetried(t *testing.T) {
	f, done := start(t), make(chan struct{})
	var tries atomic.Int32
	f.run(func(view.View, time.Time) (p plan.Plan) {
		switch tries.Add(1) {
		case 1:
			panic("a fault in the planner")
		case 2:
			p.Write(configMap(metav1.ObjectMeta{Name: "Not A Name"}))
		case 3:
			p.Record(plan.Event{Reason: "AboutNothing"})
		case 4:
			p.Write(configMap(metav1.ObjectMeta{Name: "first"}).Followed(func(view.Object, error) plan.Plan { panic("a fault after a write") }))
		case 6: // the write woke the fifth
			close(done)
		case 5:
			panic("and another")
		}
		return p
	})
	f.await(done)
}

func TestAWakeFunctionThatPanicsIsCalledAgainAndHoldsUpNoOther(t *testing.T) {
	f, done, heard := start(t), make(chan struct{}), make(chan struct{})
	var calls atomic.Int32
	l := loop.New(plan.Planner{
		Name: "test",
		Reads: []plan.Read{core.ConfigMap.Read(func(_ view.View, change plan.Change) []view.Key {
			if change.Key().Name != "subject" {
				return nil
			} else if calls.Add(1) < 4 {
				panic("a fault in the wake function")
			}
			return []view.Key{change.Key()}
		})},
		Plan: func(view.View, view.Key, time.Time) (p plan.Plan) { close(done); return p },
	}, f.source, f.client)
	var running sync.WaitGroup
	running.Go(func() { l.Run(f.ctx) })
	t.Cleanup(running.Wait)
	defer f.source.Subscribe(core.ConfigMap.Resource(), func(plan.Change) { panic("a handler that never works") })()
	defer f.source.Subscribe(core.ConfigMap.Resource(), func(change plan.Change) {
		if change.Key().Name == "subject" {
			close(heard)
		}
	})()
	if _, err := f.client.Write(f.ctx, configMap(metav1.ObjectMeta{Name: "subject"})); err != nil {
		t.Fatal(err)
	}
	f.await(heard)
	f.await(done)
}

func TestAJumpOfTheClockHasAWaitingKeyPlannedAgain(t *testing.T) {
	f, done := start(t), make(chan struct{})
	finish := sync.OnceFunc(func() { close(done) })
	var plans atomic.Int32
	l := loop.New(plan.Planner{Name: "test", Plan: func(_ view.View, _ view.Key, now time.Time) (p plan.Plan) {
		if p.AgainAt(now.Add(time.Hour)); plans.Add(1) > 1 {
			finish()
		}
		return p
	}}, f.source, f.client)
	l.Wake(core.ConfigMap.Key("default", "subject"))
	var running sync.WaitGroup
	running.Go(func() { l.Run(f.ctx) })
	t.Cleanup(running.Wait)
	for ; plans.Load() < 2 && f.ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		wallclock.Jumped()
	}
	f.await(done)
}
