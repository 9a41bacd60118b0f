package workload

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	osappsv1 "github.com/openshift/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/authz"
	"github.com/wherry-io/wherry/internal/decide/triggers"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

var configRevisions = family[*osappsv1.DeploymentConfig, *corev1.ReplicationController]{
	owners: openshift.DeploymentConfig, members: core.ReplicationController,
	selector: func(dc *osappsv1.DeploymentConfig) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: map[string]string{configLabel: dc.Name}}
	},
	admits: func(dc *osappsv1.DeploymentConfig, rc *corev1.ReplicationController) bool {
		return rc.Spec.Template != nil && rc.Name == RevisionKey(dc, Revision{rc}.Version()).Name
	},
}

// DeploymentConfigs fires their triggers, and rolls their templates out through ReplicationControllers. It does
// itself what OpenShift gives to a deployer pod.
func DeploymentConfigs() plan.Planner {
	configs, streams := openshift.DeploymentConfig, openshift.ImageStream
	reads := []plan.Read{
		configs.Read(plan.Itself), core.ReplicationController.Read(wakeConfigOfRevision),
		core.Pod.Read(wakeConfigOfPod), streams.Read(triggers.ConfigsFollowing),
	}
	for _, resource := range authz.Reads() {
		reads = append(reads, plan.Read{Resource: resource})
	}
	return plan.Planner{
		Name: "deploymentconfig-controller", OnDemand: true, Reads: reads, Plan: planConfig,
		Writes: controlPermits(configs, configs.Permit(plan.Update), core.ReplicationController.Permit(plan.Create, plan.Update, plan.Delete),
			core.Pod.Permit(plan.Create, plan.Delete), streams.Permit(plan.Create, plan.Update)),
	}
}

// wakeConfigOfRevision goes by the name too, which may be in the way of one.
func wakeConfigOfRevision(v view.View, change plan.Change) []view.Key {
	keys := configRevisions.wakes(v, change)
	if named := configOfRevision(change.Key()); change.New == nil {
		if _, presence := v.Get(named); presence == view.Found {
			keys = append(keys, named)
		}
	}
	return keys
}

func configOfRevision(rc view.Key) view.Key {
	name, _, _ := splitOrdinal(rc.Name)
	return openshift.DeploymentConfig.Key(rc.Namespace, name)
}

// wakeConfigOfPod passes over most changes to an application's pods, which their ReplicationController counts.
func wakeConfigOfPod(_ view.View, change plan.Change) []view.Key {
	pod, isPod := change.Latest().(*corev1.Pod)
	if !isPod {
		return nil
	}
	if rc, helps := RolloutOfPod(pod); helps {
		return []view.Key{configOfRevision(rc)}
	}
	if name := pod.Annotations[osappsv1.DeploymentConfigAnnotation]; name != "" && (change.New == nil || core.PodFinished(pod)) {
		return []view.Key{openshift.DeploymentConfig.Key(pod.Namespace, name)}
	}
	return nil
}

// config is one step of a DeploymentConfig in the making.
type config struct {
	*osappsv1.DeploymentConfig
	view view.View
	now  time.Time
	p    *plan.Plan
	// revisions are oldest first.
	revisions []Revision
	// latest is that of status.latestVersion, and active the newest that is complete. Either may be nil.
	latest, active *Revision
	// held is set when a rollout is due and the DeploymentConfig is paused.
	held bool
	// refusal says why the latest revision could not be made.
	refusal string
}

func planConfig(v view.View, key view.Key, now time.Time) (p plan.Plan) {
	dc, presence := openshift.DeploymentConfig.Get(v, key.Namespace, key.Name)
	if presence != view.Found || dc.Spec.Template == nil {
		return p
	}
	controllers, settled := configRevisions.claim(v, dc, &p)
	if !settled {
		return p
	}
	c := newConfig(v, dc, controllers, now, &p)
	if dc.DeletionTimestamp == nil {
		if c.catchUp() || c.trigger() {
			// Until the status has the new rollout, `oc rollout status` must not take the last one's for it.
			return p
		}
		c.step()
	}
	c.writeStatus(&p, c.status())
	return p
}

func newConfig(v view.View, dc *osappsv1.DeploymentConfig, controllers []*corev1.ReplicationController, now time.Time, p *plan.Plan) *config {
	c := &config{DeploymentConfig: dc, view: v, now: now, p: p}
	for _, rc := range controllers {
		c.revisions = append(c.revisions, Revision{rc})
	}
	slices.SortFunc(c.revisions, func(a, b Revision) int { return cmp.Compare(a.Version(), b.Version()) })
	for i, r := range c.revisions {
		if r.Version() == dc.Status.LatestVersion {
			c.latest = &c.revisions[i]
		}
		if r.Complete() {
			c.active = &c.revisions[i]
		}
	}
	return c
}

// catchUp counts on from the revisions that an earlier DeploymentConfig of this name has left.
func (c *config) catchUp() (wrote bool) {
	if len(c.revisions) == 0 || c.revisions[len(c.revisions)-1].Version() <= c.Status.LatestVersion {
		return false
	}
	next := *c.DeploymentConfig
	next.Status.LatestVersion = c.revisions[len(c.revisions)-1].Version()
	c.p.Write(openshift.DeploymentConfig.UpdateStatus(&next))
	return true
}

// trigger writes the images of triggers to the template, and asks for a rollout if one is due.
func (c *config) trigger() (wrote bool) {
	next, silent := triggers.Fire(c.view, c.DeploymentConfig, false)
	c.p.Because(silent...)
	var cause *osappsv1.DeploymentDetails
	switch {
	case c.latest != nil:
		cause, silent = triggers.Due(next, c.latest.Config(c.DeploymentConfig).Spec.Template)
	case c.Status.LatestVersion == 0:
		cause, silent = triggers.Due(next, nil)
	default:
		// A rollout has been asked for, and takes the template as it is.
		silent = triggers.Blanks(next)
		c.held = c.Spec.Paused
	}
	c.p.Because(silent...)
	if c.held = c.held || cause != nil && c.Spec.Paused; c.held {
		c.p.Because(RolloutPaused{Want: c.Spec.Replicas})
	} else if cause != nil {
		next.Status.LatestVersion++
		next.Status.Details = cause
	}
	if wrote = kind.SpecChanged(next, c.DeploymentConfig) || next.Status.LatestVersion != c.Status.LatestVersion; wrote {
		c.p.Write(openshift.DeploymentConfig.Update(next))
	}
	return wrote
}

func (c *config) step() {
	c.stopStrayHooks()
	for _, r := range c.revisions {
		if !r.Ended() && r.Version() < c.Status.LatestVersion {
			c.supersede(r)
			return
		}
	}
	switch {
	case c.latest != nil && !c.latest.Ended():
		c.rollOut(*c.latest)
	case c.latest == nil && c.Status.LatestVersion > 0 && !c.Spec.Paused && len(triggers.Blanks(c.DeploymentConfig)) == 0:
		c.createRevision()
	default:
		c.rest()
		c.trimHistory()
	}
}

func (c *config) supersede(r Revision) {
	progress := r.Progress()
	progress.Failure = "newer deployment was found running"
	next := r.in(osappsv1.DeploymentStatusFailed, progress)
	next.Annotations[osappsv1.DeploymentCancelledAnnotation] = "true"
	next.Annotations[osappsv1.DeploymentStatusReasonAnnotation] = progress.Failure
	c.p.Write(announced(core.ReplicationController.Update(next), openshift.DeploymentConfig.Normal(c.DeploymentConfig, "DeploymentCancelled",
		fmt.Sprintf("Cancelled deployment %q superseded by version %d", r.Name, c.Status.LatestVersion))))
}

func (c *config) createRevision() {
	rc := newRevision(c.DeploymentConfig)
	if _, presence := core.ReplicationController.Get(c.view, rc.Namespace, rc.Name); presence == view.Found {
		taken := NameTaken{By: core.ReplicationController.KeyOf(rc)}
		c.refusal = taken.Message()
		c.p.Because(taken)
		c.rest()
		return
	}
	if known := configProgress(c.Status); known.Reason == string(osappsv1.ReplicationControllerCreateErrorReason) {
		c.refusal = known.Message
		c.p.Because(RevisionRefused{Refusal: c.refusal})
		// A refusal ends the plan, and may last.
		c.rest()
	}
	c.p.Write(core.ReplicationController.Create(rc).Followed(func(_ view.Object, err error) (then plan.Plan) {
		switch {
		case err == nil:
			then.Record(openshift.DeploymentConfig.Normal(c.DeploymentConfig, "DeploymentCreated",
				fmt.Sprintf("Created new replication controller %q for version %d", rc.Name, c.Status.LatestVersion)))
		case worthTelling(err) && !apierrors.IsAlreadyExists(err):
			return c.refused(fmt.Sprintf("Couldn't deploy version %d: %v", c.Status.LatestVersion, err))
		}
		return then
	}))
}

// rest gives all pods to the last rollout that was complete. After one that has failed, that undoes it.
func (c *config) rest() {
	if c.latest != nil && c.latest.Failed() {
		c.p.Because(RolloutFailed{Revision: c.latest.Key(), Cause: c.latest.Cause(), Cancelled: c.latest.Cancelled()})
	}
	var others []Revision
	for _, r := range c.revisions {
		if r != ptr.Deref(c.active, Revision{}) {
			others = append(others, r)
			c.resize(r, 0)
		}
	}
	if c.active == nil {
		return
	}
	want := c.Spec.Replicas
	if c.Spec.Test {
		want = 0
	}
	if c.active.size() == 0 && want > 0 && c.Spec.Strategy.Type == osappsv1.DeploymentStrategyTypeRecreate && !c.stopped(others) {
		return
	}
	c.resize(*c.active, want)
	c.awaitPods(*c.active, want)
}

func (c *config) awaitPods(r Revision, want int32) {
	if r.Status.AvailableReplicas < want {
		c.p.Because(ReplicasUnavailable{Set: r.Key(), Want: want, Available: r.Status.AvailableReplicas})
	}
}

// stopped reports whether no pod of these revisions runs any more, and otherwise says which do.
func (c *config) stopped(revisions []Revision) bool {
	if len(revisions) == 0 {
		return true
	}
	pods, complete := core.Pod.List(c.view, c.Namespace)
	if !complete {
		c.p.Because(reason.Unseen{Key: core.Pod.Key(c.Namespace, "")})
		return false
	}
	stopped := true
	for _, r := range revisions {
		var left int32
		for _, pod := range pods {
			if metav1.IsControlledBy(pod, r) && !core.PodFinished(pod) {
				left++
			}
		}
		if left > 0 {
			c.p.Because(OldPodsRemain{Set: r.Key(), Pods: left})
		}
		stopped = stopped && left == 0 && r.idle()
	}
	// The view of pods may be older than that of their ReplicationControllers.
	c.p.Confirm = c.p.Confirm || stopped
	return stopped
}

func (c *config) resize(r Revision, size int32) {
	if r.size() == size && r.Spec.MinReadySeconds == c.Spec.MinReadySeconds || size == 0 && r.size() == 0 {
		return
	}
	next := *r.ReplicationController
	next.Spec.Replicas, next.Spec.MinReadySeconds = &size, c.Spec.MinReadySeconds
	w := core.ReplicationController.Update(&next)
	if size != r.size() {
		w = announced(w, openshift.DeploymentConfig.Normal(c.DeploymentConfig, "ReplicationControllerScaled",
			fmt.Sprintf("Scaled replication controller %q from %d to %d", r.Name, r.size(), size)))
	}
	c.p.Write(w)
}

// trimHistory deletes the oldest revisions beyond the limit, and with them the pods of their hooks.
func (c *config) trimHistory() {
	old := slices.DeleteFunc(slices.Clone(c.revisions), func(r Revision) bool {
		return r == ptr.Deref(c.latest, Revision{}) || r == ptr.Deref(c.active, Revision{}) || r.DeletionTimestamp != nil
	})
	for _, r := range old[:max(0, len(old)-int(max(0, ptr.Deref(c.Spec.RevisionHistoryLimit, 0))))] {
		if r.idle() && !c.hasPods(r) {
			w := core.ReplicationController.Delete(r.ReplicationController)
			w.DeleteOptions.PropagationPolicy = new(metav1.DeletePropagationBackground)
			c.p.Write(w)
		}
	}
}

// hasPods counts those that are stopping, which a later Recreate rollout must still be able to wait for.
func (c *config) hasPods(r Revision) bool {
	pods, _ := core.Pod.OwnedBy(c.view, r)
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return metav1.IsControlledBy(pod, r) && !core.PodFinished(pod) })
}
