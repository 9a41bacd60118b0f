package workload

import (
	"fmt"
	"slices"

	osappsv1 "github.com/openshift/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/wherry-io/wherry/internal/decide/triggers"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

func invalidRequest(kind, name string, fault *field.Error) error {
	return apierrors.NewInvalid(osappsv1.GroupVersion.WithKind(kind).GroupKind(), name, field.ErrorList{fault})
}

// Instantiate returns a copy of a DeploymentConfig as a request for a rollout leaves it. Unless it is forced,
// latestVersion rises only if a trigger calls for that.
func Instantiate(v view.View, dc *osappsv1.DeploymentConfig, request *osappsv1.DeploymentRequest) (*osappsv1.DeploymentConfig, error) {
	if dc.Spec.Paused {
		return nil, invalidRequest("DeploymentRequest", dc.Name, field.Invalid(field.NewPath("spec", "paused"), true, "the deployment config is paused: resume it to roll it out"))
	}
	next := dc.DeepCopy()
	if request.Latest && !slices.Contains(request.ExcludeTriggers, osappsv1.DeploymentTriggerOnImageChange) {
		var silent []reason.Reason
		next, silent = triggers.Fire(v, dc, request.Force)
		if unresolved, found := reason.Find[triggers.Unresolved](silent); found {
			return nil, apierrors.NewBadRequest(fmt.Sprintf("cannot trigger a deployment for %q because it contains unresolved images: %s", dc.Name, unresolved.Message()))
		}
	}
	if blanks := triggers.Blanks(next); len(blanks) > 0 {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("cannot trigger a deployment for %q because it contains unresolved images: %s", dc.Name, blanks[0].Message()))
	}
	cause := triggers.ByHand("manual change")
	if !request.Force {
		var rolled *corev1.PodTemplateSpec
		if latest, found := RevisionOf(v, dc, dc.Status.LatestVersion); found {
			rolled = latest.Config(dc).Spec.Template
		} else if dc.Status.LatestVersion > 0 {
			return next, nil
		}
		if cause, _ = triggers.Due(next, rolled); cause == nil || slices.Contains(request.ExcludeTriggers, cause.Causes[0].Type) {
			return next, nil
		}
	}
	next.Status.LatestVersion++
	next.Status.Details = cause
	return next, nil
}

// Rollback returns what to write to a DeploymentConfig to go back to a revision. Its image triggers are manual,
// or they would undo that at once.
func Rollback(v view.View, dc *osappsv1.DeploymentConfig, request *osappsv1.DeploymentConfigRollback) (*osappsv1.DeploymentConfig, error) {
	asked, latest := &request.Spec, dc.Status.LatestVersion
	version := asked.Revision
	if version == 0 {
		version = latest - 1
	}
	refuse := func(format string, arguments ...any) (*osappsv1.DeploymentConfig, error) {
		return nil, invalidRequest("DeploymentConfigRollback", dc.Name, field.Invalid(field.NewPath("spec", "revision"), asked.Revision, fmt.Sprintf(format, arguments...)))
	}
	revision, found := RevisionOf(v, dc, version)
	switch {
	case latest == 0:
		return refuse("cannot rollback an undeployed config")
	case version == 0:
		return refuse("no previous deployment exists for %q", RevisionKey(dc, latest).Name)
	case version == latest:
		return refuse("version %d is already the latest", latest)
	case !found:
		return refuse("there is no replication controller %q to go back to; oc rollout history lists those that are kept", RevisionKey(dc, version).Name)
	}
	next, then := dc.DeepCopy(), revision.Config(dc)
	if asked.IncludeTemplate {
		next.Spec.Template = then.Spec.Template
	}
	if asked.IncludeReplicationMeta {
		next.Spec.Replicas, next.Spec.Selector = then.Spec.Replicas, then.Spec.Selector
	}
	if asked.IncludeTriggers {
		next.Spec.Triggers = then.Spec.Triggers
	}
	if asked.IncludeStrategy {
		next.Spec.Strategy = then.Spec.Strategy
	}
	for _, trigger := range openshift.ImageTriggers(next) {
		trigger.Automatic = false
	}
	for key, value := range request.UpdatedAnnotations {
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, key, value)
	}
	next.Status.LatestVersion++
	next.Status.Details = triggers.ByHand(fmt.Sprintf("rollback to revision %d", version))
	return next, nil
}
