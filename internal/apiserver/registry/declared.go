package registry

import (
	"context"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/wherry-io/wherry/internal/kind"
)

// Declared is all that a resource has from its declaration, but for storage. Embed it, and add the verbs.
type Declared struct{ Kind kind.Kind }

func (d Declared) New() runtime.Object     { return d.Kind.New() }
func (d Declared) NewList() runtime.Object { return d.Kind.NewList() }
func (Declared) Destroy()                  {}
func (d Declared) NamespaceScoped() bool   { return d.Kind.Resource().Namespaced }
func (d Declared) GetSingularName() string { return strings.ToLower(d.Kind.Resource().Kind.Kind) }
func (d Declared) ShortNames() []string    { return d.Kind.Traits().ShortNames }
func (d Declared) Categories() []string    { return d.Kind.Traits().Categories }

func (d Declared) ConvertToTable(ctx context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	return table{d.Kind}.ConvertToTable(ctx, obj, options)
}
