// Package cluster starts the parts of a cluster together in one process, and stops them.
package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"sync"

	imagev1 "github.com/openshift/api/image/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/apiserver"
	"github.com/wherry-io/wherry/internal/apiserver/images"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/controllers"
	"github.com/wherry-io/wherry/internal/decide/accounts"
	"github.com/wherry-io/wherry/internal/decide/authz"
	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/decide/nodelife"
	"github.com/wherry-io/wherry/internal/decide/system"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/member"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/store"
	"github.com/wherry-io/wherry/internal/store/etcd"
	"github.com/wherry-io/wherry/internal/view"
)

// DefaultServiceCIDR is the range of cluster IPs unless another is asked for.
const DefaultServiceCIDR = "10.96.0.0/16"

// Config describes a cluster. The zero value is a control plane in memory, on a free loopback port.
type Config struct {
	// Store holds the objects. The caller closes it, after the cluster.
	Store *store.DB
	// Shared, if set, takes the place of Store.
	Shared    *Shared
	Authority *pki.Authority
	// Listener is where the API is served. The cluster closes it.
	Listener net.Listener
	// HostAddress, if set, gives the address to publish for a Listener that is on all.
	HostAddress func() netip.Addr
	ServiceCIDR netip.Prefix
	// PodCIDR is what the nodes share. Without it, no machine can join.
	PodCIDR netip.Prefix
	// Domain is empty for cluster.local.
	Domain   string
	Settings config.File
	// Guests and Serving are for a test harness that brings its own credentials. Admin does not trust Serving.
	Guests  apiserver.Guests
	Serving *tls.Certificate
	// Node, if set, runs beside the control plane.
	Node *Node
}

// Node is handed in, so that a control plane alone does not link a container runtime.
type Node struct {
	Name string
	// BridgeAddress is where the node's pods reach this machine. It need not exist yet.
	BridgeAddress netip.Addr
	// Registries and LoadedImage, if set, let ImageStreams import as the node pulls, and name what was loaded on it.
	Registries  func() map[string]config.Registry
	LoadedImage func(name string) (*imagev1.Image, error)
	// Run runs the node until ctx ends.
	Run func(ctx context.Context, link member.Link) error
}

// Cluster is a running cluster.
type Cluster struct {
	// Admin reaches the API over TLS, and may do anything.
	Admin *rest.Config

	config  Config
	server  *apiserver.Server
	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup
	// ownStore is the store, if the cluster made it.
	ownStore *store.DB
	// presence is set on etcd.
	presence *etcd.Presence
}

// Start returns once the cluster is usable: the API answers, the default service account exists,
// and the node, if there is one, is Ready. ctx bounds only the start. Close the cluster.
func Start(ctx context.Context, config Config) (*Cluster, error) {
	c := &Cluster{config: config}
	c.ctx, c.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, func() { c.stop(context.Cause(ctx)) })()
	if err := c.start(); err != nil {
		c.stop(err)
		return nil, errors.Join(context.Cause(c.ctx), c.release())
	}
	return c, nil
}

// Done is closed when a part of the cluster has failed. Close then tells how.
func (c *Cluster) Done() <-chan struct{} { return c.ctx.Done() }

// InProcess makes clients that may do anything, and that need no connection.
func (c *Cluster) InProcess(name string) *rest.Config {
	return c.server.ClientConfig(&user.DefaultInfo{Name: name, Groups: []string{user.SystemPrivilegedGroup, user.AllAuthenticated}})
}

var errClosed = errors.New("the cluster was closed")

// Close stops the cluster, and returns the failure that had stopped it, if any. Containers keep running.
func (c *Cluster) Close() error {
	c.stop(errClosed)
	err := c.release()
	if cause := context.Cause(c.ctx); !errors.Is(cause, errClosed) {
		return errors.Join(cause, err)
	}
	return err
}

func (c *Cluster) release() error {
	c.running.Wait()
	if c.config.Listener != nil {
		_ = c.config.Listener.Close() // serving has closed it, if the start got that far
	}
	if c.server != nil {
		c.server.Close()
	}
	if c.ownStore != nil {
		return c.ownStore.Close()
	}
	return nil
}

// run runs a part. One that fails stops the cluster.
func (c *Cluster) run(part func(context.Context) error) {
	c.running.Go(func() {
		if err := part(c.ctx); err != nil {
			c.stop(err)
		}
	})
}

func (c *Cluster) fillInConfig() (err error) {
	config := &c.config
	if config.Store == nil && config.Shared == nil {
		c.ownStore = store.OpenMemory()
		config.Store = c.ownStore
	}
	if !config.ServiceCIDR.IsValid() {
		config.ServiceCIDR = netip.MustParsePrefix(DefaultServiceCIDR)
	}
	if config.Authority == nil {
		if config.Authority, err = pki.NewAuthority(); err != nil {
			return err
		}
	}
	config.Authority = config.Authority.WithLifetime(config.Settings.Certificates.Lifetime)
	if config.Listener == nil {
		config.Listener, err = new(net.ListenConfig).Listen(c.ctx, "tcp", "127.0.0.1:0")
	}
	return err
}

func (c *Cluster) start() error {
	if err := c.fillInConfig(); err != nil {
		return err
	}
	config, addresses := c.config, addressesOf(c.config)
	api := apiserver.Config{
		Store: config.Store, Authority: config.Authority,
		Address: addresses.local.String(), ServiceCIDR: config.ServiceCIDR, Settings: config.Settings.APIServer,
		Controllers: config.Settings.Controllers, Images: imageSources(config), Guests: config.Guests,
	}
	if addresses.inCluster(config.HostAddress).Addr().IsValid() {
		api.ForNodes = enrol.Cluster{PodCIDR: config.PodCIDR, ServiceCIDR: config.ServiceCIDR, Domain: config.Domain}
	}
	if config.Shared == nil {
		api.Storage = config.Store.Decorator()
	} else {
		api.Storage, api.Etcd = config.Shared.Etcd.Decorator(), config.Shared.Etcd
		if err := c.enter(); err != nil {
			return err
		}
	}
	api.Components = c.healthChecks(api.StoreHealth)
	if config.Node != nil {
		api.LocalNode = config.Node.Name
	}
	var err error
	if c.server, err = apiserver.Start(c.ctx, api); err != nil {
		return err
	}

	registry, err := controllers.Registry(config.Settings.Registry, config.Authority)
	if err != nil {
		return err
	}
	permitted := make(chan struct{})
	c.run(func(ctx context.Context) error {
		return c.control(ctx, controllers.Config{
			Source: c.server.Source, Admin: c.server.OwnConfig(), As: c.server.ClientConfig,
			Chosen: config.Settings.Controllers, Scheduler: config.Settings.Scheduler, Router: config.Settings.Router,
			Authority: config.Authority, SignToken: c.server.Tokens.ForSecret,
			System: system.Config{
				Registry: registry, ServiceCIDR: config.ServiceCIDR, API: addresses.inCluster(config.HostAddress),
				Constraints: config.Settings.Projects.SecurityContextConstraints,
			},
		}, func() { close(permitted) })
	})
	patient, release := c.whilePatient()
	defer release()
	if config.Store != nil {
		c.running.Go(func() { c.stopIfStoreFails(patient) })
	}
	select {
	case <-permitted:
	case <-patient.Done():
	}
	if c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	if err := c.startNode(); err != nil {
		return err
	}
	if err := c.server.Source.Until(patient, c.usable); c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	} else if err != nil {
		klog.ErrorS(err, "Admission keeps the cluster from becoming usable; serving the API so that it can be corrected")
	}
	if config.Shared != nil {
		return c.serveShared(addresses)
	}
	c.run(c.server.Publish)
	return c.serve(addresses)
}

func (c *Cluster) control(ctx context.Context, config controllers.Config, started func()) error {
	if c.config.Shared != nil {
		return c.controlShared(ctx, config, started)
	}
	return controllers.Run(ctx, config, started)
}

func imageSources(c Config) images.Sources {
	if c.Node != nil && c.Node.Registries != nil {
		return images.Sources{Registries: c.Node.Registries, Loaded: c.Node.LoadedImage}
	}
	return images.Sources{Registries: func() map[string]config.Registry { return c.Settings.Node.Registries }}
}

// healthChecks uses the names that Kubernetes gives these parts. One that fails ends c.ctx.
func (c *Cluster) healthChecks(stored func() error) map[string]func() error {
	running := func() error { return context.Cause(c.ctx) }
	checks := map[string]func() error{"etcd-0": stored, "controller-manager": running, "scheduler": running}
	if !c.config.Settings.Controllers.Runs(corev1.DefaultSchedulerName) {
		checks["scheduler"] = func() error { return errors.New("switched off under `controllers` in the configuration") }
	}
	return checks
}

func (c *Cluster) startNode() error {
	node := c.config.Node
	if node == nil {
		return nil
	}
	serving := pki.Renewing(func() (pki.Pair, error) {
		return c.config.Authority.Server(node.Name, enrol.AgentHost(node.Name), "127.0.0.1")
	})
	link := member.Link{
		API:     c.server.ClientConfig(&user.DefaultInfo{Name: authz.NodeUserPrefix + node.Name, Groups: []string{user.NodesGroup, authz.WherryNodes, user.AllAuthenticated}}),
		Marker:  c.server.OwnConfig(),
		Serving: serving.GetCertificate, ClientCAs: c.config.Authority.Pool(),
	}
	// Other servers come to this node for logs and exec.
	link.Exposed = c.config.Shared != nil && !addressesOf(c.config).listening.Addr().IsLoopback()
	link.API.UserAgent = "kubelet"
	c.run(func(ctx context.Context) error { return node.Run(ctx, link) })
	return nil
}

func (c *Cluster) usable(v view.View) bool {
	runs := c.config.Settings.Controllers.Runs
	if _, presence := v.Get(core.ServiceAccount.Key(metav1.NamespaceDefault, "default")); presence != view.Found && runs(accounts.Planner().Name) {
		return false
	}
	if _, presence := v.Get(core.ConfigMap.Key(metav1.NamespaceDefault, accounts.RootCAName)); presence != view.Found && runs(accounts.RootCA(nil).Name) {
		return false
	}
	if c.config.Node == nil {
		return true
	}
	node, presence := core.Node.Get(v, "", c.config.Node.Name)
	return presence == view.Found && nodelife.Ready(node) && (!nodelife.TaintedUnready(node) || !runs(nodelife.Health().Name))
}
