package projects

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	projectv1 "github.com/openshift/api/project/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/wherry-io/wherry/internal/decide/accounts"
	"github.com/wherry-io/wherry/internal/decide/constrain"
	"github.com/wherry-io/wherry/internal/decide/servingcert"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/kinds/rbac"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

// usableWait bounds the wait for the controllers, which admission may be holding up.
const usableWait = 5 * time.Second

var requestResource = projectv1.Resource("projectrequests")

// requests makes a project and its first administrator.
type requests struct{ Server }

func (requests) New() runtime.Object     { return &projectv1.ProjectRequest{} }
func (requests) NewList() runtime.Object { return &metav1.Status{} }
func (requests) Destroy()                {}
func (requests) NamespaceScoped() bool   { return false }
func (requests) GetSingularName() string { return "projectrequest" }

func (requests) ConvertToTable(context.Context, runtime.Object, runtime.Object) (*metav1.Table, error) {
	return &metav1.Table{}, nil
}

// List tells whether a request would be taken.
func (r requests) List(ctx context.Context, _ *metainternalversion.ListOptions) (runtime.Object, error) {
	if !r.may(ctx, authorizer.AttributesRecord{Verb: "create", APIGroup: requestResource.Group, Resource: requestResource.Resource}) {
		return nil, &apierrors.StatusError{ErrStatus: metav1.Status{
			Status: metav1.StatusFailure, Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden,
			Message: "You may not request a new project via this API. An administrator can allow it with: oc adm policy add-cluster-role-to-user self-provisioner USER",
		}}
	}
	return &metav1.Status{Status: metav1.StatusSuccess}, nil
}

func (r requests) Create(ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	asked := obj.(*projectv1.ProjectRequest)
	if err := checkRequest(asked); err != nil {
		return nil, err
	}
	if err := admit(ctx, obj); err != nil {
		return nil, err
	}
	// Labels and annotations are left out: they would let anybody choose what their pods may do.
	namespace, err := r.found(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: asked.Name, Annotations: map[string]string{
		openshift.DisplayNameAnnotation: asked.DisplayName, openshift.DescriptionAnnotation: asked.Description,
	}}}, options.DryRun)
	if err == nil && len(options.DryRun) == 0 {
		// A client that goes away must not leave a project that nobody can enter.
		if err := r.appoint(context.WithoutCancel(ctx), namespace); err != nil {
			return nil, err
		}
		r.awaitUsable(ctx, namespace.Name)
	}
	return asProject(namespace, asked.Name, err)
}

func checkRequest(asked *projectv1.ProjectRequest) error {
	errs := openshift.Project.ValidateCreate(&projectv1.Project{ObjectMeta: metav1.ObjectMeta{Name: asked.Name}})
	if strings.ContainsAny(asked.DisplayName, "\n\t") {
		errs = append(errs, field.Invalid(field.NewPath("displayName"), asked.DisplayName, "may not contain a new line or tab"))
	}
	if len(errs) > 0 {
		return apierrors.NewInvalid(projectv1.GroupVersion.WithKind("ProjectRequest").GroupKind(), asked.Name, errs)
	}
	if first, _, _ := strings.Cut(asked.Name, "-"); first == "openshift" || first == "kube" || first == "kubernetes" {
		return apierrors.NewForbidden(projectv1.Resource("project"), asked.Name, fmt.Errorf("cannot request a project starting with %q", first+"-"))
	}
	return nil
}

// found creates a namespace as a project of whoever asks.
func (s Server) found(ctx context.Context, namespace *corev1.Namespace, dryRun []string) (*corev1.Namespace, error) {
	if who, known := request.UserFrom(ctx); known && !openshift.IsProject(namespace) {
		metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, openshift.RequesterAnnotation, who.GetName())
	}
	return s.send(ctx, core.Namespace.Create(namespace), dryRun)
}

func (s Server) send(ctx context.Context, w plan.Write, dryRun []string) (*corev1.Namespace, error) {
	call := s.Own.Request(http.MethodPost, w.Resource, "")
	if w.Verb == plan.Update {
		call = s.Own.Request(http.MethodPut, w.Resource, "").Name(w.Name)
	}
	for _, stage := range dryRun {
		call.Param("dryRun", stage)
	}
	written := &corev1.Namespace{}
	return written, call.Body(w.Object).Do(ctx).Into(written)
}

// appoint returns once the requester is the project's administrator. If that is refused, the project goes again.
func (r requests) appoint(ctx context.Context, namespace *corev1.Namespace) error {
	const role = "admin"
	subject := rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: namespace.Annotations[openshift.RequesterAnnotation]}
	if home, name, err := serviceaccount.SplitUsername(subject.Name); err == nil {
		subject = rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: home, Name: name}
	}
	binding := rbac.RoleBinding.Create(&rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: role}, Subjects: []rbacv1.Subject{subject},
		RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
	})
	written, err := r.Own.Write(ctx, binding)
	if err != nil {
		undo := core.Namespace.Delete(namespace)
		undo.DeleteOptions.Preconditions = metav1.NewUIDPreconditions(string(namespace.UID))
		if _, stays := r.Own.Write(ctx, undo); stays != nil {
			return apierrors.NewInternalError(errors.Join(err, stays))
		}
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, usableWait)
	defer cancel()
	_ = r.Source.AwaitWrite(ctx, binding, written) // it holds a moment later
	return nil
}

// awaitUsable lets the next request create a pod.
func (s Server) awaitUsable(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(ctx, usableWait)
	defer cancel()
	needs := map[string]view.Key{
		accounts.Planner().Name:       core.ServiceAccount.Key(name, accounts.Default),
		servingcert.Bundles(nil).Name: core.ConfigMap.Key(name, servingcert.BundleName),
	}
	ranges := s.Runs(constrain.Ranges().Name)
	_ = s.Source.Until(ctx, func(v view.View) bool { // what does not come shows when a pod is refused
		for controller, key := range needs {
			if _, presence := v.Get(key); presence != view.Found && s.Runs(controller) {
				return false
			}
		}
		namespace, presence := core.Namespace.Get(v, "", name)
		return presence == view.Found && (!ranges || constrain.Ready(v, namespace))
	})
}
