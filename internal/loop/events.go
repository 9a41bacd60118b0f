package loop

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/plan"
)

// Recorder writes events in the background. It counts repeats, and drops events that come faster
// than they can be written.
type Recorder struct {
	// recorder is made at the first event. Many components never have one.
	recorder func() record.EventRecorder
	cancel   context.CancelFunc
}

// NewRecorder returns a recorder for a component; host is set only for one that runs on a node. Close it.
func NewRecorder(c *client.Client, component, host string) *Recorder {
	ctx, cancel := context.WithCancel(context.Background())
	return &Recorder{cancel: cancel, recorder: sync.OnceValue(func() record.EventRecorder {
		broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{LRUCacheSize: remembered}))
		broadcaster.StartRecordingToSink(eventSink{ctx, c})
		// It is given references, so it needs no scheme.
		return broadcaster.NewRecorder(nil, corev1.EventSource{Component: component, Host: host})
	})}
}

const (
	// mostAtOnce is the burst that client-go allows one object.
	mostAtOnce = 25
	// remembered events have their repeats counted. With client-go's 4,096 for each component, memory grew for hours.
	remembered = 512
)

type topic struct {
	uid    types.UID
	reason string
}

func (r *Recorder) Record(events ...plan.Event) {
	told := map[topic]int{}
	for _, event := range events {
		// client-go would merge and then drop the rest, which took a twentieth of the time to make 3,000 pods.
		about := topic{event.About.GetUID(), event.Reason}
		if told[about]++; told[about] > mostAtOnce && about.uid != "" {
			continue
		}
		severity := corev1.EventTypeNormal
		if event.Warning {
			severity = corev1.EventTypeWarning
		}
		r.recorder().Event(&corev1.ObjectReference{
			APIVersion: event.Resource.GroupVersion().String(), Kind: event.Resource.Kind.Kind,
			Namespace: event.About.GetNamespace(), Name: event.About.GetName(), UID: event.About.GetUID(),
			ResourceVersion: event.About.GetResourceVersion(), FieldPath: event.Field,
		}, severity, event.Reason, event.Message)
	}
}

func (r *Recorder) Close() { r.cancel() }

type eventSink struct {
	ctx    context.Context
	client *client.Client
}

func (s eventSink) Create(event *corev1.Event) (*corev1.Event, error) {
	return s.write(core.Event.Create(event))
}

func (s eventSink) Update(event *corev1.Event) (*corev1.Event, error) {
	return s.write(core.Event.Update(event))
}

func (s eventSink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	return s.write(plan.PatchOf(core.Event.Resource(), event, types.StrategicMergePatchType, patch))
}

func (s eventSink) write(w plan.Write) (*corev1.Event, error) {
	written, err := s.client.Write(s.ctx, w)
	if s.ctx.Err() != nil {
		return &corev1.Event{}, nil // events are dropped at shutdown, and that is no error to log
	}
	event, _ := written.(*corev1.Event)
	return event, err
}
