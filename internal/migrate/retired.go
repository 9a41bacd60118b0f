package migrate

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// templates gives the path to the pod's metadata and spec, in each kind that has them.
var templates = map[string]Path{
	"/Pod": {}, "/PodTemplate": {"template"}, "/ReplicationController": {"spec", "template"},
	"apps/Deployment": {"spec", "template"}, "apps/DaemonSet": {"spec", "template"}, "apps/ReplicaSet": {"spec", "template"},
	"apps/StatefulSet": {"spec", "template"}, "batch/Job": {"spec", "template"}, "batch/CronJob": {"spec", "jobTemplate", "spec", "template"},
	"apps.openshift.io/DeploymentConfig": {"spec", "template"},
}

// retire converts what is retired within API versions that are still served.
func retire(root field) {
	gvk, spec, annotations := root.groupVersionKind(), root.in("spec"), root.in("metadata", "annotations")
	kind := gvk.Group + "/" + gvk.Kind
	if path, found := templates[kind]; found {
		podAnnotations(root, root.in(path...))
		placement(root.in(path...).in("spec"))
	}
	switch kind {
	case "/Secret", "apiextensions.k8s.io/CustomResourceDefinition":
		return
	case "/Service":
		service(annotations, spec)
	case "/PersistentVolumeClaim":
		storageClass(root)
	case "/PersistentVolume":
		volume(root)
	case "apps/StatefulSet":
		for _, claim := range spec.in("volumeClaimTemplates").items() {
			if storageClass(claim) {
				claim.note(Review, "claim templates cannot be updated: if the StatefulSet exists, delete it with --cascade=orphan before applying this")
			}
		}
	case "storage.k8s.io/StorageClass":
		if root.c.because(6, false) {
			renameKey(annotations.in("storageclass.beta.kubernetes.io/is-default-class"), "storageclass.kubernetes.io/is-default-class")
		}
		for _, term := range root.in("allowedTopologies").items() {
			nodeKeys(keysOf(term.in("matchLabelExpressions")))
		}
	case "node.k8s.io/RuntimeClass":
		placement(root.in("scheduling"))
	case "networking.k8s.io/Ingress", "extensions/Ingress":
		ingressClass(annotations.in("kubernetes.io/ingress.class"), spec.in("ingressClassName"))
	case "autoscaling/HorizontalPodAutoscaler":
		reference(spec.in("scaleTargetRef"))
		for _, metric := range spec.in("metrics").items() {
			reference(metric.in("object", "describedObject"))
			reference(metric.in("object", "target"))
		}
	case "autoscaling.k8s.io/VerticalPodAutoscaler":
		reference(spec.in("targetRef"))
	case "rbac.authorization.k8s.io/Role", "rbac.authorization.k8s.io/ClusterRole":
		staleRules(root)
	}
	for _, owner := range root.in("metadata", "ownerReferences").items() {
		reference(owner)
	}
	if root.c.because(registryMoved, false) {
		for _, entry := range root.entries() {
			if entry.name() != "metadata" && entry.name() != "status" {
				images(root.c, entry.path, entry.value())
			}
		}
	}
}

// retired removes an annotation whose meaning has been put elsewhere.
func retired(annotation field, successor string) {
	annotation.note(Rewritten, "the annotation %s is now %s", annotation.name(), successor)
	removeAnnotation(annotation)
}

func removeAnnotation(annotation field) {
	annotation.remove()
	if len(annotation.parent().object()) == 0 {
		annotation.parent().remove()
	}
}

// renameKey lets the new key win where there are both.
func renameKey(old field, name string) {
	if now := old.parent().in(name); now.given() {
		old.drop(Rewritten, name+" takes its place")
	} else if old.given() {
		old.rewriteAs(now)
	}
}

func reference(at field) {
	regroup(at)
	removal, found := Removed(at.groupVersionKind())
	if !found || !at.c.because(removal.In, true) {
		return
	}
	if next, found := removal.SuccessorIn(at.c.to); found {
		at.in("apiVersion").set(next.GroupVersion().String())
		at.in("kind").set(next.Kind)
		at.in("apiVersion").note(Rewritten, "the %s that %s names is now in %s", next.Kind, at.path, next.GroupVersion())
	}
}

func service(annotations, spec field) {
	if at := annotations.in("service.alpha.kubernetes.io/tolerate-unready-endpoints"); at.given() && at.c.because(24, true) {
		if at.text() != "true" && at.value() != true || spec.in("publishNotReadyAddresses").set(true) {
			retired(at, "spec.publishNotReadyAddresses")
		}
	}
	if at := annotations.in("service.beta.kubernetes.io/external-traffic"); at.given() && at.c.because(8, true) {
		policy, external := spec.in("externalTrafficPolicy"), slices.Contains([]string{"NodePort", "LoadBalancer"}, spec.in("type").text())
		if at.text() != "OnlyLocal" || !external || policy.given() || policy.set("Local") {
			retired(at, "spec.externalTrafficPolicy")
		}
	}
	// This one is read in preference to its successor.
	if at := annotations.in("service.kubernetes.io/topology-aware-hints"); at.given() && at.c.because(27, false) {
		at.rewriteAs(annotations.in("service.kubernetes.io/topology-mode"))
	}
}

// storageClass reports whether it changed a claim or a volume. The annotation wins over the field.
func storageClass(owner field) (changed bool) {
	annotations := owner.in("metadata", "annotations")
	if at := annotations.in("volume.alpha.kubernetes.io/storage-class"); at.given() && at.c.because(6, true) {
		retired(at, "the default class, whatever its value")
		changed = true
	}
	at := annotations.in("volume.beta.kubernetes.io/storage-class")
	if _, isText := at.value().(string); isText && at.c.because(8, false) && at.copyTo(owner.in("spec", "storageClassName")) {
		retired(at, "spec.storageClassName")
		changed = true
	}
	return changed
}

func volume(root field) {
	storageClass(root)
	if at := root.in("metadata", "annotations", "volume.beta.kubernetes.io/mount-options"); at.text() != "" && at.c.because(8, false) {
		var options list
		for option := range strings.SplitSeq(at.text(), ",") {
			options = append(options, strings.TrimSpace(option))
		}
		if root.in("spec", "mountOptions").set(options) {
			retired(at, "spec.mountOptions")
		}
	}
	// Before this release a volume's affinity could not be updated, even to the labels' new names.
	if root.c.to >= 27 {
		nodeKeys(keysOfTerms(root.in("spec", "nodeAffinity", "required", "nodeSelectorTerms").items()))
	}
}

func ingressClass(annotation, class field) {
	name := annotation.text()
	switch {
	case name == "" || !annotation.c.because(18, false):
	case name == "gce" || name == "gce-internal" || name == "gce-multi-cluster":
		// Google's controller reads only the annotation.
	case len(validation.IsDNS1123Subdomain(name)) > 0 || class.given() && class.text() != name:
		annotation.note(Review, "the annotation %s is deprecated, but stays: ingressClassName cannot be set to %s", annotation.name(), name)
	case class.given():
		retired(annotation, "spec.ingressClassName")
	case annotation.copyTo(class):
		annotation.note(Review, "the annotation %s is now spec.ingressClassName, which needs an IngressClass named %s", annotation.name(), name)
		removeAnnotation(annotation)
	}
}
