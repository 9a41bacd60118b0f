package admit

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/accounts"
	"github.com/wherry-io/wherry/internal/decide/servingcert"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/kinds/podspec"
)

const (
	// AccessTokenSeconds is the lifetime by which the token issuer knows a token that admission asked for.
	AccessTokenSeconds = 3607

	accessVolumePrefix = "kube-api-access-"
	accessMountPath    = "/var/run/secrets/kubernetes.io/serviceaccount"
	// listedSecretsOnly, on an account, keeps its pods to the Secrets that it lists.
	listedSecretsOnly = "kubernetes.io/enforce-mountable-secrets"
)

var accountController = accounts.Planner().Name

func isMirror(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror
}

func useAccount(r *review) {
	pod, ok := created[*corev1.Pod](r)
	if !ok || isMirror(pod) || !r.runs(accountController) {
		return
	}
	spec := &pod.Spec
	spec.ServiceAccountName = cmp.Or(spec.ServiceAccountName, accounts.Default)
	spec.DeprecatedServiceAccount = spec.ServiceAccountName
	account, found := require(r, core.ServiceAccount, spec.ServiceAccountName)
	if !found {
		return
	}
	if ptr.Deref(cmp.Or(spec.AutomountServiceAccountToken, account.AutomountServiceAccountToken), true) {
		namespace, _ := core.Namespace.Get(r.view, "", r.Namespace)
		mountAccess(spec, r.Suffix, namespace != nil && openshift.IsProject(namespace))
	}
	if len(spec.ImagePullSecrets) == 0 {
		spec.ImagePullSecrets = slices.Clone(account.ImagePullSecrets)
	}
}

// mountAccess gives each container what it needs to reach the API, unless it mounts something else there.
func mountAccess(spec *corev1.PodSpec, suffix func() string, inProject bool) {
	volume := sync.OnceValue(func() string {
		for i := range spec.Volumes {
			if name := spec.Volumes[i].Name; strings.HasPrefix(name, accessVolumePrefix) {
				return name
			}
		}
		name := accessVolumePrefix + suffix()
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Projected: accessFiles(inProject)}})
		return name
	})
	for _, c := range podspec.Containers(spec) {
		if !slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == accessMountPath }) {
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: volume(), ReadOnly: true, MountPath: accessMountPath})
		}
	}
}

func accessFiles(inProject bool) *corev1.ProjectedVolumeSource {
	files := &corev1.ProjectedVolumeSource{
		DefaultMode: new(corev1.ProjectedVolumeSourceDefaultMode),
		Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: corev1.ServiceAccountTokenKey, ExpirationSeconds: new(int64(AccessTokenSeconds))}},
			{ConfigMap: &corev1.ConfigMapProjection{
				LocalObjectReference: corev1.LocalObjectReference{Name: accounts.RootCAName},
				Items:                []corev1.KeyToPath{{Key: corev1.ServiceAccountRootCAKey, Path: corev1.ServiceAccountRootCAKey}},
			}},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{{
				Path: corev1.ServiceAccountNamespaceKey, FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.namespace"},
			}}}},
		},
	}
	if inProject {
		files.Sources = append(files.Sources, corev1.VolumeProjection{ConfigMap: &corev1.ConfigMapProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: servingcert.BundleName}, Optional: new(true),
			Items: []corev1.KeyToPath{{Key: servingcert.BundleEntry, Path: servingcert.BundleEntry}},
		}})
	}
	return files
}

func checkAccount(r *review) {
	pod, ok := created[*corev1.Pod](r)
	if !ok {
		pod, _, ok = updated[*corev1.Pod](r, "ephemeralcontainers")
	}
	switch {
	case !ok:
	case isMirror(pod):
		checkMirror(r, pod)
	case !r.runs(accountController):
	case pod.Spec.ServiceAccountName == "":
		r.refuse(Disallowed{"spec.serviceAccountName", fmt.Sprintf("no service account specified for pod %s/%s", r.Namespace, pod.Name)})
	default:
		if account, found := require(r, core.ServiceAccount, pod.Spec.ServiceAccountName); found {
			if enforced, _ := strconv.ParseBool(cmp.Or(account.Annotations[listedSecretsOnly], "false")); enforced {
				checkListedSecrets(r, &pod.Spec, account)
			}
		}
	}
}

// checkMirror keeps a node, which makes mirror pods, from reading credentials by naming them in one.
func checkMirror(r *review, pod *corev1.Pod) {
	if pod.Spec.ServiceAccountName != "" {
		r.refuse(Disallowed{"spec.serviceAccountName", "a mirror pod may not reference service accounts"})
		return
	}
	for _, ref := range core.Pod.References(pod) {
		if ref.To.Kind == core.Secret.Resource().Kind {
			r.refuse(Disallowed{"spec", "a mirror pod may not reference secrets"})
			return
		}
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.Projected != nil && slices.ContainsFunc(volume.Projected.Sources, func(s corev1.VolumeProjection) bool { return s.ServiceAccountToken != nil }) {
			r.refuse(Disallowed{"spec.volumes", "a mirror pod may not use ServiceAccountToken volume projections"})
			return
		}
	}
}

func checkListedSecrets(r *review, spec *corev1.PodSpec, account *corev1.ServiceAccount) {
	check := func(path, user, secret string) {
		if !slices.ContainsFunc(account.Secrets, func(listed corev1.ObjectReference) bool { return listed.Name == secret }) {
			r.refuse(Disallowed{path, fmt.Sprintf("%s secret.secretName=%q is not allowed because service account %s does not reference that secret", user, secret, account.Name)})
		}
	}
	for _, volume := range spec.Volumes {
		if volume.Secret != nil {
			check("spec.volumes", "volume with", volume.Secret.SecretName)
		}
	}
	for slot, c := range podspec.Containers(spec) {
		for _, env := range c.Env {
			if env.ValueFrom != nil && env.ValueFrom.SecretKeyRef != nil {
				check("spec", fmt.Sprintf("%s with envVar %s referencing", describe(slot, c), env.Name), env.ValueFrom.SecretKeyRef.Name)
			}
		}
		for _, from := range c.EnvFrom {
			if from.SecretRef != nil {
				check("spec", describe(slot, c)+" with envFrom referencing", from.SecretRef.Name)
			}
		}
	}
	for i, secret := range spec.ImagePullSecrets {
		if !slices.Contains(account.ImagePullSecrets, secret) {
			r.refuse(Disallowed{"spec.imagePullSecrets", fmt.Sprintf(
				"imagePullSecrets[%d].name=%q is not allowed because service account %s does not reference that imagePullSecret", i, secret.Name, account.Name)})
		}
	}
}

// describe reads as in "init container setup".
func describe(slot podspec.Slot, c *corev1.Container) string {
	switch slot.Role {
	case podspec.Init:
		return "init container " + c.Name
	case podspec.Ephemeral:
		return "ephemeral container " + c.Name
	}
	return "container " + c.Name
}
