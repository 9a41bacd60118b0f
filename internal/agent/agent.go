//go:build linux

// Package agent runs the pods that are bound to one node. It speaks to the API server and to a
// container runtime, and leaves every decision to package podlife.
package agent

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/wherry-io/wherry/internal/agent/crispec"
	"github.com/wherry-io/wherry/internal/agent/podfiles"
	"github.com/wherry-io/wherry/internal/agent/rotate"
	"github.com/wherry-io/wherry/internal/agent/serve"
	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/decide/mesh"
	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/latest"
	"github.com/wherry-io/wherry/internal/loop"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/survive"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/volume"
	"github.com/wherry-io/wherry/internal/wallclock"
)

const (
	maxCRIAnswer = 16 << 20
	// ownRuntime is the name that the built-in runtime gives.
	ownRuntime = "wherry"
)

// Config is one node's agent.
type Config struct {
	Name string
	// Address and Settings may change while the agent runs.
	Address  *latest.Value[netip.Addr]
	Settings *latest.Value[config.State]
	Mesh     mesh.Self
	// DNS is the address of the cluster's name server, and Domain is empty for cluster.local.
	DNS    netip.Addr
	Domain string
	// Fence returns once a pod's network policies are in force at its address.
	Fence func(context.Context, *corev1.Pod, netip.Addr) error
	// Socket is where the container runtime serves CRI.
	Socket string
	// RuntimeClient makes the client for a connection to it.
	RuntimeClient func(grpc.ClientConnInterface) cri.RuntimeServiceClient
	// Files must be open.
	Files podfiles.Store
	// SeccompDir holds the profiles that pods name as Localhost.
	SeccompDir string
	// Manifests holds the files of static pods.
	Manifests string

	// Client and Source act as the node's user. Source must not follow pods yet.
	Client *client.Client
	Source *live.Source
	// Marker may set any label or taint of the Node. It is nil in a node that has joined.
	Marker *client.Client
	// Volumes must be running. Storage may follow claims and volumes, which a node's own user could only poll.
	Volumes *volume.Manager
	Storage *live.Source

	// Port is where servers ask for logs, streams and metrics.
	Port      net.Listener
	Serving   func(*tls.ClientHelloInfo) (*tls.Certificate, error)
	ClientCAs *x509.CertPool
}

type agent struct {
	Config
	runtime cri.RuntimeServiceClient
	images  cri.ImageServiceClient
	terms   atomic.Pointer[terms]
	events  *loop.Recorder
	logs    *rotate.Rotator
	guard   *guard
	running sync.WaitGroup

	mu      sync.Mutex
	workers map[types.UID]*worker
	// statics are the static pods that have workers. staticsChanged tells of a change to a mirror, or a worker's end.
	statics        map[view.Key]*corev1.Pod
	staticsChanged chan struct{}

	// These tell that the node has something new to say.
	volumesChanged, termsChanged, imagesChanged chan struct{}
	// listedImages has the IDs of the images that the runtime had when the Node was last described.
	listedImages atomic.Pointer[[]string]

	// userRanges is held while a pod is given its user IDs.
	userRanges sync.Mutex

	// admission has pods admitted one at a time, and guards the size that each is granted.
	admission sync.Mutex
	admitted  map[types.UID]podlife.Size
}

// Run runs the node's pods until ctx ends, and leaves them running.
func Run(ctx context.Context, config Config) error {
	conn, err := grpc.NewClient("unix://"+config.Socket,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithIdleTimeout(0),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxCRIAnswer)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: firstRetry, Multiplier: 2, MaxDelay: slowestRetry}, MinConnectTimeout: slowestRetry,
		}))
	if err != nil {
		return err
	}
	a := &agent{
		Config: config, runtime: config.RuntimeClient(conn), images: cri.NewImageServiceClient(conn),
		events:  loop.NewRecorder(config.Client, "kubelet", config.Name),
		workers: map[types.UID]*worker{}, admitted: map[types.UID]podlife.Size{}, guard: newGuard(),
		statics: map[view.Key]*corev1.Pod{}, staticsChanged: make(chan struct{}, 1), volumesChanged: make(chan struct{}, 1),
		termsChanged: make(chan struct{}, 1), imagesChanged: make(chan struct{}, 1),
	}
	defer a.events.Close()
	working, stop := context.WithCancelCause(ctx)
	stop(a.run(working, stop))
	a.running.Wait()
	if ctx.Err() != nil {
		return conn.Close()
	}
	return errors.Join(context.Cause(working), conn.Close())
}

func (a *agent) run(ctx context.Context, fail context.CancelCauseFunc) error {
	a.Source.FollowWhere(core.Pod.Resource(), fields.OneTermEqualSelector("spec.nodeName", a.Name))
	a.Source.Follow(core.Service.Resource())
	a.Storage.Follow(storageKinds...)
	defer a.Source.FollowOne(core.Node.Resource(), "", a.Name)()

	runtime, err := a.runtime.Version(ctx, &cri.VersionRequest{})
	if err != nil {
		return fmt.Errorf("reach the container runtime at %s: %w", a.Socket, err)
	}
	machine, err := describeMachine(a.Files.Disk)
	if err != nil {
		return err
	}
	machine.NodeInfo.ContainerRuntimeVersion = runtime.RuntimeName + "://" + runtime.RuntimeVersion
	host := podlife.Host{Runtime: runtime.RuntimeName, BoundsPods: runtime.RuntimeName == ownRuntime}
	state, err := a.runtime.Status(ctx, &cri.StatusRequest{})
	if err != nil {
		return fmt.Errorf("ask the container runtime what it can do: %w", err)
	}
	host.RecursiveReadOnly = slices.ContainsFunc(state.RuntimeHandlers, func(h *cri.RuntimeHandler) bool {
		return h.Name == "" && h.GetFeatures().GetRecursiveReadOnlyMounts()
	})
	if err := a.setTerms(a.Settings.Get().Node, a.Address.Get(), machine.Capacity, host); err != nil {
		return err
	}

	if a.logs, err = rotate.New(a.terms.Load().logLimits()); err != nil {
		return err
	}
	a.running.Go(func() { a.logs.Run(ctx) })
	machine.DaemonEndpoints.KubeletEndpoint.Port = int32(a.Port.Addr().(*net.TCPAddr).Port)
	port := serve.Server{Node: a.Name, API: a.Client, Runtime: a.runtime, Find: a.find, Usage: a.serveUsage, Serving: a.Serving, ClientCAs: a.ClientCAs}
	a.running.Go(func() { fail(port.Serve(ctx, a.Port)) })
	a.note(ctx, a.shortages())
	a.keep(ctx, func(ctx context.Context) { a.register(ctx, machine) })
	a.keep(ctx, a.renewLease)
	a.keep(ctx, a.followRuntime)

	if err := a.Source.Sync(ctx, core.Pod.Resource(), core.Service.Resource()); err != nil {
		return err
	}
	if err := a.Storage.Sync(ctx, storageKinds...); err != nil {
		return err
	}
	defer a.followStorage()()
	defer a.followAPI(ctx)()
	defer wallclock.OnJump(func() { a.eachWorker(func(w *worker) { w.tell(func(n *news) { n.jumped = true }) }) })()
	sandboxes, err := a.sandboxes(ctx)
	if err != nil {
		return err
	}
	if err := a.keepStaticPods(ctx, sandboxes); err != nil {
		return err
	}
	if err := a.adoptOrphans(ctx, sandboxes); err != nil {
		return err
	}
	a.keep(ctx, a.followTerms)
	a.keep(ctx, a.watchLimits)
	survive.Run(ctx, a.watchLevels)
	return nil
}

// sandboxes returns the names of the pods that the runtime has.
func (a *agent) sandboxes(ctx context.Context) (map[types.UID]view.Key, error) {
	listed, err := a.runtime.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	if err != nil {
		return nil, fmt.Errorf("list the runtime's pods: %w", err)
	}
	pods := map[types.UID]view.Key{}
	for _, sandbox := range listed.Items {
		// The UID becomes the name of a folder to delete.
		if uid := sandbox.Labels[crispec.PodUID]; uid != "." && filepath.IsLocal(uid) && filepath.Base(uid) == uid {
			pods[types.UID(uid)] = core.Pod.Key(sandbox.GetMetadata().GetNamespace(), sandbox.GetMetadata().GetName())
		}
	}
	return pods, nil
}

// adoptOrphans gives a worker to what is left of pods that were deleted while no agent ran.
func (a *agent) adoptOrphans(ctx context.Context, sandboxes map[types.UID]view.Key) error {
	uids, err := a.Files.Pods()
	if err != nil {
		return err
	}
	uids = slices.AppendSeq(append(uids, a.Volumes.Pods()...), maps.Keys(sandboxes))
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, uid := range uids {
		if a.workers[uid] == nil {
			pod := &corev1.Pod{}
			pod.UID = uid
			a.startWorker(ctx, pod, true)
		}
	}
	return nil
}

// find answers the node's port.
func (a *agent) find(namespace, name string) (serve.Pod, bool) {
	pod, _ := core.Pod.Get(a.Source, namespace, name)
	if pod == nil {
		return serve.Pod{}, false
	}
	if w := a.worker(a.localUID(pod)); w != nil {
		return w.served(), true
	}
	return serve.Pod{}, false
}

func (a *agent) worker(uid types.UID) *worker {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.workers[uid]
}

func (a *agent) eachWorker(visit func(*worker)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, w := range a.workers {
		visit(w)
	}
}
