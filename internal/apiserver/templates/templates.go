// Package templates serves the processing of OpenShift's templates.
package templates

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"

	templatev1 "github.com/openshift/api/template/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"

	"github.com/wherry-io/wherry/internal/decide/templating"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
)

// Routes returns the resources that are not stored, by path.
func Routes() map[string]rest.Storage {
	return map[string]rest.Storage{"processedtemplates": processor{}}
}

type processor struct{}

func (processor) New() runtime.Object     { return openshift.Template.New() }
func (processor) Destroy()                {}
func (processor) NamespaceScoped() bool   { return true }
func (processor) GetSingularName() string { return "processedtemplate" }

func (processor) Create(ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, _ *metav1.CreateOptions) (runtime.Object, error) {
	if err := admit(ctx, obj); err != nil {
		return nil, err
	}
	// Generated values are passwords.
	var seed [32]byte
	_, _ = rand.Read(seed[:]) // it never fails
	template := obj.(*templatev1.Template)
	made, errs := templating.Process(template, mathrand.New(mathrand.NewChaCha8(seed)).IntN)
	if len(errs) > 0 {
		return nil, apierrors.NewInvalid(openshift.Template.Resource().Kind, template.Name, errs)
	}
	for _, one := range made {
		if gap := openshift.Gap(one.Kind); gap != "" {
			warning.AddWarning(ctx, "", fmt.Sprintf("%s %q cannot be created: %s", one.Kind.Kind, one.Name, gap))
		}
	}
	template.ManagedFields = nil
	return template, nil
}
