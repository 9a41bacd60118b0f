package podlife_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/decide/pressure"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/simulate/transcript"
)

// TestTranscripts plays testdata/*.txt. A line in the first column is a command, indented lines are
// its YAML, and lines that start with "|" are what followed. The node has the images app:1 and app:2.
//
//	pod [VERB...]                start over with a new pod, and these verbs stalled
//	ConfigMap, Secret...         create or replace an object of one of the readKinds
//	remount [died|DURATION]      doubt the external volumes; they were replaced, or are to be renewed after that time
//	set-image CONTAINER IMAGE    change the pod
//	resize [CONTAINER]           set the resources of a container, or of the pod
//	debug                        add an ephemeral container
//	neighbour CPU                have the node's other pods ask for this much
//	condition TYPE STATUS        write a condition, as another controller would
//	delete SECONDS, vanish       delete the pod gracefully, or by force
//	exit CONTAINER CODE          end a run
//	load IMAGE [USER]            put an image on the node
//	fail VERB FAULT MESSAGE      have such actions fail; "-" is no fault
//	stall VERB                   leave such actions under way
//	mend VERB                    end the failing or stalling
//	break-sandbox                make the sandbox not ready
//	evict, fill-disk             evict the pod for want of memory, or make the node short of disk
//	crash, down                  restart the agent, or the agent and the runtime with nothing kept
//	advance DURATION             move the clock
//	jump DURATION                set the clock, forwards or back
//	reasons, conditions, env     print those of the last decision or start
//	sizes                        print the resources in the status
func TestTranscripts(t *testing.T) { transcript.Check(t, play) }

type player struct {
	*world
	t       *testing.T
	out     strings.Builder
	stalled map[podlife.Verb]bool
	env     podlife.Environment
}

func play(t *testing.T, transcript string) string {
	p := &player{t: t}
	lines := slices.Collect(strings.Lines(transcript))
	for i := 0; i < len(lines); i++ {
		command, body := lines[i], ""
		if strings.HasPrefix(command, "|") {
			continue
		}
		for ; i+1 < len(lines) && strings.HasPrefix(lines[i+1], "  "); i++ {
			body += lines[i+1]
		}
		p.out.WriteString(command + body)
		if words := strings.Fields(command); len(words) > 0 && words[0] != "#" {
			p.do(words[0], words[1:], body)
			p.check(p.settle(p.isStalled))
		}
	}
	return p.out.String()
}

func (p *player) check(err error) {
	if err != nil {
		p.t.Fatalf("%v\n%s", err, p.out.String())
	}
}

func (p *player) isStalled(a podlife.Action) bool { return p.stalled[a.Verb] }

func (p *player) say(format string, args ...any) {
	fmt.Fprintf(&p.out, "| %v %s\n", p.now.Sub(epoch), fmt.Sprintf(format, args...))
}

func (p *player) number(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	p.check(err)
	return n
}

func (p *player) do(command string, args []string, body string) {
	switch command {
	case "pod":
		p.world, p.stalled = newWorld(), map[podlife.Verb]bool{}
		p.onAction, p.onEvent = p.sayAction, p.sayEvent
		for _, verb := range args {
			p.stalled[podlife.Verb(verb)] = true
		}
		pod := &corev1.Pod{}
		p.check(yaml.UnmarshalStrict([]byte(body), pod))
		p.create(pod)
	case "evict":
		p.Eviction = pressure.LowOn{Resource: corev1.ResourceMemory, Threshold: 100 << 20, Available: 1 << 20}
	case "fill-disk":
		p.ShortOfDisk = true
	case "remount":
		if slices.Contains(args, "died") {
			p.mounted.Replaced = p.now
		} else if len(args) > 0 {
			life, err := time.ParseDuration(args[0])
			p.check(err)
			p.mounted.Renew = p.now.Add(life)
		}
		p.memory.Remount()
	case "set-image":
		p.edit(func(pod *corev1.Pod) {
			for c := range podlife.Containers(pod) {
				if c.Name == args[0] {
					c.Image = args[1]
				}
			}
		})
	case "resize":
		var resources corev1.ResourceRequirements
		p.check(yaml.UnmarshalStrict([]byte(body), &resources))
		p.edit(func(pod *corev1.Pod) {
			if pod.Generation++; len(args) == 0 {
				pod.Spec.Resources = &resources
			}
			for c := range podlife.Containers(pod) {
				if slices.Contains(args, c.Name) {
					c.Resources = resources
				}
			}
		})
	case "debug":
		var c corev1.EphemeralContainer
		p.check(yaml.UnmarshalStrict([]byte(body), &c))
		p.edit(func(pod *corev1.Pod) {
			pod.Spec.EphemeralContainers = append(pod.Spec.EphemeralContainers, c)
			core.Pod.Default(pod)
		})
	case "neighbour":
		asked := corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(args[0])}}
		p.others = []*corev1.Pod{{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: asked}}}}}
	case "condition":
		p.edit(func(pod *corev1.Pod) {
			core.SetPodCondition(&pod.Status, corev1.PodCondition{Type: corev1.PodConditionType(args[0]), Status: corev1.ConditionStatus(args[1])}, p.now)
		})
	case "delete":
		p.delete(p.number(args[0]))
	case "vanish":
		p.Gone = true
	case "exit":
		p.exit(func(run podlife.Run) bool { return run.Container == args[0] }, int32(p.number(args[1])))
	case "load":
		p.images[args[0]] = &podlife.Image{ID: "loaded", Username: strings.Join(args[1:], "")}
	case "fail":
		p.faults[podlife.Verb(args[0])] = podlife.Outcome{Fault: podlife.Fault(strings.Trim(args[1], "-")), Err: errors.New(strings.Join(args[2:], " "))}
		delete(p.stalled, podlife.Verb(args[0]))
	case "stall":
		p.stalled[podlife.Verb(args[0])] = true
	case "mend":
		delete(p.stalled, podlife.Verb(args[0]))
		delete(p.faults, podlife.Verb(args[0]))
	case "break-sandbox":
		p.Sandboxes[len(p.Sandboxes)-1].Ready = false
	case "down":
		p.Shown = podlife.Shown{}
		p.crash()
	case "crash":
		p.crash()
	case "jump":
		d, err := time.ParseDuration(args[0])
		p.check(err)
		p.now = p.now.Add(d)
		p.memory.ClockJumped(p.now)
	case "advance":
		d, err := time.ParseDuration(args[0])
		p.check(err)
		p.check(p.advance(d, p.isStalled))
	default:
		if i := slices.IndexFunc(readKinds, func(k kind.Kind) bool { return k.Resource().Kind.Kind == command }); i >= 0 {
			p.put(readKinds[i], body)
		} else {
			p.show(command)
		}
	}
}

func (p *player) put(declared kind.Kind, body string) {
	obj := declared.New()
	p.check(yaml.UnmarshalStrict([]byte(body), obj))
	declared.Default(obj)
	if declared.Resource().Namespaced {
		obj.SetNamespace("ns")
	}
	obj.SetResourceVersion(p.next())
	p.objects.Put(declared.Resource().Kind, obj)
}

func (p *player) show(what string) {
	switch what {
	case "reasons":
		for _, r := range p.decision.Reasons {
			p.say("%s: %s", r.Code(), r.Explain())
		}
	case "conditions":
		for _, c := range p.Pod.Status.Conditions {
			p.say("%s", strings.TrimSpace(fmt.Sprintf("%s=%s since %v %s %s", c.Type, c.Status, c.LastTransitionTime.Sub(epoch), c.Reason, c.Message)))
		}
	case "sizes":
		if whole := p.Pod.Status.Resources; whole != nil {
			p.say("pod: granted %s, has %s up to %s", amounts(p.Pod.Status.AllocatedResources), amounts(whole.Requests), amounts(whole.Limits))
		}
		for _, c := range p.Pod.Status.ContainerStatuses {
			p.say("%s: granted %s, has %s up to %s", c.Name, amounts(c.AllocatedResources), amounts(c.Resources.Requests), amounts(c.Resources.Limits))
		}
	case "env":
		for _, name := range slices.Sorted(maps.Keys(p.env)) {
			p.say("%s=%s", name, p.env[name])
		}
	default:
		p.t.Fatalf("no command %q", what)
	}
}

func amounts(list corev1.ResourceList) string { return fmt.Sprintf("%v/%v", list.Cpu(), list.Memory()) }

func (p *player) sayEvent(event plan.Event) {
	if event.Warning || event.Reason == "Killing" || event.Reason == "BackOff" {
		p.say("event %s: %s", event.Reason, event.Message)
	}
}

func (p *player) sayAction(a podlife.Action) {
	switch a.Verb {
	case podlife.FindImage:
	case podlife.Report:
		p.say("report %s", summary(&a.Write.Object.(*corev1.Pod).Status))
	case podlife.Start:
		p.env = a.Env
		line := fmt.Sprintf("start %s#%d", a.Target, a.Run.Attempt)
		if a.Joins != "" {
			line += " beside " + a.Joins
		}
		for _, volume := range slices.Sorted(maps.Keys(a.VolumeImages)) {
			line += " " + volume + "=" + a.VolumeImages[volume].ID
		}
		for _, volume := range slices.Sorted(maps.Keys(a.Mounted)) {
			line += fmt.Sprintf(" %s=%s(readOnly=%t)", volume, a.Mounted[volume].Path, a.Mounted[volume].ReadOnly)
		}
		p.say("%s", line)
	case podlife.ResizePod:
		p.say("resize-pod up to %s", amounts(a.Bounds.Limits))
	case podlife.Stop:
		p.say("stop %s within %v", a.Target, a.Deadline.Sub(p.now))
	case podlife.StopSandbox, podlife.RemoveSandbox:
		p.say("%s", a.Verb)
	case podlife.Mount:
		line := "mount " + a.Target
		for _, file := range a.Files {
			if file.Token != nil {
				file.Data = a.Tokens.ByPath[file.Path]
			}
			line += fmt.Sprintf(" %s(%o)=%q", file.Path, uint32(file.Mode), file.Data)
		}
		p.say("%s", line)
	default:
		p.say("%s", strings.TrimSpace(string(a.Verb)+" "+a.Target))
	}
}

func isReady(status *corev1.PodStatus) bool {
	return slices.ContainsFunc(status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func summary(status *corev1.PodStatus) string {
	words := []string{string(status.Phase), status.Reason, status.PodIP}
	if isReady(status) {
		words = append(words, "Ready")
	}
	for _, c := range status.Conditions {
		if c.Type == corev1.PodResizePending || c.Type == corev1.PodResizeInProgress {
			words = append(words, fmt.Sprintf("%s(%s)", c.Type, c.Reason))
		}
	}
	for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses) {
		state := "running"
		if waiting := c.State.Waiting; waiting != nil {
			state = waiting.Reason
		} else if ended := c.State.Terminated; ended != nil {
			state = fmt.Sprintf("%s(%d)", ended.Reason, ended.ExitCode)
		}
		if last := c.LastTerminationState.Terminated; last != nil {
			state += fmt.Sprintf(",restarts=%d,last=%d", c.RestartCount, last.ExitCode)
		}
		words = append(words, c.Name+"="+state)
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}
