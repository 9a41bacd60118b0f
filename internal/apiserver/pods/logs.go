package pods

import (
	"context"
	"net/url"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	genericrest "k8s.io/apiserver/pkg/registry/generic/rest"
)

type logs struct{ reach }

func (logs) New() runtime.Object { return &corev1.Pod{} }

func (logs) NewGetOptions() (runtime.Object, bool, string) { return &corev1.PodLogOptions{}, false, "" }

func (logs) ProducesMIMETypes(string) []string { return []string{"text/plain"} }

func (logs) ProducesObject(string) any { return "" }

// OverrideMetricsVerb keeps followed logs out of the latencies of reads.
func (logs) OverrideMetricsVerb(string) string { return "CONNECT" }

func (l logs) Get(ctx context.Context, name string, options runtime.Object) (runtime.Object, error) {
	asked := options.(*corev1.PodLogOptions)
	if errs := ValidateLogOptions(asked); len(errs) > 0 {
		return nil, apierrors.NewInvalid(schema.GroupKind{Kind: "PodLogOptions"}, name, errs)
	}
	pod, err := l.pod(ctx, name)
	if err != nil {
		return nil, err
	}
	container, err := containerOf(pod, asked.Container)
	if err != nil {
		return nil, err
	}
	streamer := &genericrest.LocationStreamer{
		Transport: l.nodes.transport, ContentType: "text/plain", Flush: asked.Follow,
		ResponseChecker: genericrest.NewGenericHttpResponseChecker(corev1.Resource("pods/log"), name),
		RedirectChecker: genericrest.PreventRedirects,
	}
	// A pod that has no node has an empty log, and that is what a streamer with no location gives.
	if pod.Spec.NodeName != "" {
		streamer.Location, err = l.location(ctx, pod, "containerLogs", container, logQuery(asked))
	}
	return streamer, err
}

func ValidateLogOptions(asked *corev1.PodLogOptions) (errs field.ErrorList) {
	atLeast := func(name string, value *int64, least int64, detail string) {
		if value != nil && *value < least {
			errs = append(errs, field.Invalid(field.NewPath(name), *value, detail))
		}
	}
	atLeast("tailLines", asked.TailLines, 0, "must be greater than or equal to 0")
	atLeast("limitBytes", asked.LimitBytes, 1, "must be greater than 0")
	atLeast("sinceSeconds", asked.SinceSeconds, 1, "must be greater than 0")
	if asked.SinceSeconds != nil && asked.SinceTime != nil {
		errs = append(errs, field.Forbidden(field.NewPath(""), "at most one of `sinceTime` or `sinceSeconds` may be specified"))
	}
	return errs
}

func logQuery(asked *corev1.PodLogOptions) url.Values {
	query := url.Values{}
	for name, set := range map[string]bool{"follow": asked.Follow, "previous": asked.Previous, "timestamps": asked.Timestamps} {
		if set {
			query.Set(name, "true")
		}
	}
	for name, value := range map[string]*int64{"sinceSeconds": asked.SinceSeconds, "tailLines": asked.TailLines, "limitBytes": asked.LimitBytes} {
		if value != nil {
			query.Set(name, strconv.FormatInt(*value, 10))
		}
	}
	if asked.SinceTime != nil {
		query.Set("sinceTime", asked.SinceTime.Format(time.RFC3339))
	}
	return query
}
