package why

import (
	"fmt"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide"
	"github.com/wherry-io/wherry/internal/decide/bind"
	"github.com/wherry-io/wherry/internal/decide/place"
	"github.com/wherry-io/wherry/internal/kinds/apps"
	"github.com/wherry-io/wherry/internal/kinds/batch"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/storage"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/simulate"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/world"
)

// mostNewReplicas bounds the pods that are simulated for one workload, beyond those it has.
const mostNewReplicas = 1000

// scene is a world after the planners have had their say.
type scene struct {
	world     *world.World
	now       time.Time
	namespace string
	scope     scope
	editor    fix.Editor
	cluster   *simulate.Cluster
	// view is where the simulation ended; world.Objects is what was read.
	view view.View
	// nodeless is set for files that hold no node.
	nodeless bool
	// containers are made on first use: see suspects.
	containers []*suspect
	storage    storageFacts
	// capped are the workloads that were simulated with fewer replicas than they ask for.
	capped []view.Key
	// refusals are by the controller that tried to make the pod, or by the pod if it is a manifest.
	refusals    map[view.Key]refusal
	preemptions []preemption
	// everRefused also holds the controllers whose pods were let in later.
	everRefused map[view.Key]bool
	// creations holds how the last try of each workload to make something went in the simulation.
	creations map[view.Key]error

	placed    func() *place.Index
	obstacles map[podShape][]reason.Reason
	searches  map[search][]*corev1.Pod
	// supplied are the ReplicaSets whose ready pods lack no input.
	supplied  map[types.UID]bool
	templates map[view.Key]fix.Document
	census    *census
}

// newScene simulates from start, which is the world's objects or those with a fix applied.
func newScene(w *world.World, start *view.Memory, q Question) (*scene, error) {
	s := &scene{
		world: w, now: w.Now, namespace: q.Namespace, editor: fix.Editor{View: w.Objects, Kubectl: q.Kubectl},
		obstacles: map[podShape][]reason.Reason{}, templates: map[view.Key]fix.Document{}, refusals: map[view.Key]refusal{},
		creations: map[view.Key]error{}, searches: map[search][]*corev1.Pod{},
		everRefused: map[view.Key]bool{}, supplied: map[types.UID]bool{},
	}
	if s.now.IsZero() {
		s.now = time.Unix(1<<30, 0)
	}
	start = start.Clone()
	s.prepare(start)
	s.prepareStorage(start)
	s.admitManifests(start)
	// Planners that act on every kind delete what they take for orphans, and this view is not of every kind.
	planners := slices.DeleteFunc(decide.Planners(), func(p plan.Planner) bool {
		return slices.ContainsFunc(p.Reads, func(read plan.Read) bool { return read.Resource == plan.AnyResource })
	})
	for i := range planners {
		planners[i] = sparingVolumes(planners[i])
	}
	s.cluster = simulate.New(start, s.now, append(planners, place.NewScheduler().Planner(), s.nodeAgent(), s.provisioner())...)
	if err := s.settle(); err != nil {
		return nil, fmt.Errorf("cannot work out what the controllers would do: %w", err)
	}
	s.view = s.cluster.View()
	s.placed = sync.OnceValue(func() *place.Index { return place.IndexOf(s.view) })
	return s, nil
}

func (s *scene) noteCreation(record simulate.Record) {
	if w := record.Write; w != nil && w.Verb == plan.Create && w.Subresource == "" {
		if owner, controlled := controllerOf(w.Object); controlled {
			s.creations[owner] = record.Err
		}
	}
}

func (s *scene) prepare(start *view.Memory) {
	if s.world.Files != nil {
		start.SetComplete(apps.ControllerRevision.Resource().Kind, !lacksRevisions(start))
	}
	s.capJobs(start)
	retryRollouts(start)
	s.assumeRoom(start)
	s.assumeServingCertificates(start)
	for _, k := range Kinds {
		resource := k.Resource()
		// The files are all that there is of workloads and pods: the planners make the rest.
		if s.world.Files != nil && (makesPods(k) || resource == core.Pod.Resource()) {
			start.SetComplete(resource.Kind, true)
		}
		if !k.Traits().Scalable {
			continue
		}
		objects, _ := start.List(resource.Kind, "")
		for _, obj := range objects {
			if scale := k.Scale(obj); scale.Spec.Replicas-scale.Status.Replicas > mostNewReplicas {
				obj = obj.DeepCopyObject().(view.Object)
				k.SetReplicas(obj, scale.Status.Replicas+mostNewReplicas)
				start.Put(resource.Kind, obj)
				s.capped = append(s.capped, resource.KeyOf(obj))
			}
		}
	}
}

// lacksRevisions reports whether pods were dumped without the revisions that tell which of them are up to date.
func lacksRevisions(v view.View) bool {
	revisions, _ := apps.ControllerRevision.List(v, "")
	pods, _ := core.Pod.List(v, "")
	return len(revisions) == 0 && slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Labels[appsv1.ControllerRevisionHashLabelKey] != "" })
}

func (s *scene) capJobs(start *view.Memory) {
	jobs, _ := batch.Job.List(start, "")
	for _, job := range jobs {
		if most := job.Status.Active + mostNewReplicas; ptr.Deref(job.Spec.Parallelism, 1) > most && !batch.Finished(job) {
			job = job.DeepCopy()
			job.Spec.Parallelism = &most
			start.Put(batch.Job.Resource().Kind, job)
			s.capped = append(s.capped, batch.Job.KeyOf(job))
		}
	}
}

// nodeAgent stands in for the nodes, so that rollouts run to their end: pods stop when they are
// deleted, and become ready unless they lack an input or a volume, or are seen to fail.
func (s *scene) nodeAgent() plan.Planner {
	return plan.Planner{
		Name: "node-agent",
		Reads: []plan.Read{
			core.Pod.Read(plan.Itself), core.Node.Read(nil), core.ConfigMap.Read(nil), core.Secret.Read(nil),
			core.PersistentVolumeClaim.Read(podsOfClaim), core.PersistentVolume.Read(nil), storage.CSIDriver.Read(nil), storage.VolumeAttachment.Read(podsOfAttachment),
		},
		Writes: []plan.Permit{core.Pod.Permit(plan.Delete), core.Pod.PermitOn("status", plan.Update)},
		Plan: func(v view.View, key view.Key, now time.Time) (p plan.Plan) {
			pod, presence := core.Pod.Get(v, key.Namespace, key.Name)
			switch {
			case presence != view.Found:
			case pod.DeletionTimestamp != nil:
				if grace := pod.DeletionGracePeriodSeconds; grace != nil && *grace > 0 {
					stop := core.Pod.Delete(pod)
					stop.DeleteOptions.GracePeriodSeconds = new(int64(0))
					p.Write(stop)
				}
			case s.wouldSucceed(v, pod):
				pod = pod.DeepCopy()
				pod.Status.Phase = corev1.PodSucceeded
				p.Write(core.Pod.UpdateStatus(pod))
			case s.hasPlace(pod) && !core.PodFinished(pod) && !core.PodReady(pod) && s.wouldStart(v, pod):
				pod = pod.DeepCopy()
				pod.Status.Phase = corev1.PodRunning
				// Ready for long enough to outlast any minReadySeconds.
				core.SetPodCondition(&pod.Status, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue}, now.Add(-24*time.Hour))
				p.Write(core.Pod.UpdateStatus(pod))
			}
			return p
		},
	}
}

func podsOfClaim(v view.View, change plan.Change) []view.Key { return podsUsing(v, change.Key()) }

func podsOfAttachment(v view.View, change plan.Change) []view.Key {
	attachment, _ := change.New.(*storagev1.VolumeAttachment)
	if attachment == nil {
		return nil
	}
	volume, _ := core.PersistentVolume.Get(v, "", ptr.Deref(attachment.Spec.Source.PersistentVolumeName, ""))
	if volume == nil || volume.Spec.ClaimRef == nil {
		return nil
	}
	return podsUsing(v, core.PersistentVolumeClaim.Key(volume.Spec.ClaimRef.Namespace, volume.Spec.ClaimRef.Name))
}

func podsUsing(v view.View, claim view.Key) (keys []view.Key) {
	for _, pod := range bind.Users(v, claim) {
		keys = append(keys, core.Pod.KeyOf(pod))
	}
	return keys
}

// hasPlace also holds for a manifest's pod with claims when no node is known, so that a StatefulSet goes on to the claims of its other replicas.
func (s *scene) hasPlace(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" || s.nodeless && s.asSeen(pod) == nil && len(claimUses(pod)) > 0
}

// wouldSucceed holds for a hook that only the simulation runs, and that has what it needs.
func (s *scene) wouldSucceed(v view.View, pod *corev1.Pod) bool {
	return s.simulatedHelper(pod) && !core.PodFinished(pod) && (s.nodeless || s.hasPlace(pod)) && s.wouldStart(v, pod)
}

func (s *scene) wouldStart(v view.View, pod *corev1.Pod) bool {
	lacksInput := func(v view.View) bool {
		return slices.ContainsFunc(missingInputs(v, pod), func(r reason.Reason) bool {
			_, unseen := r.(reason.Unseen)
			return !unseen
		})
	}
	if lacksInput(v) || lacksVolume(v, pod) {
		return false
	}
	seen := s.asSeen(pod)
	if seen == nil || seen.Spec.NodeName == "" || lacksInput(s.world.Objects) {
		return true
	}
	return s.symptomOf(seen) == nil
}

// asSeen returns a pod as a cluster reported it, or nil for one that is only in a manifest or the simulation.
func (s *scene) asSeen(pod *corev1.Pod) *corev1.Pod {
	seen, presence := core.Pod.Get(s.world.Objects, pod.Namespace, pod.Name)
	if presence != view.Found || seen.UID != pod.UID || s.world.Unapplied(core.Pod.KeyOf(pod)) {
		return nil
	}
	return seen
}
