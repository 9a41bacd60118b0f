package constrain

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	securityv1 "github.com/openshift/api/security/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/kinds/rbac"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	UsersAnnotation  = securityv1.UIDRangeAnnotation
	GroupsAnnotation = securityv1.SupplementalGroupsAnnotation

	firstID, lastID, idsEach = 1_000_000_000, 1_999_999_999, 10_000
)

// span is some user or group IDs, both ends included.
type span = securityv1.IDRange

// parseSpans reads a list of FIRST/COUNT and FIRST-LAST. It returns nil if any is bad.
func parseSpans(text string) (spans []span) {
	for entry := range strings.SplitSeq(text, ",") {
		left, right, counted := strings.Cut(strings.TrimSpace(entry), "/")
		if !counted {
			left, right, _ = strings.Cut(left, "-")
		}
		first, badFirst := strconv.ParseUint(left, 10, 31)
		last, badLast := strconv.ParseUint(right, 10, 31)
		s := span{Min: int64(first), Max: int64(last)}
		if counted {
			s.Max += s.Min - 1
		}
		if badFirst != nil || badLast != nil || s.Max < s.Min {
			return nil
		}
		spans = append(spans, s)
	}
	return spans
}

// allotment is what a namespace has been given.
type allotment struct {
	users, groups []span
	level         string
}

func allotmentOf(namespace *corev1.Namespace) (allotment, reason.Reason) {
	given := namespace.Annotations
	a := allotment{parseSpans(given[UsersAnnotation]), parseSpans(cmp.Or(given[GroupsAnnotation], given[UsersAnnotation])), given[securityv1.MCSAnnotation]}
	switch {
	case a.users == nil:
		return a, RangeUnusable{namespace.Name, UsersAnnotation, given[UsersAnnotation]}
	case a.groups == nil:
		return a, RangeUnusable{namespace.Name, GroupsAnnotation, given[GroupsAnnotation]}
	}
	return a, nil
}

func awaitsRange(namespace *corev1.Namespace) bool {
	return openshift.IsProject(namespace) && namespace.Annotations[UsersAnnotation] == "" && namespace.DeletionTimestamp == nil
}

// Ranges gives each project IDs that no other namespace has. It plans them all under one key, so that no two get the same.
func Ranges() plan.Planner {
	return plan.Planner{
		Name: "namespace-security-allocation-controller", OnDemand: true,
		Reads:  []plan.Read{core.Namespace.Read(wakeIfAwaited), rbac.ClusterRole.Read(wakeIfAwaited)},
		Writes: []plan.Permit{core.Namespace.Permit(plan.Update)},
		Plan:   planRanges,
	}
}

func wakeIfAwaited(v view.View, change plan.Change) []view.Key {
	namespace, _ := change.New.(*corev1.Namespace)
	if change.Key() != switchRole && (namespace == nil || !awaitsRange(namespace)) {
		return nil
	}
	if _, presence := v.Get(switchRole); presence != view.Found {
		return nil
	}
	return []view.Key{core.Namespace.Key("", "")}
}

func planRanges(v view.View, key view.Key, _ time.Time) (p plan.Plan) {
	namespaces, complete := core.Namespace.List(v, "")
	if !complete {
		p.Because(reason.Unseen{Key: key})
		return p
	}
	var taken []span
	for _, namespace := range namespaces {
		taken = append(taken, parseSpans(namespace.Annotations[UsersAnnotation])...)
	}
	slices.SortFunc(taken, func(a, b span) int { return cmp.Compare(a.Min, b.Min) })
	next := int64(firstID)
	for _, namespace := range slices.DeleteFunc(namespaces, func(n *corev1.Namespace) bool { return !awaitsRange(n) }) {
		for ; len(taken) > 0 && taken[0].Min < next+idsEach; taken = taken[1:] {
			next = max(next, (taken[0].Max/idsEach+1)*idsEach)
		}
		if next > lastID {
			p.Record(core.Namespace.Warning(namespace, "NoUIDRange", "Other namespaces hold every range of user IDs."))
			continue
		}
		namespace = namespace.DeepCopy()
		for _, annotation := range []string{UsersAnnotation, GroupsAnnotation} {
			metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, annotation, cmp.Or(namespace.Annotations[annotation], fmt.Sprintf("%d/%d", next, idsEach)))
		}
		p.Write(core.Namespace.Update(namespace))
		next += idsEach
	}
	return p
}

// RangeUnusable is a namespace whose IDs are not given yet, or cannot be read.
type RangeUnusable struct{ Namespace, Annotation, Value string }

func (RangeUnusable) Code() reason.Code { return "NamespaceAnnotationInvalid" }

func (r RangeUnusable) Message() string {
	if r.Value == "" {
		return fmt.Sprintf("unable to find annotation %s on namespace %s", r.Annotation, r.Namespace)
	}
	return fmt.Sprintf("the annotation %s of namespace %s is %.60q, and must read as in 1000000000/10000", r.Annotation, r.Namespace, r.Value)
}

func (r RangeUnusable) Explain() string { return "No pod can be created: " + r.Message() + "." }
