package openshift

import (
	securityv1 "github.com/openshift/api/security/v1"

	"github.com/wherry-io/wherry/internal/kind"
)

// Constraints is read from OpenShift's clusters and from files, and is not served: many charts
// change the pods that they make when they find its group.
var Constraints = kind.Declare(kind.Rules[*securityv1.SecurityContextConstraints]{
	GroupVersion: securityv1.GroupVersion, Plural: "securitycontextconstraints", ShortNames: []string{"scc"},
	ClusterWide: true, List: &securityv1.SecurityContextConstraintsList{},
})
