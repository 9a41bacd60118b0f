// Package rollouts serves the subresources of a DeploymentConfig that are actions: instantiate, rollback and log.
package rollouts

import (
	"context"
	"fmt"

	osappsv1 "github.com/openshift/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/wherry-io/wherry/internal/apiserver/registry"
	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/decide/workload"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/view"
)

// Config is what the subresources need from the server.
type Config struct {
	Configs *registry.Resource
	PodLogs rest.GetterWithOptions
	Source  *live.Source
	// Own may read anything.
	Own *client.Client
}

// Routes returns the subresources, by path.
func (c Config) Routes() map[string]rest.Storage {
	return map[string]rest.Storage{
		"deploymentconfigs/instantiate": instantiate{c},
		"deploymentconfigs/rollback":    rollback{c},
		"deploymentconfigs/log":         logs{c},
	}
}

func (Config) Destroy() {}

func (c Config) config(ctx context.Context, name string) (*osappsv1.DeploymentConfig, error) {
	dc, err := c.Configs.Read(ctx, request.NamespaceValue(ctx), name)
	if err != nil {
		return nil, err
	}
	return dc.(*osappsv1.DeploymentConfig), nil
}

// decide reads directly, since a request often comes right after the change that it is to act on.
func (c Config) decide(ctx context.Context, decision func(view.View) (*osappsv1.DeploymentConfig, error)) (runtime.Object, error) {
	direct := live.NewDirect(ctx, c.Own, c.Source)
	dc, err := decision(direct)
	if direct.Err() != nil {
		return nil, direct.Err()
	}
	if err != nil {
		return nil, err
	}
	return dc, nil
}

func accept(ctx context.Context, name, named string, body runtime.Object, admit rest.ValidateObjectFunc) error {
	if named != name {
		return apierrors.NewBadRequest(fmt.Sprintf("the name in the request, %q, is not the one in the URL, %q", named, name))
	}
	return admit(ctx, body)
}

type instantiate struct{ Config }

func (instantiate) New() runtime.Object { return &osappsv1.DeploymentRequest{} }

func (instantiate) ProducesMIMETypes(string) []string { return nil }

func (instantiate) ProducesObject(string) any { return osappsv1.DeploymentConfig{} }

func (i instantiate) Create(ctx context.Context, name string, body runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	asked := body.(*osappsv1.DeploymentRequest)
	if err := accept(ctx, name, asked.Name, asked, admit); err != nil {
		return nil, err
	}
	change := rest.DefaultUpdatedObjectInfo(nil, func(ctx context.Context, _, old runtime.Object) (runtime.Object, error) {
		return i.decide(ctx, func(v view.View) (*osappsv1.DeploymentConfig, error) {
			return workload.Instantiate(v, old.(*osappsv1.DeploymentConfig), asked)
		})
	})
	dc, _, err := i.Configs.Update(ctx, name, change, rest.ValidateAllObjectFunc, rest.ValidateAllObjectUpdateFunc, false, &metav1.UpdateOptions{DryRun: options.DryRun})
	return dc, err
}

// rollback stores nothing: the client writes back what it is given.
type rollback struct{ Config }

func (rollback) New() runtime.Object { return &osappsv1.DeploymentConfigRollback{} }

func (rollback) ProducesMIMETypes(string) []string { return nil }

func (rollback) ProducesObject(string) any { return osappsv1.DeploymentConfig{} }

func (r rollback) Create(ctx context.Context, name string, body runtime.Object, admit rest.ValidateObjectFunc, _ *metav1.CreateOptions) (runtime.Object, error) {
	asked := body.(*osappsv1.DeploymentConfigRollback)
	if err := accept(ctx, name, asked.Name, asked, admit); err != nil {
		return nil, err
	}
	dc, err := r.config(ctx, name)
	if err != nil {
		return nil, err
	}
	return r.decide(ctx, func(v view.View) (*osappsv1.DeploymentConfig, error) { return workload.Rollback(v, dc, asked) })
}
