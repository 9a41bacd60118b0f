// Package projects serves OpenShift's projects and users, which are views of namespaces and of whoever asks.
package projects

import (
	"context"
	"errors"
	"maps"

	projectv1 "github.com/openshift/api/project/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/wherry-io/wherry/internal/apiserver/registry"
	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/view"
)

// Server is what projects are made of.
type Server struct {
	Namespaces *registry.Resource
	// Own writes the namespaces, so that they pass admission as such.
	Own        *client.Client
	Source     *live.Source
	Authorizer authorizer.Authorizer
	// Runs tells whether a controller is on.
	Runs func(controller string) bool
}

// Routes returns the resources of project.openshift.io, by path.
func (s Server) Routes() map[string]rest.Storage {
	return map[string]rest.Storage{"projects": projects{registry.Declared{Kind: openshift.Project}, s}, "projectrequests": requests{s}}
}

// Scoped has a request for one project count as being in its namespace, where its people have their roles.
// A plain namespace can only be read that way: its administrators may not delete it.
func Scoped(v view.View, asked authorizer.Attributes) authorizer.Attributes {
	resource := openshift.Project.Resource()
	if asked.GetAPIGroup() != resource.Kind.Group || asked.GetResource() != resource.Plural || asked.GetName() == "" {
		return asked
	}
	scoped := authorizer.AttributesRecord{
		User: asked.GetUser(), Verb: asked.GetVerb(), ResourceRequest: true, Path: asked.GetPath(),
		APIGroup: resource.Kind.Group, APIVersion: asked.GetAPIVersion(), Resource: resource.Plural, Subresource: asked.GetSubresource(), Name: asked.GetName(),
	}
	if namespace, presence := core.Namespace.Get(v, "", scoped.Name); asked.IsReadOnly() || presence == view.Found && openshift.IsProject(namespace) {
		scoped.Namespace = scoped.Name
	}
	return scoped
}

type projects struct {
	registry.Declared
	Server
}

func (s Server) may(ctx context.Context, asked authorizer.AttributesRecord) bool {
	asked.User, _ = request.UserFrom(ctx)
	asked.ResourceRequest, asked.APIVersion = true, "v1"
	decision, _, _ := s.Authorizer.Authorize(ctx, asked) // a failure to decide shows nothing
	return decision == authorizer.DecisionAllow
}

func (s Server) sees(ctx context.Context, name string) bool {
	return s.may(ctx, authorizer.AttributesRecord{Verb: "get", Resource: core.Namespace.Resource().Plural, Namespace: name, Name: name})
}

// asProject words an answer about a namespace as one about a project.
func asProject(namespace runtime.Object, name string, err error) (runtime.Object, error) {
	switch resource := openshift.Project.Resource().GroupResource(); {
	case apierrors.IsNotFound(err):
		return nil, apierrors.NewNotFound(resource, name)
	case apierrors.IsAlreadyExists(err):
		return nil, apierrors.NewAlreadyExists(projectv1.Resource("project"), name)
	case err != nil:
		return nil, err
	}
	return openshift.ProjectOf(namespace.(*corev1.Namespace)), nil
}

func (p projects) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	namespace, err := p.Namespaces.Read(ctx, "", name)
	return asProject(namespace, name, err)
}

func (p projects) List(ctx context.Context, options *metainternalversion.ListOptions) (runtime.Object, error) {
	// A page's token would name a namespace that the asker may not see.
	whole := *options
	whole.Limit, whole.Continue = 0, ""
	listed, err := p.Namespaces.List(ctx, &whole)
	if err != nil {
		return nil, err
	}
	namespaces := listed.(*corev1.NamespaceList)
	visible := &projectv1.ProjectList{ListMeta: metav1.ListMeta{ResourceVersion: namespaces.ResourceVersion}, Items: []projectv1.Project{}}
	for i := range namespaces.Items {
		if p.sees(ctx, namespaces.Items[i].Name) {
			visible.Items = append(visible.Items, *openshift.ProjectOf(&namespaces.Items[i]))
		}
	}
	return visible, nil
}

// Create is for administrators: it makes a namespace, and gives nobody a role in it.
func (p projects) Create(ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	if err := admit(ctx, obj); err != nil {
		return nil, err
	}
	project := obj.(*projectv1.Project)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: project.Name, GenerateName: project.GenerateName, Labels: project.Labels, Annotations: project.Annotations}}
	created, err := p.found(ctx, namespace, options.DryRun)
	if err == nil && len(options.DryRun) == 0 {
		p.awaitUsable(ctx, created.Name)
	}
	return asProject(created, project.Name, err)
}

// Update changes only the words that describe a project: its labels and other annotations say what its pods may do.
func (p projects) Update(ctx context.Context, name string, info rest.UpdatedObjectInfo, _ rest.ValidateObjectFunc,
	admit rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	stored, err := p.Namespaces.Read(ctx, "", name)
	old, err := asProject(stored, name, err)
	if err != nil {
		return nil, false, err
	}
	obj, err := info.UpdatedObject(ctx, old.DeepCopyObject())
	if err != nil {
		return nil, false, err
	}
	project, namespace := obj.(*projectv1.Project), stored.(*corev1.Namespace).DeepCopy()
	if project.ResourceVersion != "" && project.ResourceVersion != namespace.ResourceVersion {
		return nil, false, apierrors.NewConflict(p.Kind.Resource().GroupResource(), name, errors.New("the object has been modified; please apply your changes to the latest version and try again"))
	}
	if errs := describe(namespace, project); len(errs) > 0 {
		return nil, false, apierrors.NewInvalid(p.Kind.Resource().Kind, name, errs)
	}
	if err := admit(ctx, obj, old); err != nil {
		return nil, false, err
	}
	updated, err := p.send(ctx, core.Namespace.Update(namespace), options.DryRun)
	obj, err = asProject(updated, name, err)
	return obj, false, err
}

// describe gives a namespace the annotations of a project. One that the project lacks and that cannot change is kept.
func describe(namespace *corev1.Namespace, project *projectv1.Project) (errs field.ErrorList) {
	const immutable = "field is immutable, try updating the namespace"
	fixed := maps.Clone(project.Annotations)
	for _, free := range []string{openshift.DisplayNameAnnotation, openshift.DescriptionAnnotation, corev1.LastAppliedConfigAnnotation} {
		delete(namespace.Annotations, free)
		if value, set := fixed[free]; set {
			metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, free, value)
		}
	}
	for part, pair := range map[string][2]map[string]string{"annotations": {fixed, namespace.Annotations}, "labels": {project.Labels, namespace.Labels}} {
		for key, value := range pair[0] {
			if had, set := pair[1][key]; !set || had != value {
				errs = append(errs, field.Invalid(field.NewPath("metadata", part).Key(key), value, immutable))
			}
		}
	}
	return errs
}

func (p projects) Delete(ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions) (runtime.Object, bool, error) {
	stored, err := p.Namespaces.Read(ctx, "", name)
	project, err := asProject(stored, name, err)
	if err == nil {
		err = admit(ctx, project)
	}
	if err != nil {
		return nil, false, err
	}
	deletion := core.Namespace.Delete(stored.(*corev1.Namespace))
	deletion.DeleteOptions = *options
	if _, err := p.Own.Write(ctx, deletion); err != nil {
		return nil, false, err
	}
	return &metav1.Status{Status: metav1.StatusSuccess}, false, nil
}
