//go:build linux && cgo

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/cluster"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/detach"
	"github.com/wherry-io/wherry/internal/footprint"
	"github.com/wherry-io/wherry/internal/member"
	"github.com/wherry-io/wherry/internal/network"
	"github.com/wherry-io/wherry/internal/node"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/service"
	"github.com/wherry-io/wherry/internal/store"
	"github.com/wherry-io/wherry/internal/store/etcd"
)

// startLimit is far more than a start takes, and keeps a script from waiting for ever.
const startLimit = 2 * time.Minute

var (
	errInterrupted = errors.New("interrupted")
	errTerminated  = errors.New("terminated")
)

type upOptions struct {
	detach, noNode         bool
	listen, configFile     string
	podCIDR, serviceCIDR   string
	runtime, cloudProvider string
	etcd                   etcdFlags
	// given tells whether a flag was on the command line, where it wins over the file.
	given func(flag string) bool
}

func upCommand() *cobra.Command {
	var options upOptions
	command := &cobra.Command{
		Use:   "up",
		Short: "Run a cluster",
		Long: `Run a cluster, with this machine as its node.

Ctrl-C stops the cluster and its containers, as "wherry down" does. After SIGTERM or a crash
the containers keep running, and the next "wherry up" adopts them.`,
		Args: noArguments,
		RunE: func(command *cobra.Command, _ []string) error {
			if options.detach {
				detach.Run()
			}
			options.given = command.Flags().Changed
			dir, err := dataDir(command)
			if err != nil {
				return err
			}
			return (&session{folderUse: folderUse{dir: dir}, options: options}).run(command.Context())
		},
	}
	flags := command.Flags()
	flags.BoolVarP(&options.detach, "detach", "d", false, "return once the cluster is usable, and leave it running")
	flags.BoolVar(&options.noNode, "no-node", false, "run the control plane alone, which needs no root")
	flags.StringVar(&options.listen, "listen", "127.0.0.1:6443", "the `address:port` of the API; port 0 picks a free one")
	flags.StringVar(&options.configFile, "config", "", "a `file` of settings, as \"wherry config defaults\" prints it")
	flags.StringVar(&options.podCIDR, "pod-cidr", "", "the `range` of pod addresses, kept from the first start (default "+config.PodRange().Usual.String()+")")
	flags.StringVar(&options.serviceCIDR, "service-cidr", "", "the `range` of service addresses, kept from the first start (default "+cluster.DefaultServiceCIDR+")")
	flags.StringVar(&options.runtime, "runtime", "", "the `socket` of a containerd to run the pods, or "+builtIn+"; kept for later starts (default "+builtIn+")")
	flags.StringVar(&options.cloudProvider, "cloud-provider", "", "`external` leaves the node's set-up and load balancers to a cloud controller, and none does not; kept for later starts")
	options.etcd.addTo(command)
	command.MarkFlagsMutuallyExclusive("runtime", "no-node")
	return command
}

// session is one run of a cluster, from the checks before it to the cleaning after.
type session struct {
	folderUse
	options upOptions

	configured config.File
	// follower is nil if there is no file to follow.
	follower *config.Follower
	listener net.Listener
	log      *logFile
	store    *store.DB
	// etcd is nil with the embedded store, and store with etcd.
	etcd    *etcd.Client
	cluster *cluster.Cluster
}

var errSlowStart = fmt.Errorf("the cluster did not start in %s", startLimit)

func (s *session) run(ctx context.Context) error {
	ctx, stop := untilSignal(ctx)
	defer stop()
	defer s.closeEtcd()
	if err := s.check(ctx); err != nil {
		return err
	}
	s.follower = newFollower(s.options.configFile, s.configured, overridden(s.options.given))
	lock, err := s.lock()
	if err != nil {
		return errors.Join(err, s.listener.Close())
	}
	defer lock.Release()

	footprint.Manage()
	began := time.Now()
	if err := s.start(ctx, lock); err != nil {
		if errors.Is(err, errSlowStart) {
			// Undoing a first start deletes the log.
			err = fmt.Errorf("%w; its log ends with:\n%s", err, lastLines(s.dir.Log()))
		}
		return errors.Join(s.configured.Locate(err), s.close(), s.undoStart())
	}
	defer followFile(ctx, s.dir, s.follower)()
	defer inBackground(ctx, func(ctx context.Context) { keepKubeconfig(ctx, s.dir, s.cluster) })()
	if err := errors.Join(s.announce(time.Since(began)), service.Ready()); err != nil {
		return errors.Join(err, s.close())
	}
	select {
	case <-ctx.Done():
	case <-s.cluster.Done():
	}
	err = s.close()
	if errors.Is(context.Cause(ctx), errInterrupted) {
		return errors.Join(err, takeNodeDown(s.dir, s.settings))
	}
	return err
}

// untilSignal returns a context that the first SIGINT or SIGTERM ends. A second one ends the process.
func untilSignal(parent context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		defer signal.Stop(signals)
		select {
		case received := <-signals:
			cancel(map[os.Signal]error{syscall.SIGINT: errInterrupted, syscall.SIGTERM: errTerminated}[received])
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

func (s *session) start(ctx context.Context, lock *datadir.Lock) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, startLimit, errSlowStart)
	defer cancel()
	defer showWhileSlow("Starting the cluster")()
	fetched, err := s.sharedAuthority(ctx)
	if err != nil {
		return err
	}
	if s.settings != s.before {
		if err := s.dir.Write(s.settings); err != nil {
			return err
		}
	}
	if fetched != nil {
		if err := fetched.Save(s.dir.Authority()); err != nil {
			return err
		}
	}
	if err := lock.PublishPID(); err != nil {
		return err
	}
	if s.log, err = openLog(s.dir); err != nil {
		return err
	}
	config := cluster.Config{Settings: s.configured, Listener: s.listener, PodCIDR: s.settings.PodCIDR, ServiceCIDR: s.settings.ServiceCIDR, Domain: s.settings.Domain}
	config.HostAddress = network.HostAddress
	if pinned, err := netip.ParseAddr(s.configured.Node.Address); err == nil {
		config.HostAddress = func() netip.Addr { return pinned }
	}
	if config.Authority, err = pki.OpenAuthority(s.dir.Authority()); err != nil {
		return err
	}
	if s.etcd != nil {
		config.Shared = &cluster.Shared{Etcd: s.etcd, ID: serverID(s.dir)}
	} else if s.store, err = store.Open(s.dir.Store()); err != nil {
		return withWayBack(s.dir, err)
	}
	config.Store = s.store
	if !s.options.noNode {
		var prepared func() error
		machine := configuredNode(s.dir, s.settings, s.configured.Node)
		bound := s.listener.Addr().(*net.TCPAddr).AddrPort().Addr().Unmap()
		// The first part of the pod range may be another server's.
		machine.AskForRange = s.etcd != nil && !bound.IsLoopback()
		// Of several networks, the one that the API is kept to is the one that other nodes are on.
		if bound.Is4() && bound.IsGlobalUnicast() && machine.Settings.Address == "" {
			machine.Address = bound
		}
		giveEdits(s.follower, &machine)
		config.Node, prepared = prepareNode(machine)
		// Whatever happens, the host is not cleaned while it is still being set up.
		defer func() { err = cmp.Or(prepared(), err) }()
	}
	if s.cluster, err = cluster.Start(ctx, config); err != nil {
		return err
	}
	return client.WriteKubeconfig(s.dir.Kubeconfig(), s.cluster.Admin)
}

// prepareNode sets the host up while the API server starts.
func prepareNode(config node.Config) (handed *cluster.Node, wait func() error) {
	prepare := sync.OnceValues(func() (*node.Node, error) { return node.Prepare(config) })
	wait = func() error {
		_, err := prepare()
		return err
	}
	go wait() //nolint:errcheck // later calls get the same error
	return &cluster.Node{
		Name: config.Name, BridgeAddress: node.BridgeAddress(config),
		Registries: config.Registries, LoadedImage: config.LoadedImage,
		Run: func(ctx context.Context, link member.Link) error {
			prepared, err := prepare()
			if err != nil {
				return err
			}
			return prepared.Run(ctx, link)
		},
	}, wait
}

func nodeConfig(dir datadir.Dir, settings datadir.Settings) node.Config {
	return node.Config{
		Name: settings.NodeName, DataDir: string(dir), PodCIDR: settings.PodCIDR, ServiceCIDR: settings.ServiceCIDR, Containerd: settings.Containerd,
		Domain: settings.Domain,
	}
}

// configuredNode is a node that is to run, with what the folder keeps and what the file says.
func configuredNode(dir datadir.Dir, kept datadir.Settings, configured config.Node) node.Config {
	machine := nodeConfig(dir, kept)
	machine.Settings = configured
	machine.Settings.CloudProvider = kept.CloudProvider
	return machine
}

func (s *session) announce(took time.Duration) error {
	parts := "with no node"
	if !s.options.noNode {
		parts = "with node " + s.settings.NodeName
	}
	stop := "Ctrl-C"
	if s.options.detach {
		stop = suggest(s.dir, "down")
	}
	fmt.Printf(`The cluster is up at %s, %s.

  Use it:          %s
  Other tools:     export KUBECONFIG=%s
  Something stuck? %s
  Stop it:         %s
`, s.cluster.Admin.Host, parts, suggest(s.dir, "kubectl get pods"), shellQuote(s.dir.Kubeconfig()), suggest(s.dir, "why"), stop)
	if stranded := s.cluster.Stranded(); stranded > 0 {
		fmt.Fprintf(os.Stderr, "\nwherry: warning: the API listens only on loopback, where its joined nodes (%d) cannot reach it: start it with --listen 0.0.0.0:6443\n", stranded)
	}
	klog.InfoS("The cluster is up", "took", took)
	if !s.options.detach {
		return nil
	}
	return s.log.takeOverOutput()
}

func (s *session) close() error {
	var errs []error
	if s.cluster != nil {
		errs = append(errs, s.cluster.Close())
	} else {
		_ = s.listener.Close() // a failed start may have closed it
	}
	if s.store != nil {
		errs = append(errs, s.store.Close())
	}
	return errors.Join(errs...)
}
