package why

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/wherry-io/wherry/internal/decide/accounts"
	"github.com/wherry-io/wherry/internal/decide/constrain"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/rbac"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/world"
)

// constraintDenied is given the pod as its controller made it.
func (s *scene) constraintDenied(d *draft, pod *corev1.Pod, r constrain.Denied) {
	owner := d.cause.key
	d.code, d.advice = r.Code(), "Change what is forbidden, or grant a constraint that allows it: oc adm policy add-scc-to-user NAME -z "+r.Account+"."
	d.summary = fmt.Sprintf("No security context constraint (SCC) that ServiceAccount %s may use allows %s", r.Account, podsOfWorkload(owner))
	var removals []fix.Change
	if len(r.Tried) == 0 {
		d.cause, d.summary = s.blame(pod, world.Path{"metadata", "annotations", constrain.RequiredAnnotation}), d.summary+"."
	} else {
		nearest := r.Nearest()
		first := world.ParsePath(nearest.Faults[0].Field)
		d.cause, d.summary = s.blame(pod, first), fmt.Sprintf("%s: %s forbids its %s.", d.summary, nearest.Constraint, strings.TrimPrefix(nearest.Faults[0].Field, "spec."))
		for _, fault := range nearest.Faults {
			// The project gives IDs of its own, so these can simply be left out.
			at := s.blame(pod, world.ParsePath(fault.Field))
			if _, written := s.written(at); !written || !holdsAny(fault.Field, "runAsUser", "fsGroup", "supplementalGroups", "seLinuxOptions", "seccompProfile") {
				removals = nil
				break
			}
			removals = append(removals, fix.Remove(at.path))
		}
	}
	d.remedies = func() (remedies []remedy) {
		if len(removals) > 0 {
			remedies = append(remedies, offer("If the image can run as any user, leave that to the project.")(s.editor.Patch(owner, removals...)))
		}
		if len(r.WouldFit) > 0 {
			remedies = append(remedies, s.grantConstraint(pod.Namespace, r.Account, r.WouldFit[0]))
		}
		return remedies
	}
	if len(r.WouldFit) > 0 {
		d.evidence = append(d.evidence, fmt.Sprintf("The least that would allow it is %s: oc adm policy add-scc-to-user %[1]s -z %s -n %s", r.WouldFit[0], r.Account, pod.Namespace))
	}
	if r.Unsure && !s.deniedByConstraints(owner) {
		presumed(d).evidence = append(d.evidence, "Not every binding is seen, and one of the others may grant more.")
	}
}

// deniedByConstraints reports whether the cluster has refused a workload's pods for that.
func (s *scene) deniedByConstraints(owner view.Key) bool {
	events, _ := core.Event.List(s.world.Objects, owner.Namespace)
	i := slices.IndexFunc(s.herds(), func(h *herd) bool { return h.key == owner })
	return i >= 0 && strings.Contains(s.refusalSeen(s.herds()[i]), constrain.DeniedWords) || slices.ContainsFunc(events, func(e *corev1.Event) bool {
		return strings.Contains(e.Message, constrain.DeniedWords) && strings.HasPrefix(e.InvolvedObject.Name, owner.Name)
	})
}

func (s *scene) grantConstraint(namespace, account, name string) remedy {
	role := constrain.RolePrefix + name
	edit, err := s.editor.Create(rbac.RoleBinding.Key(namespace, role+":"+account), &rbacv1.RoleBinding{
		RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: account}},
	})
	edit.Command = s.editor.Kubectl.Command(namespace, "create", "rolebinding", edit.Key.Name, "--clusterrole", role, "--serviceaccount", namespace+":"+account)
	return offer(fmt.Sprintf("If the pods need it, let ServiceAccount %s use the constraint %s.", account, name))(edit, err).
		risky("This gives every pod of that account all that " + name + " allows.")
}

var deniedField = regexp.MustCompile(`((?:spec)?\.[\w.\[\]]+): (?:Invalid value|Forbidden): (?:"[^"]*"|\[\]int64\{[^}]*\}|[^:,]*)(?:: (?:[^,\[\]]|\[[^\]]*\])*)?`)

// asConstraintDenied words a refusal that was seen and could not be repeated, as when the project is not among the objects.
func (s *scene) asConstraintDenied(d *draft, refusal string) *draft {
	if !strings.Contains(refusal, constrain.DeniedWords) {
		return d
	}
	d.code = constrain.Denied{}.Code()
	d.summary = "No security context constraint (SCC) that their ServiceAccount may use allows " + podsOfWorkload(d.cause.key)
	d.advice = "Leave runAsUser and fsGroup to the project, or grant a constraint that allows the pod: oc adm policy add-scc-to-user anyuid -z ACCOUNT."
	match := deniedField.FindStringSubmatch(refusal)
	if match == nil {
		d.summary += "."
		return d
	}
	d.summary += ": " + strings.TrimPrefix(match[0], ".") + "."
	if i := slices.IndexFunc(s.herds(), func(h *herd) bool { return h.key == d.cause.key && h.next != nil }); i >= 0 {
		// OpenShift leaves securityContext out of a container's fields, and puts it into the pod's.
		asWritten := strings.NewReplacer("securityContext.host", "host", "].securityContext.", "].securityContext.", "].", "].securityContext.")
		path := strings.TrimPrefix(strings.TrimPrefix(match[1], "."), "spec.")
		d.cause = s.blame(s.herds()[i].next, world.ParsePath("spec."+asWritten.Replace(path)))
	}
	return d
}

// underConstraint says so when a container fails for being the project's user, which its manifest did not ask for.
func (c *suspect) underConstraint(d *draft) *draft {
	name := c.pod.Annotations[constrain.Annotation]
	if d == nil || !strings.HasPrefix(name, "restricted") {
		return d
	}
	account := cmp.Or(c.pod.Spec.ServiceAccountName, accounts.Default)
	d.evidence = append(d.evidence,
		fmt.Sprintf("The security context constraint (SCC) %s runs it as a user of the project in group 0, with no capabilities, whatever user its image names.", name),
		fmt.Sprintf("If the image needs root: oc adm policy add-scc-to-user anyuid -z %s -n %s, and then replace the pods.", account, c.pod.Namespace))
	return d
}
