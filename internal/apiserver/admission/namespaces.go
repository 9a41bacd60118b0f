// Package admission holds the server's own admission plugins.
package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"

	"github.com/wherry-io/wherry/internal/apiserver/registry"
	"github.com/wherry-io/wherry/internal/store/etcd"
)

var permanent = []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic}

// Namespaces lets objects be created only in a namespace that exists and is not being deleted.
//
// A namespace is marked for deletion only when the creates that were admitted to it have finished.
// So whoever empties it sees all that it will ever hold, and need not wait in case more comes.
type Namespaces struct {
	*admission.Handler
	stored *registry.Resource

	mu    sync.Mutex
	gates map[string]*gate
}

// gate counts the requests that are creating in one namespace, or closing it.
type gate struct {
	creating, closing int
	// drained is closed when the last create ends; nil while nobody waits.
	drained chan struct{}
}

func NewNamespaces(stored *registry.Resource) *Namespaces {
	n := &Namespaces{Handler: admission.NewHandler(admission.Create, admission.Delete), stored: stored, gates: map[string]*gate{}}
	stored.BeforeHold = n.close
	return n
}

func (n *Namespaces) Admit(ctx context.Context, request admission.Attributes, _ admission.ObjectInterfaces) error {
	namespace, deleting := request.GetNamespace(), request.GetOperation() == admission.Delete
	if request.GetResource().GroupResource() == corev1.Resource("namespaces") {
		if deleting && slices.Contains(permanent, request.GetName()) {
			return admission.NewForbidden(request, errors.New("this namespace may not be deleted"))
		}
		return nil
	}
	// A review stores nothing, and a refusal would tell whether the namespace exists.
	if namespace == "" || deleting || request.GetResource().Group == authorizationv1.GroupName {
		return nil
	}
	var closing bool
	n.change(namespace, func(g *gate) {
		g.creating++
		closing = g.closing > 0
	})
	context.AfterFunc(ctx, func() { n.change(namespace, func(g *gate) { g.creating-- }) })

	version, err := n.open(ctx, request)
	if err == nil && closing {
		return terminating(request)
	}
	if err != nil || !etcd.Shared(ctx) {
		return err
	}
	// Another server does not see this one's gates, so the write itself must find the namespace open.
	key, err := n.stored.KeyFunc(ctx, namespace)
	etcd.WhileUnchanged(ctx, key, version, func(ctx context.Context) error {
		_, err := n.open(ctx, request)
		return err
	})
	return err
}

// open returns the resource version of a request's namespace, if that takes new objects.
func (n *Namespaces) open(ctx context.Context, request admission.Attributes) (version string, _ error) {
	stored, err := n.stored.Read(ctx, "", request.GetNamespace())
	if err != nil {
		return "", err
	}
	if stored.GetDeletionTimestamp() != nil {
		return "", terminating(request)
	}
	return stored.GetResourceVersion(), nil
}

func terminating(request admission.Attributes) error {
	namespace := request.GetNamespace()
	err := admission.NewForbidden(request, fmt.Errorf("unable to create new content in namespace %s because it is being terminated", namespace))
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok && refusal.ErrStatus.Details != nil {
		refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{
			Type: corev1.NamespaceTerminatingCause, Field: "metadata.namespace", Message: fmt.Sprintf("namespace %s is being terminated", namespace),
		}}
	}
	return err
}

func (n *Namespaces) change(namespace string, change func(*gate)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	g := n.gates[namespace]
	if g == nil {
		g = &gate{}
		n.gates[namespace] = g
	}
	change(g)
	if g.creating == 0 && g.drained != nil {
		close(g.drained)
		g.drained = nil
	}
	if g.creating == 0 && g.closing == 0 {
		delete(n.gates, namespace)
	}
}

// close refuses new creates in a namespace until reopen is called, and waits for those in flight.
func (n *Namespaces) close(ctx context.Context, namespace string) (reopen func(), err error) {
	var drained chan struct{}
	n.change(namespace, func(g *gate) {
		g.closing++
		if g.drained == nil {
			g.drained = make(chan struct{})
		}
		drained = g.drained
	})
	reopen = func() { n.change(namespace, func(g *gate) { g.closing-- }) }
	select {
	case <-drained:
		return reopen, nil
	case <-ctx.Done():
		reopen()
		return nil, ctx.Err()
	}
}
