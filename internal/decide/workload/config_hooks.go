package workload

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	osappsv1 "github.com/openshift/api/apps/v1"
	imagev1 "github.com/openshift/api/image/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/wherry-io/wherry/internal/decide/authz"
	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/kinds/rbac"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	// deployerAccount runs a Custom strategy, and its rights say in which other namespaces a hook may tag.
	deployerAccount = "deployer"
	podTypeLabel    = "openshift.io/deployer-pod.type"
)

// PodName is that of the stage's pod, if it has one.
func (s Stage) PodName(revision string) string {
	if s.isHook() {
		return revision + "-hook-" + string(s)
	}
	return revision + "-" + string(s)
}

// PodOf returns the pod of one stage of a rollout. It is Found with no pod when another's has the name.
func (r Revision) PodOf(v view.View, stage Stage) (*corev1.Pod, view.Presence) {
	pod, presence := core.Pod.Get(v, r.Namespace, stage.PodName(r.Name))
	if presence != view.Found {
		return nil, presence
	}
	namesake := func(ref metav1.OwnerReference) bool { return ref.Name == r.Name && ref.UID != r.UID }
	if rc, _ := RolloutOfPod(pod); rc != r.Key() || slices.ContainsFunc(pod.OwnerReferences, namesake) {
		return nil, presence
	}
	return pod, presence
}

// strayHooks returns the pods that still run for rollouts that have failed.
func (c *config) strayHooks() (pods []*corev1.Pod) {
	for _, r := range c.revisions {
		for _, stage := range []Stage{PreHook, MidHook, PostHook, Deploy} {
			if pod, _ := r.PodOf(c.view, stage); r.Failed() && pod != nil && !core.PodFinished(pod) {
				pods = append(pods, pod)
			}
		}
	}
	return pods
}

func (c *config) stopStrayHooks() {
	for _, pod := range c.strayHooks() {
		if pod.DeletionTimestamp == nil {
			c.p.Write(core.Pod.Delete(pod))
		}
	}
}

// runHook also runs a Custom strategy, which is a hook that does everything.
func (a *attempt) runHook() {
	hook, isHook := a.progress.Stage.Hook(a.strategy)
	switch {
	case !isHook:
		a.runPod(a.deployerPod(), osappsv1.LifecycleHookFailurePolicyAbort)
	case hook.ExecNewPod == nil:
		a.tagImages(hook)
	case openshift.ContainerNamed(a.made.Spec.Template, hook.ExecNewPod.ContainerName) == nil:
		a.hookFailed(a.p, hook.FailurePolicy, "the template has no container named "+hook.ExecNewPod.ContainerName)
	default:
		a.runPod(a.hookPod(hook), hook.FailurePolicy)
	}
}

// hookFailed takes Retry for Abort: it is called for what trying again would not change.
func (a *attempt) hookFailed(p *plan.Plan, policy osappsv1.LifecycleHookFailurePolicy, cause string) {
	if cause = fmt.Sprintf("%s failed: %s", a.progress.Stage.Title(), cause); policy == osappsv1.LifecycleHookFailurePolicyIgnore {
		p.Write(announced(a.next(), openshift.DeploymentConfig.Warning(a.DeploymentConfig, "HookFailed", fmt.Sprintf("Rollout for %q goes on, although %s", a.revision.Name, cause))))
	} else {
		p.Write(a.fail(cause))
	}
}

// Title names the stage of a hook or a deployer in a sentence.
func (s Stage) Title() string {
	if s == Deploy {
		return "the deployer"
	}
	return "the " + string(s) + " hook"
}

func (a *attempt) runPod(wanted *corev1.Pod, policy osappsv1.LifecycleHookFailurePolicy) {
	key := core.Pod.KeyOf(wanted)
	switch pod, presence := a.revision.PodOf(a.view, a.progress.Stage); {
	case presence == view.Unknown:
		a.p.Because(reason.Unseen{Key: key})
	case presence == view.Absent:
		a.request(core.Pod.Create(wanted), policy)
	case pod == nil && a.timedOut():
		a.hookFailed(a.p, policy, "another pod has the name "+key.Name)
	case pod == nil:
		a.p.Because(NameTaken{By: key})
	case pod.Status.Phase == corev1.PodSucceeded:
		a.p.Write(a.next())
	case pod.Status.Phase != corev1.PodFailed || pod.DeletionTimestamp != nil:
		a.p.Because(HookRunning{Stage: a.progress.Stage, Pod: key})
	case policy != osappsv1.LifecycleHookFailurePolicyRetry:
		a.hookFailed(a.p, policy, "pod "+pod.Name+" "+HowItEnded(pod))
	case a.now.Before(replaceAt(pod)):
		// Its node restarts a command that fails, so this pod was evicted or turned away.
		a.p.Because(HookRunning{Stage: a.progress.Stage, Pod: key})
		a.p.AgainAt(replaceAt(pod))
	default:
		a.p.Write(core.Pod.Delete(pod))
	}
}

// HowItEnded finishes a sentence about a pod that has failed.
func HowItEnded(pod *corev1.Pod) string {
	for _, status := range pod.Status.ContainerStatuses {
		if ended := status.State.Terminated; ended != nil && ended.ExitCode != 0 && pod.Status.Reason == "" {
			return fmt.Sprintf("exited with code %d", ended.ExitCode)
		}
	}
	return "ended as " + cmp.Or(pod.Status.Reason, string(pod.Status.Phase))
}

// request makes a hook's write. What refuses it, such as a missing account or a full quota, is given timeoutSeconds to pass.
func (a *attempt) request(w plan.Write, policy osappsv1.LifecycleHookFailurePolicy) {
	if refusal := a.progress.Refusal; refusal != "" {
		if policy != osappsv1.LifecycleHookFailurePolicyRetry && a.timedOut() {
			a.hookFailed(a.p, policy, refusal)
			return
		}
		a.p.Because(HookRefused{Stage: a.progress.Stage, Revision: a.revision.Key(), Refusal: refusal})
	}
	a.p.Write(w.Followed(func(_ view.Object, err error) (then plan.Plan) {
		progress := a.progress
		switch {
		case err == nil:
			progress.Refusal = ""
			// No watch tells of a stream that only a hook names.
			then.AgainAt(a.now)
		case apierrors.IsInvalid(err):
			a.hookFailed(&then, policy, brief(err.Error()))
			return then
		case progress.Refusal == "" && worthTelling(err) && !apierrors.IsAlreadyExists(err) && !apierrors.IsConflict(err):
			progress.Refusal = brief(err.Error())
			then.Record(openshift.DeploymentConfig.Warning(a.DeploymentConfig, failedCreate, fmt.Sprintf("Error starting %s: %v", progress.Stage.Title(), err)))
		}
		if progress != a.progress {
			then.Write(a.save(progress))
		}
		return then
	}))
}

// stagePod has the pod of this stage run one container, in a spec that is otherwise ready.
func (a *attempt) stagePod(spec corev1.PodSpec, container corev1.Container, podType string) *corev1.Pod {
	container.Env = overlay(container.Env, []corev1.EnvVar{
		{Name: "OPENSHIFT_DEPLOYMENT_NAME", Value: a.revision.Name}, {Name: "OPENSHIFT_DEPLOYMENT_NAMESPACE", Value: a.Namespace},
	})
	if resources := a.strategy.Resources; len(resources.Limits)+len(resources.Requests) > 0 {
		container.Resources = resources
	}
	spec.Containers = []corev1.Container{container}
	return &corev1.Pod{Spec: spec, ObjectMeta: metav1.ObjectMeta{
		Name: a.progress.Stage.PodName(a.revision.Name), Namespace: a.Namespace,
		Labels:      labels.Merge(a.strategy.Labels, labels.Set{osappsv1.DeployerPodForDeploymentLabel: a.revision.Name, podTypeLabel: podType}),
		Annotations: labels.Merge(a.strategy.Annotations, labels.Set{osappsv1.DeploymentAnnotation: a.revision.Name}),
		// It is no replica, so the ReplicationController owns it without controlling it.
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: a.revision.Key().Kind.Kind, Name: a.revision.Name, UID: a.revision.UID}},
	}}
}

// overlay returns variables with others in the place of their namesakes, or after them.
func overlay(variables, others []corev1.EnvVar) []corev1.EnvVar {
	variables = slices.Clone(variables)
	for _, other := range others {
		if i := slices.IndexFunc(variables, func(v corev1.EnvVar) bool { return v.Name == other.Name }); i >= 0 {
			variables[i] = other
		} else {
			variables = append(variables, other)
		}
	}
	return variables
}

// likeTemplate has a pod run where the template's would and as whom, but with no regard to other pods.
func likeTemplate(spec *corev1.PodSpec) corev1.PodSpec {
	like := corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever, ServiceAccountName: spec.ServiceAccountName, AutomountServiceAccountToken: spec.AutomountServiceAccountToken,
		SecurityContext: spec.SecurityContext, HostUsers: spec.HostUsers, ImagePullSecrets: spec.ImagePullSecrets, RuntimeClassName: spec.RuntimeClassName,
		NodeSelector: spec.NodeSelector, Tolerations: spec.Tolerations, SchedulerName: spec.SchedulerName, PriorityClassName: spec.PriorityClassName,
		DNSPolicy: spec.DNSPolicy, DNSConfig: spec.DNSConfig, HostAliases: spec.HostAliases, EnableServiceLinks: spec.EnableServiceLinks,
		TerminationGracePeriodSeconds: spec.TerminationGracePeriodSeconds, ResourceClaims: spec.ResourceClaims,
	}
	if spec.Affinity != nil && spec.Affinity.NodeAffinity != nil {
		like.Affinity = &corev1.Affinity{NodeAffinity: spec.Affinity.NodeAffinity}
	}
	return like
}

func (a *attempt) hookPod(hook openshift.Hook) *corev1.Pod {
	exec, template := hook.ExecNewPod, a.made.Spec.Template.DeepCopy()
	base, spec := openshift.ContainerNamed(template, exec.ContainerName), likeTemplate(&template.Spec)
	if hook.FailurePolicy == osappsv1.LifecycleHookFailurePolicyRetry {
		spec.RestartPolicy = corev1.RestartPolicyOnFailure
	}
	spec.Volumes = slices.DeleteFunc(template.Spec.Volumes, func(v corev1.Volume) bool { return !slices.Contains(exec.Volumes, v.Name) })
	for _, variable := range base.Env {
		if from := variable.ValueFrom; from != nil && from.ResourceFieldRef != nil {
			from.ResourceFieldRef.ContainerName = ""
		}
	}
	return a.stagePod(spec, corev1.Container{
		Name: "lifecycle", Image: base.Image, ImagePullPolicy: base.ImagePullPolicy, Command: exec.Command, WorkingDir: base.WorkingDir,
		Env: overlay(base.Env, exec.Env), EnvFrom: base.EnvFrom, Resources: base.Resources, SecurityContext: base.SecurityContext,
		VolumeMounts: slices.DeleteFunc(base.VolumeMounts, func(m corev1.VolumeMount) bool { return !slices.Contains(exec.Volumes, m.Name) }),
	}, "hook-"+hook.When)
}

func (a *attempt) deployerPod() *corev1.Pod {
	custom, template := a.strategy.CustomParams, &a.made.Spec.Template.Spec
	return a.stagePod(corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever, ServiceAccountName: deployerAccount,
		NodeSelector: template.NodeSelector, Tolerations: template.Tolerations, ImagePullSecrets: template.ImagePullSecrets,
	}, corev1.Container{Name: "deployment", Image: custom.Image, Command: custom.Command, Env: custom.Environment}, "deploy")
}

// tagImages writes one stream in each plan, until all have the hook's tags.
func (a *attempt) tagImages(hook openshift.Hook) {
	var targets []view.Key
	for _, tag := range hook.TagImages {
		to := openshift.ReferredTag(a.Namespace, tag.To)
		if openshift.ContainerNamed(a.made.Spec.Template, tag.ContainerName) == nil {
			a.hookFailed(a.p, hook.FailurePolicy, "the template has no container named "+tag.ContainerName)
			return
		}
		if _, complete := rbac.RoleBinding.List(a.view, to.Namespace); !complete && to.Namespace != a.Namespace {
			a.p.Because(reason.Unseen{Key: rbac.RoleBinding.Key(to.Namespace, "")})
			return
		}
		if !a.mayTag(to) {
			a.hookFailed(a.p, hook.FailurePolicy, fmt.Sprintf("the service account %s of namespace %s may not update imagestreamtags in namespace %s", deployerAccount, a.Namespace, to.Namespace))
			return
		}
		targets = append(targets, openshift.ImageStream.Key(to.Namespace, to.Stream))
	}
	for _, key := range targets {
		switch seen, presence := openshift.ImageStream.Get(a.view, key.Namespace, key.Name); presence {
		case view.Unknown:
			a.p.Because(reason.Unseen{Key: key})
			return
		case view.Absent:
			a.request(openshift.ImageStream.Create(a.tagged(&imagev1.ImageStream{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}, hook)), hook.FailurePolicy)
			return
		case view.Found:
			if next := a.tagged(seen, hook); kind.SpecChanged(next, seen) {
				a.request(openshift.ImageStream.Update(next), hook.FailurePolicy)
				return
			}
		}
	}
	a.p.Write(a.next())
}

// tagged returns a copy of a stream with those of the hook's tags that are in it.
func (a *attempt) tagged(stream *imagev1.ImageStream, hook openshift.Hook) *imagev1.ImageStream {
	stream = stream.DeepCopy()
	for _, tag := range hook.TagImages {
		to := openshift.ReferredTag(a.Namespace, tag.To)
		if !to.In(stream) {
			continue
		}
		if openshift.SpecTag(stream, to.Tag) == nil {
			stream.Spec.Tags = append(stream.Spec.Tags, imagev1.TagReference{Name: to.Tag})
		}
		// It is the image that runs, so there is nothing to import.
		target, image := openshift.SpecTag(stream, to.Tag), openshift.ContainerNamed(a.made.Spec.Template, tag.ContainerName).Image
		target.From = &corev1.ObjectReference{Kind: openshift.FromDockerImage, Name: image}
		target.Reference, target.ImportPolicy.Scheduled = true, false
		// A pushed image must be held by the tag. One of another namespace is not the controller's to hand on.
		namespace, source, pushed := streams.StreamOfImage(image)
		if _, digest, pinned := strings.Cut(image, "@"); pushed && pinned && namespace == a.Namespace && namespace == stream.Namespace {
			target.From, target.Reference = &corev1.ObjectReference{Kind: openshift.FromStreamImage, Name: source + "@" + digest}, false
		}
	}
	return stream
}

// mayTag keeps those who may write a DeploymentConfig from using the controller's rights beyond its namespace.
func (a *attempt) mayTag(to openshift.TagAddress) bool {
	if to.Namespace == a.Namespace {
		return true
	}
	_, allowed, _ := authz.Authorize(a.view, authorizer.AttributesRecord{
		User:            &user.DefaultInfo{Name: serviceaccount.MakeUsername(a.Namespace, deployerAccount), Groups: append(serviceaccount.MakeGroupNames(a.Namespace), user.AllAuthenticated)},
		ResourceRequest: true, Verb: "update", APIGroup: imagev1.GroupName, Resource: "imagestreamtags", Namespace: to.Namespace, Name: to.Name(),
	})
	return allowed
}
