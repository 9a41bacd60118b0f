package workload

import (
	"cmp"
	"encoding/json"
	"maps"
	"strconv"
	"time"

	osappsv1 "github.com/openshift/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	// configLabel names the DeploymentConfig of a ReplicationController.
	configLabel = osappsv1.DeploymentConfigAnnotation
	// These tell the pods of one DeploymentConfig, and of one of its revisions, from others.
	podConfigLabel, podRevisionLabel = "deploymentconfig", "deployment"
	// progressKey holds a Progress. OpenShift keeps that in the memory of a deployer pod.
	progressKey = "wherry.io/rollout"
)

// Revision is a ReplicationController read as one rollout of a DeploymentConfig. Its annotations are those that oc reads and writes.
type Revision struct{ *corev1.ReplicationController }

func RevisionKey(dc *osappsv1.DeploymentConfig, version int64) view.Key {
	return core.ReplicationController.Key(dc.Namespace, dc.Name+"-"+strconv.FormatInt(version, 10))
}

// RevisionOf returns a DeploymentConfig's revision, unless it is gone or another object has its name.
func RevisionOf(v view.View, dc *osappsv1.DeploymentConfig, version int64) (Revision, bool) {
	rc, presence := core.ReplicationController.Get(v, dc.Namespace, RevisionKey(dc, version).Name)
	return Revision{rc}, presence == view.Found && rc.Labels[configLabel] == dc.Name && rc.Spec.Template != nil
}

func (r Revision) Key() view.Key { return core.ReplicationController.KeyOf(r.ReplicationController) }

// Version is 0 for a ReplicationController that no DeploymentConfig made.
func (r Revision) Version() int64 {
	version, err := strconv.ParseUint(r.Annotations[osappsv1.DeploymentVersionAnnotation], 10, 62)
	if err != nil {
		return 0
	}
	return int64(version)
}

func (r Revision) Phase() osappsv1.DeploymentStatus {
	return cmp.Or(osappsv1.DeploymentStatus(r.Annotations[osappsv1.DeploymentStatusAnnotation]), osappsv1.DeploymentStatusNew)
}

func (r Revision) Complete() bool { return r.Phase() == osappsv1.DeploymentStatusComplete }

func (r Revision) Failed() bool { return r.Phase() == osappsv1.DeploymentStatusFailed }

func (r Revision) Ended() bool { return r.Complete() || r.Failed() }

func (r Revision) Cancelled() bool {
	return r.Annotations[osappsv1.DeploymentCancelledAnnotation] == "true"
}

// Cause says why a rollout has failed, if anything does.
func (r Revision) Cause() string {
	if cause := r.Progress().Failure; cause != "" || !r.Cancelled() {
		return cause
	}
	return "cancelled by the user"
}

func (r Revision) size() int32 { return replicas(r.Spec.Replicas) }

// idle reports whether it wants no pods and has none, but for those that are stopping.
func (r Revision) idle() bool {
	return r.size() == 0 && r.Status.Replicas == 0 && r.Status.ObservedGeneration >= r.Generation
}

// Config returns the DeploymentConfig as it was when the rollout was made. Without that record, it is today's
// with the revision's template.
func (r Revision) Config(today *osappsv1.DeploymentConfig) *osappsv1.DeploymentConfig {
	then := &osappsv1.DeploymentConfig{}
	if json.Unmarshal([]byte(r.Annotations[osappsv1.DeploymentEncodedConfigAnnotation]), then) != nil || then.Spec.Template == nil {
		then = today.DeepCopy()
		template := r.Spec.Template.DeepCopy()
		for _, key := range []string{podConfigLabel, podRevisionLabel} {
			if _, written := today.Spec.Template.Labels[key]; !written {
				delete(template.Labels, key)
			}
		}
		for _, key := range []string{osappsv1.DeploymentConfigAnnotation, osappsv1.DeploymentVersionAnnotation, osappsv1.DeploymentAnnotation} {
			delete(template.Annotations, key)
		}
		then.Spec.Template = template
	}
	openshift.DeploymentConfig.Default(then)
	return then
}

// Progress is how far a rollout has come.
type Progress struct {
	Stage Stage `json:"stage"`
	// Started is when the rollout began, and Since when it last moved on.
	Started time.Time `json:"started"`
	Since   time.Time `json:"since"`
	// Available is the most new pods that have been.
	Available int32 `json:"available,omitempty"`
	// Refusal is what the API server first said against this stage's pod.
	Refusal string `json:"refusal,omitempty"`
	Failure string `json:"failure,omitempty"`
}

// Progress is zero for a rollout that has not begun, or that OpenShift carries out.
func (r Revision) Progress() (progress Progress) {
	if r.Phase() == osappsv1.DeploymentStatusNew || json.Unmarshal([]byte(r.Annotations[progressKey]), &progress) != nil {
		return Progress{}
	}
	return progress
}

// in returns a copy that has come to a phase.
func (r Revision) in(phase osappsv1.DeploymentStatus, progress Progress) *corev1.ReplicationController {
	next := r.DeepCopy()
	text, _ := json.Marshal(progress) // it holds nothing that could fail
	metav1.SetMetaDataAnnotation(&next.ObjectMeta, progressKey, string(text))
	metav1.SetMetaDataAnnotation(&next.ObjectMeta, osappsv1.DeploymentStatusAnnotation, string(phase))
	return next
}

func revisionLabels(dc *osappsv1.DeploymentConfig, version int64) labels.Set {
	return labels.Set{podConfigLabel: dc.Name, podRevisionLabel: RevisionKey(dc, version).Name}
}

// PodLabels are those of the pods that today's template gives in a version.
func PodLabels(dc *osappsv1.DeploymentConfig, version int64) labels.Set {
	return labels.Merge(dc.Spec.Template.Labels, revisionLabels(dc, version))
}

// newRevision makes the ReplicationController of a DeploymentConfig's latest version, with no pods yet.
func newRevision(dc *osappsv1.DeploymentConfig) *corev1.ReplicationController {
	name, version := RevisionKey(dc, dc.Status.LatestVersion).Name, strconv.FormatInt(dc.Status.LatestVersion, 10)
	template := dc.Spec.Template.DeepCopy()
	template.Labels = PodLabels(dc, dc.Status.LatestVersion)
	template.Annotations = labels.Merge(template.Annotations, labels.Set{
		osappsv1.DeploymentConfigAnnotation: dc.Name, osappsv1.DeploymentVersionAnnotation: version, osappsv1.DeploymentAnnotation: name,
	})
	return &corev1.ReplicationController{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Namespace: dc.Namespace, Labels: labels.Merge(dc.Labels, labels.Set{configLabel: dc.Name}),
			OwnerReferences: []metav1.OwnerReference{openshift.DeploymentConfig.ControllerRef(dc)},
			Annotations: map[string]string{
				osappsv1.DeploymentConfigAnnotation: dc.Name, osappsv1.DeploymentVersionAnnotation: version,
				osappsv1.DeploymentStatusAnnotation:        string(osappsv1.DeploymentStatusNew),
				osappsv1.DesiredReplicasAnnotation:         strconv.Itoa(int(dc.Spec.Replicas)),
				osappsv1.DeploymentEncodedConfigAnnotation: encodeConfig(dc),
			},
		},
		Spec: corev1.ReplicationControllerSpec{
			Replicas: new(int32(0)), MinReadySeconds: dc.Spec.MinReadySeconds, Selector: labels.Merge(dc.Spec.Selector, revisionLabels(dc, dc.Status.LatestVersion)), Template: template,
		},
	}
}

// encodeConfig leaves out the other copies of itself that an object carries, since annotations have little room.
func encodeConfig(dc *osappsv1.DeploymentConfig) string {
	kept := osappsv1.DeploymentConfig{
		ObjectMeta: metav1.ObjectMeta{Name: dc.Name, Namespace: dc.Namespace, Labels: dc.Labels, Annotations: maps.Clone(dc.Annotations)},
		Spec:       dc.Spec,
		Status:     osappsv1.DeploymentConfigStatus{LatestVersion: dc.Status.LatestVersion, Details: dc.Status.Details},
	}
	kept.SetGroupVersionKind(openshift.DeploymentConfig.Resource().GroupVersionKind())
	delete(kept.Annotations, corev1.LastAppliedConfigAnnotation)
	text, _ := json.Marshal(&kept) // every API type marshals
	return string(text)
}
