//go:build linux && cgo

package runtime

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-streaming/pkg/streaming"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/image"
	"github.com/wherry-io/wherry/internal/runtime/cgroup"
	"github.com/wherry-io/wherry/internal/runtime/monitor"
	"github.com/wherry-io/wherry/internal/version"
)

// Name is what the runtime calls itself in CRI.
const Name = "wherry"

// maxRequestBytes is the size of message that CRI's clients allow themselves.
const maxRequestBytes = 16 << 20

// Network gives sandboxes their network, with the semantics of CNI's ADD and DEL.
type Network interface {
	Add(context.Context, *libcni.RuntimeConf) (types.Result, error)
	Del(context.Context, *libcni.RuntimeConf) error
}

// Config says where a runtime keeps things.
type Config struct {
	// Root is a folder that survives a reboot, and RunDir a short path that does not.
	// For user namespaces, everyone must be able to pass through the folders above RunDir.
	Root, RunDir string
	// CgroupParent is a cgroup that belongs to this runtime alone.
	CgroupParent string
	Images       *image.Store
	// Network may be nil, and then only sandboxes on the host's network can run.
	Network Network
}

// Runtime runs containers. Only one may be open on a Config at a time.
type Runtime struct {
	service *service
}

// service implements CRI's RuntimeService.
type service struct {
	cri.UnimplementedRuntimeServiceServer
	config   Config
	monitors *monitor.Pool
	events   events
	streams  streaming.Server
	// life ends with Serve. Work that must not stop halfway when a client gives up runs under it.
	life       context.Context
	background sync.WaitGroup
	// podGroups is held while a pod's cgroup is made or removed.
	podGroups sync.Mutex
	// limitProcesses is left until the first sandbox, which has to make the cgroup of all pods anyway.
	limitProcesses func()

	// mu guards the maps and the changing fields of what is in them. No I/O is done under it.
	mu         sync.Mutex
	sandboxes  map[string]*sandbox
	containers map[string]*container
	// names maps the name of everything that exists, or is being made, to its ID.
	names map[string]string
}

// Open reads what earlier runs left. It starts nothing, so there is nothing to close.
func Open(config Config) (*Runtime, error) {
	config, err := config.resolved()
	if err != nil {
		return nil, err
	}
	if config.Images == nil {
		return nil, errors.New("the runtime needs an image store")
	}
	if err := config.checkFormat(); err != nil {
		return nil, err
	}
	if err := config.checkUpperLayer(); err != nil {
		return nil, err
	}
	for _, dir := range config.folders() {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	if err := config.writeFormat(); err != nil {
		return nil, err
	}
	if err := cgroup.Delegate(); err != nil {
		return nil, fmt.Errorf("prepare cgroups: %w", err)
	}
	s := &service{
		config:     config,
		monitors:   monitor.NewPool(config.monitorsDir(), config.monitorsGroup()),
		sandboxes:  map[string]*sandbox{},
		containers: map[string]*container{},
		names:      map[string]string{},
	}
	s.limitProcesses = sync.OnceFunc(func() {
		if err := config.limitProcesses(); err != nil {
			klog.ErrorS(err, "The processes of all pods together cannot be limited")
		}
	})
	if err := s.load(); err != nil {
		return nil, err
	}
	return &Runtime{service: s}, nil
}

// Serve answers CRI on the listener until ctx ends, and leaves the containers running. It may be
// called once. Whoever can connect is root, so the listener must be closed to others.
func (r *Runtime) Serve(ctx context.Context, listener net.Listener) error {
	s := r.service
	ctx, cancel := context.WithCancel(ctx)
	s.life = ctx
	defer s.monitors.Close()
	defer s.background.Wait()
	defer cancel()

	stopStreams, err := s.serveStreams(ctx)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	defer stopStreams()
	s.resume()

	server := grpc.NewServer(grpc.WaitForHandlers(true), grpc.MaxRecvMsgSize(maxRequestBytes), grpc.UnaryInterceptor(failOnPanic))
	cri.RegisterRuntimeServiceServer(server, s)
	cri.RegisterImageServiceServer(server, &imageService{store: s.config.Images, root: s.config.Root})
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err = <-failed:
		cancel()
		server.Stop()
	case <-ctx.Done():
		server.Stop()
		<-failed //nolint:errcheck // it only says that the server was stopped
	}
	return err
}

func (s *service) Version(context.Context, *cri.VersionRequest) (*cri.VersionResponse, error) {
	return &cri.VersionResponse{Version: "0.1.0", RuntimeName: Name, RuntimeVersion: version.Wherry, RuntimeApiVersion: "v1"}, nil
}

func (s *service) Status(context.Context, *cri.StatusRequest) (*cri.StatusResponse, error) {
	network := &cri.RuntimeCondition{Type: cri.NetworkReady, Status: s.config.Network != nil}
	if !network.Status {
		network.Reason, network.Message = "NetworkPluginNotReady", errNoNetwork.Error()
	}
	return &cri.StatusResponse{
		Status:          &cri.RuntimeStatus{Conditions: []*cri.RuntimeCondition{{Type: cri.RuntimeReady, Status: true}, network}},
		RuntimeHandlers: []*cri.RuntimeHandler{{Features: &cri.RuntimeHandlerFeatures{RecursiveReadOnlyMounts: hasMountAttributes(), UserNamespaces: hasMountAttributes()}}},
		Features:        &cri.RuntimeFeatures{SupplementalGroupsPolicy: true, MountOptions: true},
	}, nil
}

func (s *service) RuntimeConfig(context.Context, *cri.RuntimeConfigRequest) (*cri.RuntimeConfigResponse, error) {
	return &cri.RuntimeConfigResponse{Linux: &cri.LinuxRuntimeConfiguration{CgroupDriver: cri.CgroupDriver_CGROUPFS}}, nil
}

// UpdateRuntimeConfig carries only the pod range, which is the Network's business.
func (s *service) UpdateRuntimeConfig(context.Context, *cri.UpdateRuntimeConfigRequest) (*cri.UpdateRuntimeConfigResponse, error) {
	return &cri.UpdateRuntimeConfigResponse{}, nil
}
