package controllers

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/apps"
	"github.com/wherry-io/wherry/internal/kinds/batch"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/loop"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/source/remote"
	"github.com/wherry-io/wherry/internal/survive"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why"
	"github.com/wherry-io/wherry/internal/why/report"
)

// This file puts what `why` finds on stuck workloads as events, so that `kubectl describe` shows it.

const (
	// firstLook is long enough for most pods to start. Each later look at a namespace that stays stuck comes four times later.
	firstLook = 3 * time.Second
	// retell comes before an event expires.
	retell = 45 * time.Minute
	// restFactor keeps the diagnoses to a twentieth of one processor.
	restFactor = 20
	// mostPods bounds the memory that a diagnosis takes from the cluster.
	mostPods = 1000
)

// watchedForCauses are the kinds whose objects can be stuck.
var watchedForCauses = []kind.Kind{core.Pod, apps.Deployment, apps.ReplicaSet, core.ReplicationController, apps.StatefulSet, apps.DaemonSet, batch.Job, openshift.DeploymentConfig}

// rootCauseRole declares what the diagnoses read. They read no logs, since more people may read events than logs.
func rootCauseRole() plan.Planner {
	role := plan.Planner{Name: "root-cause-controller"}
	for _, k := range why.Kinds {
		role.Reads = append(role.Reads, plan.Read{Resource: k.Resource()})
	}
	return role
}

type rootCauses struct {
	api    *rest.Config
	source *live.Source
	events *loop.Recorder
	wake   chan struct{}

	mu         sync.Mutex
	namespaces map[string]*stuckNamespace
}

type stuckNamespace struct {
	stuck map[view.Key]bool
	due   time.Time
	delay time.Duration
	// told is when each object last got each message. Only the goroutine that diagnoses uses it.
	told map[toldCause]time.Time
}

type toldCause struct {
	about   types.UID
	message string
}

func tellRootCauses(ctx context.Context, source *live.Source, api *rest.Config, c *client.Client) {
	r := &rootCauses{api: api, source: source, wake: make(chan struct{}, 1), namespaces: map[string]*stuckNamespace{}}
	r.events = loop.NewRecorder(c, "wherry-why", "")
	defer r.events.Close()
	for _, k := range watchedForCauses {
		defer source.Subscribe(k.Resource(), r.note)()
	}
	for rested := time.Now(); ; {
		var due <-chan time.Time
		name, at, found := r.next()
		if found {
			due = time.After(max(time.Until(at), time.Until(rested)))
		}
		select {
		case <-ctx.Done():
			return
		case <-r.wake:
		case <-due:
			began := time.Now()
			if err := survive.Call(func() error { return r.diagnose(ctx, name) }); err != nil && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "No root causes could be put into events", "namespace", name)
			}
			rested = time.Now().Add(restFactor * time.Since(began))
		}
	}
}

// note keeps the stuck objects of each namespace. A cluster with none costs no more than this.
func (r *rootCauses) note(change plan.Change) {
	key, stuck := change.Key(), change.New != nil && why.Stuck(change.New)
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.namespaces[key.Namespace]
	if !stuck {
		if n != nil {
			if delete(n.stuck, key); len(n.stuck) == 0 {
				delete(r.namespaces, key.Namespace)
			}
		}
		return
	}
	if n == nil {
		n = &stuckNamespace{stuck: map[view.Key]bool{}, told: map[toldCause]time.Time{}}
		r.namespaces[key.Namespace] = n
	}
	delay := time.Minute
	if !n.stuck[key] || change.Old == nil || change.Old.GetGeneration() != change.New.GetGeneration() {
		n.stuck[key], delay = true, firstLook
	}
	if due := time.Now().Add(delay); n.due.IsZero() || due.Before(n.due) {
		n.due, n.delay = due, delay
		select {
		case r.wake <- struct{}{}:
		default:
		}
	}
}

func (r *rootCauses) next() (name string, at time.Time, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for namespace, n := range r.namespaces {
		if !found || n.due.Before(at) {
			name, at, found = namespace, n.due, true
		}
	}
	return name, at, found
}

func (r *rootCauses) diagnose(ctx context.Context, namespace string) error {
	r.mu.Lock()
	n := r.namespaces[namespace]
	due := n != nil && !n.due.After(time.Now())
	if due {
		n.delay = min(4*n.delay, retell)
		n.due = time.Now().Add(n.delay)
	}
	r.mu.Unlock()
	if pods, _ := r.source.List(core.Pod.Resource().Kind, ""); !due || len(pods) > mostPods {
		return nil
	}
	seen, err := remote.Read(ctx, r.api, namespace, why.Kinds)
	if err != nil {
		return err
	}
	if current, _ := core.Namespace.Get(seen.Objects, "", namespace); current == nil || current.Status.Phase == corev1.NamespaceTerminating {
		return nil
	}
	seen.DropOutput()
	answer, err := why.Ask(seen, why.Question{Namespace: namespace, Untried: true})
	told := map[toldCause]time.Time{}
	for _, f := range answer.Findings {
		// What `describe` shows anyway is left out.
		if f.Severity != report.Error || f.Code == "PodFailing" {
			continue
		}
		for _, affected := range f.Affects {
			i := slices.IndexFunc(watchedForCauses, func(k kind.Kind) bool { return k.Resource().Kind.Kind == affected.Kind })
			if i < 0 || affected.Namespace != namespace {
				continue
			}
			resource := watchedForCauses[i].Resource()
			if obj, presence := r.source.Get(resource.Key(namespace, affected.Name)); presence == view.Found && why.Stuck(obj) {
				cause := toldCause{obj.GetUID(), f.Line() + " For a fix: wherry why -n " + namespace + " " + strings.ToLower(affected.Kind) + "/" + affected.Name}
				if told[cause] = n.told[cause]; time.Since(told[cause]) >= retell {
					told[cause] = time.Now()
					r.events.Record(plan.Event{Resource: resource, About: obj, Warning: true, Reason: why.RootCauseEvent, Message: cause.message})
				}
			}
		}
	}
	n.told = told
	return err
}
