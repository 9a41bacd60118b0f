package projects

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/wherry-io/wherry/internal/decide/authz"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/plan"
)

// Watch also adds and deletes a project as the watcher gains and loses the right to see it.
func (p projects) Watch(ctx context.Context, options *metainternalversion.ListOptions) (watch.Interface, error) {
	namespaces, err := p.Namespaces.Watch(ctx, options)
	if err != nil {
		return nil, err
	}
	events := make(chan watch.Event)
	out := watch.NewProxyWatcher(events)
	w := &watcher{Server: p.Server, options: options, out: events, stopped: out.StopChan(), shown: map[string]*corev1.Namespace{}}
	if resumes := options.ResourceVersion != "" && options.ResourceVersion != "0" && (options.SendInitialEvents == nil || !*options.SendInitialEvents); resumes {
		w.shown = w.visible(ctx)
	}
	go func() {
		defer close(events)
		defer namespaces.Stop()
		w.run(ctx, namespaces.ResultChan())
	}()
	return out, nil
}

type watcher struct {
	Server
	options *metainternalversion.ListOptions
	out     chan<- watch.Event
	stopped <-chan struct{}
	// shown holds the projects that the client has.
	shown map[string]*corev1.Namespace
}

func (w *watcher) run(ctx context.Context, namespaces <-chan watch.Event) {
	regranted := make(chan struct{}, 1)
	for _, resource := range authz.Reads() {
		defer w.Source.Subscribe(resource, func(plan.Change) {
			select {
			case regranted <- struct{}{}:
			default:
			}
		})()
	}
	select {
	case <-regranted: // for the roles that were there
	default:
	}
	for {
		select {
		case event, open := <-namespaces:
			if !open {
				return
			}
			w.pass(ctx, event)
		case <-regranted:
			w.reconsider(ctx)
		case <-w.stopped:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (w *watcher) send(ctx context.Context, event watch.Event) {
	select {
	case w.out <- event:
	case <-w.stopped:
	case <-ctx.Done():
	}
}

func (w *watcher) pass(ctx context.Context, event watch.Event) {
	if shared, wrapped := event.Object.(runtime.CacheableObject); wrapped {
		event.Object = shared.GetObject()
	}
	namespace, carries := event.Object.(*corev1.Namespace)
	if !carries {
		w.send(ctx, event)
		return
	}
	if event.Type == watch.Bookmark {
		w.send(ctx, watch.Event{Type: watch.Bookmark, Object: openshift.ProjectOf(namespace)})
		return
	}
	w.show(ctx, namespace, event.Type != watch.Deleted && w.sees(ctx, namespace.Name))
}

func (w *watcher) show(ctx context.Context, namespace *corev1.Namespace, visible bool) {
	event := watch.Event{Type: watch.Modified, Object: openshift.ProjectOf(namespace)}
	switch last := w.shown[namespace.Name]; {
	case !visible && last == nil:
		return
	case !visible:
		event.Type = watch.Deleted
	case last == nil:
		event.Type = watch.Added
	}
	if w.shown[namespace.Name] = namespace; !visible {
		delete(w.shown, namespace.Name)
	}
	w.send(ctx, event)
}

func (w *watcher) visible(ctx context.Context) map[string]*corev1.Namespace {
	visible := map[string]*corev1.Namespace{}
	all, _ := core.Namespace.List(w.Source, "")
	for _, namespace := range all {
		byLabel, byField := w.options.LabelSelector, w.options.FieldSelector
		if (byLabel == nil || byLabel.Matches(labels.Set(namespace.Labels))) && (byField == nil || byField.Matches(core.Namespace.Fields(namespace))) && w.sees(ctx, namespace.Name) {
			visible[namespace.Name] = namespace
		}
	}
	return visible
}

func (w *watcher) reconsider(ctx context.Context) {
	for name, namespace := range w.shown {
		if !w.sees(ctx, name) {
			w.show(ctx, namespace, false)
		}
	}
	for name, namespace := range w.visible(ctx) {
		if w.shown[name] == nil {
			w.show(ctx, namespace, true)
		}
	}
}
