package openshift

import (
	projectv1 "github.com/openshift/api/project/v1"
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"github.com/wherry-io/wherry/internal/kind"
)

// The annotations of a namespace that describe it as a project.
const (
	DisplayNameAnnotation = "openshift.io/display-name"
	DescriptionAnnotation = "openshift.io/description"
	RequesterAnnotation   = projectv1.ProjectRequesterAnnotation
)

// Project is a namespace, as those who may use it see it.
var Project = kind.Declare(kind.Rules[*projectv1.Project]{
	GroupVersion: projectv1.GroupVersion, Plural: "projects", ClusterWide: true, List: &projectv1.ProjectList{},
	ValidName: apivalidation.NameIsDNSLabel,
	Fields:    map[string]func(*projectv1.Project) string{"status.phase": projectPhase},
	Columns: []kind.Column[*projectv1.Project]{
		kind.Name[*projectv1.Project](),
		kind.Text("Display Name", "The name that people are shown.", func(p *projectv1.Project) string { return p.Annotations[DisplayNameAnnotation] }),
		kind.Text("Status", "Active, or Terminating.", projectPhase),
	},
})

func projectPhase(p *projectv1.Project) string { return string(p.Status.Phase) }

// IsProject tells a namespace that was asked for as a project from a plain one.
func IsProject(namespace *corev1.Namespace) bool {
	_, requested := namespace.Annotations[RequesterAnnotation]
	return requested
}

// ProjectOf shares memory with the namespace.
func ProjectOf(namespace *corev1.Namespace) *projectv1.Project {
	project := &projectv1.Project{
		ObjectMeta: namespace.ObjectMeta,
		Spec:       projectv1.ProjectSpec{Finalizers: namespace.Spec.Finalizers},
		Status:     projectv1.ProjectStatus{Phase: namespace.Status.Phase, Conditions: namespace.Status.Conditions},
	}
	// They name the fields of another kind.
	project.ManagedFields = nil
	return project
}
