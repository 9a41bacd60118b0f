// Package constrain decides on OpenShift's security context constraints: which of them a pod may use, which one
// it gets, and what that fills in.
package constrain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	securityv1 "github.com/openshift/api/security/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/accounts"
	"github.com/wherry-io/wherry/internal/decide/authz"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/kinds/rbac"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	// Annotation names the constraint that let a pod in.
	Annotation = securityv1.ValidatedSCCAnnotation
	// RequiredAnnotation has a pod take one constraint or none.
	RequiredAnnotation = securityv1.RequiredSCCAnnotation
	// RolePrefix and a constraint's name make the ClusterRole that grants it.
	RolePrefix = "system:openshift:scc:"
	// Verb is what is granted.
	Verb = "use"
)

// switchRole exists in a cluster that has constraints.
var switchRole = rbac.ClusterRole.Key("", RolePrefix+Restricted)

// Binds reports whether a namespace's pods are constrained.
func Binds(v view.View, namespace *corev1.Namespace) bool {
	_, ranged := namespace.Annotations[UsersAnnotation]
	if level := namespace.Labels["openshift.io/run-level"]; !ranged && !openshift.IsProject(namespace) || level == "0" || level == "1" {
		return false
	}
	_, presence := v.Get(switchRole)
	return presence == view.Found || presence == view.Unknown && ranged
}

// Ready reports whether a namespace has what its pods will be judged by.
func Ready(v view.View, namespace *corev1.Namespace) bool {
	return !Binds(v, namespace) || !awaitsRange(namespace)
}

// Known returns the cluster's constraints, the most restrictive first.
func Known(v view.View) []*Constraint {
	all, complete := openshift.Constraints.List(v, "")
	if !complete || len(all) == 0 {
		for _, standard := range Standard() {
			if !slices.ContainsFunc(all, func(c *Constraint) bool { return c.Name == standard.Name }) {
				all = append(all, standard)
			}
		}
	}
	slices.SortFunc(all, func(a, b *Constraint) int {
		return cmp.Or(cmp.Compare(laxity(a), laxity(b)), strings.Compare(a.Name, b.Name))
	})
	return all
}

// Request is a pod that is to be let into a namespace that Binds.
type Request struct {
	Namespace *corev1.Namespace
	Pod       *corev1.Pod
	// Creator may be nil.
	Creator user.Info
	// Running is the pod before it got ephemeral containers, for such an update.
	Running *corev1.Pod
}

func (r Request) account() string { return cmp.Or(r.Pod.Spec.ServiceAccountName, accounts.Default) }

// Apply fills the pod in from the first constraint that it may use and fits, or says why there is none.
func Apply(v view.View, r Request) reason.Reason {
	filled, refusal := choose(v, r, true)
	if refusal == nil {
		*r.Pod = *filled
	}
	return refusal
}

// Check judges a pod that nothing will change any more.
func Check(v view.View, r Request) reason.Reason {
	_, refusal := choose(v, r, false)
	return refusal
}

func choose(v view.View, r Request, mayFill bool) (*corev1.Pod, reason.Reason) {
	given, unusable := allotmentOf(r.Namespace)
	if unusable != nil {
		return nil, unusable
	}
	known := Known(v)
	usable, sure := r.usable(v, known)
	denied := Denied{Account: r.account(), Required: r.Pod.Annotations[RequiredAnnotation], Unsure: !sure}
	if denied.Required != "" {
		usable = slices.DeleteFunc(usable, func(c *Constraint) bool { return c.Name != denied.Required })
	}
	slices.SortStableFunc(usable, func(a, b *Constraint) int { return cmp.Compare(ptr.Deref(b.Priority, 0), ptr.Deref(a.Priority, 0)) })
	for _, c := range usable {
		pod, faults := r.try(c, given, mayFill)
		if len(faults) == 0 {
			if r.Running == nil {
				metav1.SetMetaDataAnnotation(&pod.ObjectMeta, Annotation, c.Name)
			}
			return pod, nil
		}
		denied.Tried = append(denied.Tried, Trial{c.Name, faults})
	}
	for _, c := range known {
		if _, faults := r.try(c, given, true); len(faults) == 0 && !slices.Contains(usable, c) && cmp.Or(denied.Required, c.Name) == c.Name {
			denied.WouldFit = append(denied.WouldFit, c.Name)
		}
	}
	return nil, denied
}

func (r Request) try(c *Constraint, given allotment, mayFill bool) (*corev1.Pod, field.ErrorList) {
	pod, terms := r.Pod.DeepCopy(), terms{c, given}
	if mayFill {
		terms.fill(pod, r.Running)
	}
	return pod, terms.judge(pod)
}

// usable is sure unless a grant may be hidden from the view.
func (r Request) usable(v view.View, known []*Constraint) (usable []*Constraint, sure bool) {
	namespace := r.Namespace.Name
	account := &user.DefaultInfo{Name: serviceaccount.MakeUsername(namespace, r.account()), Groups: append(serviceaccount.MakeGroupNames(namespace), user.AllAuthenticated)}
	_, seesLocal := rbac.RoleBinding.List(v, namespace)
	_, seesGlobal := v.Get(rbac.ClusterRoleBinding.Key("", ""))
	sure = seesLocal && seesGlobal != view.Unknown
	for _, c := range known {
		if granted(v, account, namespace, c, true) || r.Creator != nil && granted(v, r.Creator, namespace, c, false) || !sure && r.inUse(v, c) {
			usable = append(usable, c)
		}
	}
	return usable, sure
}

// inUse takes another pod of the account for proof of a grant.
func (r Request) inUse(v view.View, c *Constraint) bool {
	pods, _ := core.Pod.List(v, r.Namespace.Name)
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return pod.Annotations[Annotation] == c.Name && cmp.Or(pod.Spec.ServiceAccountName, accounts.Default) == r.account()
	})
}

// granted counts a role for all resources only if byWildcard. A developer is the administrator of a wherry cluster,
// and wants to see what will happen on one where they are not.
func granted(v view.View, who user.Info, namespace string, c *Constraint, byWildcard bool) bool {
	if slices.Contains(c.Users, who.GetName()) || slices.ContainsFunc(c.Groups, func(group string) bool { return authz.InGroup(who, group) }) {
		return true
	}
	resource := openshift.Constraints.Resource()
	use := authorizer.AttributesRecord{User: who, Verb: Verb, Namespace: namespace, APIGroup: resource.Kind.Group, Resource: resource.Plural, Name: c.Name, ResourceRequest: true}
	for grant := range authz.Grants(v, who, namespace) {
		if grant.RolePresence == view.Unknown && grant.Role == rbac.ClusterRole.Key("", RolePrefix+c.Name) || slices.ContainsFunc(grant.Rules, func(rule rbacv1.PolicyRule) bool {
			return authz.Allows(&rule, use) && (byWildcard || slices.Contains(rule.Resources, resource.Plural))
		}) {
			return true
		}
	}
	return false
}

// Denied is a pod that fits no constraint that it may use.
type Denied struct {
	Account string
	// Required is the one constraint that the pod asks for, if it does.
	Required string
	Tried    []Trial
	// WouldFit are the constraints that are not granted and would let the pod in, the most restrictive first.
	WouldFit []string
	// Unsure is set when not every binding could be seen.
	Unsure bool
}

type Trial struct {
	Constraint string
	Faults     field.ErrorList
}

// DeniedWords begin the refusal, here as on OpenShift.
const DeniedWords = "unable to validate against any security context constraint"

func (Denied) Code() reason.Code { return "SecurityConstraintDenied" }

func (r Denied) Message() string {
	var parts []string
	for _, name := range r.WouldFit {
		parts = append(parts, fmt.Sprintf("provider %q: Forbidden: not usable by user or serviceaccount", name))
	}
	for _, trial := range r.Tried {
		for _, fault := range trial.Faults {
			parts = append(parts, "provider "+trial.Constraint+": "+fault.Error())
		}
	}
	if len(parts) == 0 {
		parts = []string{fmt.Sprintf("required scc %q is not found, or not usable by user or serviceaccount", r.Required)}
	}
	return DeniedWords + ": [" + strings.Join(parts, ", ") + "]"
}

func (r Denied) Explain() string {
	if len(r.Tried) == 0 {
		return fmt.Sprintf("ServiceAccount %s may not use the security context constraint %s.", r.Account, cmp.Or(r.Required, Restricted))
	}
	nearest := r.Nearest()
	return fmt.Sprintf("The security context constraint %s forbids %s.", nearest.Constraint, nearest.Faults.ToAggregate())
}

// Nearest is the trial with the fewest faults. There must be one.
func (r Denied) Nearest() Trial {
	return slices.MinFunc(r.Tried, func(a, b Trial) int { return len(a.Faults) - len(b.Faults) })
}
