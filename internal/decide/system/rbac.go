package system

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/wherry-io/wherry/internal/decide/authz"
	"github.com/wherry-io/wherry/internal/kinds/rbac"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	read      = "get list watch"
	write     = "create delete deletecollection patch update"
	readWrite = read + " " + write

	aggregateLabel = "rbac.authorization.k8s.io/aggregate-to-"
)

// Identity is the user that a planner's writes are made as.
func Identity(planner plan.Planner) user.Info {
	return &user.DefaultInfo{
		Name:   serviceaccount.MakeUsername(metav1.NamespaceSystem, planner.Name),
		Groups: append(serviceaccount.MakeGroupNames(metav1.NamespaceSystem), user.AllAuthenticated),
	}
}

func accessObjects(planners []plan.Planner) []wanted {
	roles := slices.Concat(withOpenShift(userRoles()), componentRoles(), certificateRoles())
	bindings := []*rbacv1.ClusterRoleBinding{
		binding("cluster-admin", group(user.SystemPrivilegedGroup)),
		binding("system:basic-user", group(user.AllAuthenticated)),
		binding("system:discovery", group(user.AllAuthenticated)),
		binding("system:public-info-viewer", group(user.AllAuthenticated), group(user.AllUnauthenticated)),
		binding("system:monitoring", group(user.MonitoringGroup)),
		binding("system:service-account-issuer-discovery", group(serviceaccount.AllServiceAccountsGroup)),
		binding("system:cluster-trust-bundle-discovery", group(serviceaccount.AllServiceAccountsGroup)),
		binding("system:kube-scheduler", person(user.KubeScheduler)),
		binding("system:volume-scheduler", person(user.KubeScheduler)),
		// The node authorizer gives a node less than this role would.
		binding("system:node"),
		binding("system:node-proxier", person(user.KubeProxy)),
	}
	for _, planner := range planners {
		own, bound := accessOf(planner)
		roles, bindings = append(roles, own), append(bindings, bound)
	}
	slices.SortFunc(roles, func(a, b *rbacv1.ClusterRole) int { return strings.Compare(a.Name, b.Name) })
	var all []wanted
	for _, r := range roles {
		// An aggregate works from the first moment; from then on its own planner keeps it.
		if r.AggregationRule != nil {
			r.Rules = authz.Gather(r, roles)
		}
		all = append(all, want(rbac.ClusterRole, r, addMissingRules))
	}
	for _, b := range bindings {
		all = append(all, want(rbac.ClusterRoleBinding, b, addMissingSubjects))
	}
	return append(all, extensionObjects()...)
}

func accessOf(planner plan.Planner) (*rbacv1.ClusterRole, *rbacv1.ClusterRoleBinding) {
	own := role("system:controller:"+planner.Name, rulesFor(planner)...)
	return own, binding(own.Name, rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: planner.Name})
}

// AccessOf is the role and the binding of a planner that starts later than the cluster.
func AccessOf(planner plan.Planner) *Objects {
	own, bound := accessOf(planner)
	return objectsOf([]wanted{want(rbac.ClusterRole, own, addMissingRules), want(rbac.ClusterRoleBinding, bound, addMissingSubjects)})
}

// DefaultAccess returns the roles and bindings that every cluster starts with, but for those of its controllers.
func DefaultAccess() view.View {
	var defaults view.Memory
	for _, w := range accessObjects(nil) {
		for _, write := range w.step(&defaults, nil) {
			defaults.Put(w.key.Kind, write.Object)
		}
	}
	return &defaults
}

// rulesFor permits what a planner declares, and events.
func rulesFor(planner plan.Planner) []rbacv1.PolicyRule {
	rules := []rbacv1.PolicyRule{allow("create patch update", "", "events")}
	for _, reads := range planner.Reads {
		rules = append(rules, allow(read, reads.Resource.Kind.Group, reads.Resource.Plural))
	}
	for _, ask := range planner.Asks {
		rules = append(rules, allow("get list", ask.Group, ask.Resource))
	}
	for _, permit := range planner.Writes {
		rule := allow("", permit.Resource.Kind.Group, strings.TrimSuffix(permit.Resource.Plural+"/"+permit.Subresource, "/"))
		for _, verb := range permit.Verbs {
			rule.Verbs = append(rule.Verbs, string(verb))
		}
		rules = append(rules, named(rule, permit.Names...))
	}
	return rules
}

func pinned(obj metav1.Object) bool {
	return obj.GetAnnotations()[rbacv1.AutoUpdateAnnotationKey] == "false"
}

// addMissingRules brings a role up to this release, and keeps what an administrator added.
func addMissingRules(stored, wanted *rbacv1.ClusterRole) {
	if !pinned(stored) && stored.AggregationRule == nil {
		_, missing := validation.Covers(stored.Rules, wanted.Rules)
		stored.Rules = append(stored.Rules, missing...)
	}
}

func addMissingSubjects(stored, wanted *rbacv1.ClusterRoleBinding) {
	for _, subject := range wanted.Subjects {
		if !pinned(stored) && !slices.Contains(stored.Subjects, subject) {
			stored.Subjects = append(stored.Subjects, subject)
		}
	}
}

func defaultMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name:        name,
		Labels:      map[string]string{"kubernetes.io/bootstrapping": "rbac-defaults"},
		Annotations: map[string]string{rbacv1.AutoUpdateAnnotationKey: "true"},
	}
}

func role(name string, rules ...rbacv1.PolicyRule) *rbacv1.ClusterRole {
	return &rbacv1.ClusterRole{ObjectMeta: defaultMeta(name), Rules: rules}
}

// aggregated is a role made up of the roles that are partOf it.
func aggregated(name string) *rbacv1.ClusterRole {
	whole := role(name)
	whole.AggregationRule = &rbacv1.AggregationRule{
		ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{aggregateLabel + name: "true"}}},
	}
	return whole
}

func partOf(whole string, part *rbacv1.ClusterRole) *rbacv1.ClusterRole {
	part.Labels[aggregateLabel+whole] = "true"
	return part
}

// allow takes its verbs and resources separated by spaces.
func allow(verbs, group string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), APIGroups: []string{group}, Resources: strings.Fields(strings.Join(resources, " "))}
}

func named(rule rbacv1.PolicyRule, names ...string) rbacv1.PolicyRule {
	rule.ResourceNames = names
	return rule
}

func paths(verbs, urls string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), NonResourceURLs: strings.Fields(urls)}
}

func binding(role string, subjects ...rbacv1.Subject) *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{
		ObjectMeta: defaultMeta(role), Subjects: subjects,
		RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
	}
}

func group(name string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: name}
}

func person(name string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: name}
}
