//go:build linux && cgo

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/wherry-io/wherry/internal/datadir"
)

const writers, registers, registerLabel = 12, 8, "register"

// mix keeps the objects there for most of the time, so that most writes are taken.
var mix = []verb{get, get, create, create, replace, replace, patch, patch, patch, patch, patch, remove}

func register(i int) string { return "r" + strconv.Itoa(i) }

// crashes is a control plane that is killed again and again, and its clients.
type crashes struct {
	*server
	history  *history
	values   atomic.Int64
	watchers []*follower
}

func newCrashes(t *testing.T) *crashes {
	c := &crashes{server: newServer(t), history: newHistory()}
	for _, events := range []int{0, 0, 7} {
		c.watchers = append(c.watchers, &follower{crashes: c, hangsUpAfter: events})
	}
	return c
}

// round starts the process, and kills it while it is being written to.
func (c *crashes) round(seed uint64) {
	c.up("--no-node")
	c.readAll()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	var writing, watching sync.WaitGroup
	var answered atomic.Int64
	for _, w := range c.watchers {
		watching.Go(func() { w.follow(ctx) })
	}
	enough, busy := 20+rand.New(rand.NewPCG(seed, writers)).Int64N(400), make(chan struct{})
	for i := range uint64(writers) {
		writing.Go(func() {
			random, last := rand.New(rand.NewPCG(seed, i)), map[string]*corev1.ConfigMap{}
			for c.send(ctx, mix[random.IntN(len(mix))], register(random.IntN(registers)), last) {
				if answered.Add(1) == enough {
					close(busy)
				}
			}
		})
	}
	select {
	case <-busy:
	case <-ctx.Done():
		c.t.Errorf("only %d requests were answered", answered.Load())
	}
	c.SignalWherry("KILL")
	writing.Wait()
	c.await("the process is gone", func() bool {
		_, held, err := datadir.Dir(c.DataDir).Holder()
		return err == nil && !held
	})
	c.history.processDied()
	cancel()
	watching.Wait()
}

// readAll shows what a start has kept, before any write can cover a loss.
func (c *crashes) readAll() {
	for i := range registers {
		if !c.send(c.t.Context(), get, register(i), map[string]*corev1.ConfigMap{}) {
			c.t.Fatal("the server does not answer")
		}
	}
}

// send makes one request, and reports whether it was answered. last is what this writer has seen of each object.
func (c *crashes) send(ctx context.Context, verb verb, name string, last map[string]*corev1.ConfigMap) bool {
	serial := c.values.Add(1)
	asked := call{verb: verb, name: name, value: strconv.FormatInt(serial, 10)}
	next := configMap(name, asked.value)
	// Sizes vary, so that the file grows and a write takes one page or several.
	next.Labels, next.Data["padding"] = map[string]string{registerLabel: ""}, strings.Repeat("x", int(serial%7*1500))
	if verb == replace && last[name] == nil {
		asked.verb = get
	}
	var got *corev1.ConfigMap
	var err error
	sent := c.history.now()
	switch api := c.configMaps(); asked.verb {
	case get:
		got, err = api.Get(ctx, name, metav1.GetOptions{})
	case create:
		got, err = api.Create(ctx, next, metav1.CreateOptions{})
	case replace:
		asked.expected, next.ResourceVersion = last[name].Data["value"], last[name].ResourceVersion
		got, err = api.Update(ctx, next, metav1.UpdateOptions{})
	case patch:
		got, err = api.Patch(ctx, name, types.MergePatchType, fmt.Appendf(nil, `{"data":{"value":%q}}`, asked.value), metav1.PatchOptions{})
	case remove:
		asked.value, err = "", api.Delete(ctx, name, metav1.DeleteOptions{})
	}
	var result answer
	_, isStatus := errors.AsType[*apierrors.StatusError](err)
	switch {
	case err == nil && got != nil:
		last[name], result.value = got, got.Data["value"]
		c.history.saw(c.writeOf(got))
	case err == nil, asked.verb == get && apierrors.IsNotFound(err):
	case apierrors.IsNotFound(err), apierrors.IsAlreadyExists(err), apierrors.IsConflict(err) && asked.verb == replace:
		result.outcome = refused
	case apierrors.IsConflict(err):
		return true // it lost a race with a deletion, which tells nothing, and must change nothing
	case isStatus:
		c.t.Errorf("%+v: %v", asked, err)
		return false
	default:
		result.outcome = unanswered
	}
	c.history.request(sent, asked, result)
	return result.outcome != unanswered
}

func (c *crashes) version(text string) uint64 {
	version, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		c.t.Error(err)
	}
	return version
}

func (c *crashes) writeOf(stored *corev1.ConfigMap) write {
	return write{c.version(stored.ResourceVersion), stored.Name, stored.Data["value"]}
}

// follower keeps its place across restarts, and lists again only when it is told to.
type follower struct {
	*crashes
	// hangsUpAfter so many events, if not 0, and resumes.
	hangsUpAfter int
	stream       *stream
	reached      atomic.Uint64
}

// follow returns when the server cannot be reached.
func (f *follower) follow(ctx context.Context) {
	for (f.stream != nil || f.list(ctx)) && f.watch(ctx) {
	}
}

func (f *follower) list(ctx context.Context) bool {
	sent := f.history.now()
	list, err := f.configMaps().List(ctx, metav1.ListOptions{LabelSelector: registerLabel})
	if err != nil {
		return false
	}
	f.stream = &stream{from: f.version(list.ResourceVersion), listed: map[string]string{}}
	for _, item := range list.Items {
		f.stream.listed[item.Name] = item.Data["value"]
		f.history.saw(f.writeOf(&item))
	}
	for i := range registers {
		f.history.request(sent, call{verb: get, name: register(i)}, answer{value: f.stream.listed[register(i)]})
	}
	f.history.add(f.stream)
	f.reached.Store(f.stream.from)
	return true
}

func (f *follower) watch(ctx context.Context) bool {
	w, err := f.configMaps().Watch(ctx, metav1.ListOptions{LabelSelector: registerLabel, ResourceVersion: strconv.FormatUint(f.reached.Load(), 10)})
	if err != nil {
		return false
	}
	defer w.Stop()
	count := 0
	for e := range w.ResultChan() {
		stored, isChange := e.Object.(*corev1.ConfigMap)
		if !isChange {
			err := apierrors.FromObject(e.Object)
			if apierrors.IsResourceExpired(err) || apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) {
				f.stream = nil
			}
			return f.stream == nil
		}
		change := f.writeOf(stored)
		if e.Type == watch.Deleted {
			change.value = ""
		}
		f.stream.events = append(f.stream.events, event{e.Type, change})
		f.history.saw(change)
		f.reached.Store(change.version)
		if count++; count == f.hangsUpAfter {
			return true
		}
	}
	return false
}

// finish reads what the last kill has left, and sees that every watcher gets as far as a last write.
func (c *crashes) finish() {
	c.up("--no-node")
	c.readAll()
	ctx, cancel := context.WithCancel(c.t.Context())
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	for _, w := range c.watchers {
		watching.Go(func() { w.follow(ctx) })
	}
	last := map[string]*corev1.ConfigMap{}
	c.send(ctx, create, register(0), last)
	c.send(ctx, patch, register(0), last)
	end := c.writeOf(last[register(0)]).version
	c.await("the watchers have the last write", func() bool {
		return !slices.ContainsFunc(c.watchers, func(w *follower) bool { return w.reached.Load() < end })
	})
}

func TestKillsLoseNothing(t *testing.T) {
	t.Parallel()
	c := newCrashes(t)
	for round := range uint64(*kills) {
		c.round(round)
	}
	c.finish()
	check(t, c.history.check())
	t.Logf("%d kills: %v", *kills, c.history)

	longest := slices.MaxFunc(c.history.streams, func(a, b *stream) int { return len(a.events) - len(b.events) })
	whole := longest.events
	if len(whole) < 3 {
		t.Fatalf("no watch saw more than %d events", len(whole))
	}
	for want, spoilt := range map[error][]event{errWatchSkipped: whole[1:], errWatchRepeated: slices.Concat(whole[:2], whole[1:])} {
		if longest.events = spoilt; !errors.Is(c.history.check(), want) {
			t.Errorf("the check does not notice when %v", want)
		}
	}
}

// This is what a disk does that lies about having flushed.
func TestTheCheckNoticesAStoreThatWentBack(t *testing.T) {
	t.Parallel()
	c := newCrashes(t)
	c.round(1)
	earlier := filepath.Join(t.TempDir(), "earlier")
	check(t, os.CopyFS(earlier, os.DirFS(c.DataDir)))
	c.round(2)
	c.Run("cp", "-r", earlier+"/.", c.DataDir)
	c.round(3)
	c.finish()
	for _, want := range []error{errNotLinear, errVersionReused} {
		if err := c.history.check(); !errors.Is(err, want) {
			t.Errorf("the check gives %v, and does not find that %v", err, want)
		}
	}
}
