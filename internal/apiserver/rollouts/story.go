package rollouts

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	osappsv1 "github.com/openshift/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/wherry-io/wherry/internal/decide/workload"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/view"
)

// story is the log of a rollout, which has no deployer pod to write one: a line for each stage, and the output of its hooks.
type story struct {
	logs
	config   *osappsv1.DeploymentConfig
	revision workload.Revision
	options  corev1.PodLogOptions
}

func (*story) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

func (s *story) DeepCopyObject() runtime.Object { return new(*s) }

func (s *story) InputStream(ctx context.Context, _, _ string) (stream io.ReadCloser, flush bool, mimeType string, err error) {
	reader, writer := io.Pipe()
	// A write fails once the reader is closed, and a wait once the request has ended.
	go func() { _ = writer.CloseWithError(s.tell(ctx, writer)) }()
	return reader, s.options.Follow, "text/plain", nil
}

func (s *story) tell(ctx context.Context, out io.Writer) error {
	stages := workload.Stages(&s.config.Spec.Strategy)
	for i, stage := range stages {
		reached := func() bool { return s.revision.Complete() || slices.Index(stages, s.revision.Progress().Stage) >= i }
		if s.await(ctx, reached); !reached() {
			break
		}
		if _, err := fmt.Fprintf(out, "--> %s\n", s.heading(stage)); err != nil {
			return err
		}
		if hook, isHook := stage.Hook(&s.config.Spec.Strategy); stage == workload.Deploy || isHook && hook.ExecNewPod != nil {
			if err := s.quote(ctx, out, stage); err != nil {
				return err
			}
		}
	}
	s.await(ctx, func() bool { return false })
	ending := "--> The rollout is still under way"
	if s.revision.Complete() {
		ending = "--> Success"
	} else if s.revision.Failed() {
		ending = "error: " + cmp.Or(s.revision.Cause(), "the rollout has failed")
	}
	_, err := fmt.Fprintln(out, ending)
	return err
}

func (s *story) heading(stage workload.Stage) string {
	hook, _ := stage.Hook(&s.config.Spec.Strategy)
	switch stage {
	case workload.StopOld:
		return "Stopping the old pods"
	case workload.StartNew:
		return "Starting the pods of " + s.revision.Name
	case workload.Replace:
		return "Replacing the old pods with those of " + s.revision.Name
	}
	if stage == workload.Deploy || hook.ExecNewPod != nil {
		return fmt.Sprintf("%s: Running pod %s", stage, stage.PodName(s.revision.Name))
	}
	heading := string(stage) + ": Tagging"
	for _, tag := range hook.TagImages {
		heading += " " + openshift.ReferredTag(s.revision.Namespace, tag.To).String()
	}
	return heading
}

// await follows the rollout until it has come far enough, has ended or is gone. A log that is not followed waits for nothing.
func (s *story) await(ctx context.Context, enough func() bool) {
	if !s.options.Follow || s.revision.Ended() {
		return
	}
	// The log ends with the request, whatever is written then.
	_ = s.Source.Until(ctx, func(v view.View) bool {
		rc, presence := core.ReplicationController.Get(v, s.revision.Namespace, s.revision.Name)
		if presence != view.Found || rc.UID != s.revision.UID {
			return true
		}
		s.revision = workload.Revision{ReplicationController: rc}
		return s.revision.Ended() || enough()
	})
}

// quote copies the output of a stage's pod, and tells if that has failed.
func (s *story) quote(ctx context.Context, out io.Writer, stage workload.Stage) error {
	pod := func() *corev1.Pod {
		pod, _ := s.revision.PodOf(s.Source, stage)
		return pod
	}
	started := func() bool {
		pod := pod()
		return pod != nil && pod.Status.Phase != corev1.PodPending
	}
	passed := func() bool { return s.revision.Progress().Stage != stage }
	if s.await(ctx, func() bool { return started() || passed() }); !started() {
		return nil
	}
	if err := s.copyLog(ctx, out, stage.PodName(s.revision.Name)); err != nil {
		if _, err := fmt.Fprintf(out, "--> %s: Its log cannot be read: %v\n", stage, err); err != nil {
			return err
		}
	}
	s.await(ctx, passed)
	if ended := pod(); ended != nil && ended.Status.Phase == corev1.PodFailed {
		_, err := fmt.Fprintf(out, "--> %s: Failed: it %s\n", stage, workload.HowItEnded(ended))
		return err
	}
	return nil
}

func (s *story) copyLog(ctx context.Context, out io.Writer, pod string) error {
	log, err := s.PodLogs.Get(request.WithNamespace(ctx, s.revision.Namespace), pod, &s.options)
	if err != nil {
		return err
	}
	stream, _, _, err := log.(rest.ResourceStreamer).InputStream(ctx, "", "")
	if err != nil || stream == nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	_, err = io.Copy(out, stream)
	return err
}
