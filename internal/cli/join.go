//go:build linux && cgo

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/decide/marks"
	"github.com/wherry-io/wherry/internal/footprint"
	"github.com/wherry-io/wherry/internal/member"
	"github.com/wherry-io/wherry/internal/network"
	"github.com/wherry-io/wherry/internal/node"
	"github.com/wherry-io/wherry/internal/portcheck"
	"github.com/wherry-io/wherry/internal/service"
)

// nodeSession is one run of a node whose servers are elsewhere.
type nodeSession struct {
	folderUse
	options joinOptions

	configured config.File
	// marks are those of the flags and the file.
	marks    marks.Marks
	follower *config.Follower
	log      *logFile
	member   *member.Member
	// invitation is set if this run has used a token.
	invitation *member.Invitation
	// inDoubt is set if the server may have made the Node, though the join failed.
	inDoubt bool
	// unanswered is why a node that has joined before has not heard from a server at this start.
	unanswered error
}

func memberFiles(dir datadir.Dir) member.Files {
	return member.Files{Identity: dir.Identity(), Kubeconfig: dir.Kubeconfig()}
}

func (s *nodeSession) run(ctx context.Context) error {
	ctx, stop := untilSignal(ctx)
	defer stop()
	if err := s.check(); err != nil {
		return s.configured.Locate(err)
	}
	s.follower = newFollower(s.options.configFile, s.configured, overridden(s.options.given))
	lock, err := s.lock()
	if err != nil {
		return err
	}
	defer lock.Release()

	footprint.Manage()
	running, err := s.start(ctx, lock)
	if err != nil {
		return errors.Join(s.configured.Locate(err), s.undo(ctx))
	}
	defer followFile(ctx, s.dir, s.follower)()
	if err := errors.Join(s.announce(), service.Ready()); err != nil {
		return errors.Join(err, running.close())
	}
	<-running.ctx.Done()
	switch err = running.close(); {
	case errors.Is(err, member.ErrRemoved):
		// It is no failure, for a supervisor would join again with a token that is still good.
		fmt.Printf("The node %s was deleted from the cluster, so it stops, with its containers.\n", s.settings.NodeName)
		return takeNodeDown(s.dir, s.settings)
	case errors.Is(context.Cause(ctx), errInterrupted):
		return errors.Join(err, takeNodeDown(s.dir, s.settings))
	}
	return err
}

// check settles all that needs no server. It changes nothing.
func (s *nodeSession) check() (err error) {
	if s.options.configFile != "" {
		if s.configured, err = config.Read(s.options.configFile); err != nil {
			return err
		}
	}
	if s.marks, err = s.options.marks.parse(); err != nil {
		return err
	}
	for key, flagged := range s.marks.Labels {
		if filed, both := s.configured.Node.Labels[key]; both && filed != flagged {
			return fmt.Errorf("the label %s is %q on the command line and %q in node.labels: give it once", key, flagged, filed)
		}
	}
	taints, _ := config.ParseTaints("", s.configured.Node.Taints) // reading has checked them
	s.marks = s.marks.Over(marks.Marks{Labels: s.configured.Node.Labels, Taints: taints})
	if os.Geteuid() != 0 {
		return errors.New("a node runs containers, which needs root: use sudo")
	}
	if err := s.read(); err != nil {
		return err
	}
	if s.before.PodCIDR.IsValid() && !s.before.Joined {
		return fmt.Errorf("the data folder %s holds a cluster of its own: delete that with %q, or choose another with --data-dir", s.dir, suggest(s.dir, "down --purge"))
	}
	s.settings, err = s.options.settle(s.before, s.configured)
	return err
}

func (s *nodeSession) start(ctx context.Context, lock *datadir.Lock) (_ *runningNode, err error) {
	starting, cancel := context.WithTimeoutCause(ctx, startLimit, fmt.Errorf("the node was not ready in %s", startLimit))
	defer cancel()
	defer showWhileSlow("Starting the node")()
	if err := lock.PublishPID(); err != nil {
		return nil, err
	}
	if s.log, err = openLog(s.dir); err != nil {
		return nil, err
	}
	if err := s.identify(starting); err != nil {
		return nil, cmp.Or(context.Cause(starting), err)
	}
	machine := s.machine(starting)
	giveEdits(s.follower, &machine)
	running := runNode(ctx, machine, s.member)
	if s.unanswered != nil {
		return running, nil
	}
	defer context.AfterFunc(running.ctx, cancel)()
	if err := running.awaitReady(starting); err != nil {
		if err = cmp.Or(running.close(), context.Cause(ctx), err); ctx.Err() == nil && !errors.Is(err, member.ErrRemoved) {
			err = fmt.Errorf("%w; the log ends with:\n%s", err, lastLines(s.dir.Log()))
		}
		return nil, err
	}
	return running, nil
}

// identify takes up the folder's identity, or gets one with the token.
func (s *nodeSession) identify(ctx context.Context) (err error) {
	token, noToken := s.options.readToken()
	if noToken == nil && s.options.server == "" {
		noToken = errNoToken
	}
	if s.member, err = member.Open(memberFiles(s.dir)); errors.Is(err, member.ErrUnfinished) {
		if noToken != nil {
			return noToken
		}
		return s.join(ctx, token)
	} else if err != nil {
		return err
	}
	if noToken == nil && token.Pin != s.member.Pin() {
		return fmt.Errorf("this machine is a node of another cluster than the token's: leave that first, with %q", suggest(s.dir, "down --purge"))
	}
	if s.options.server != "" {
		s.member.Prefer(s.options.server)
	}
	if s.unanswered = s.member.Renew(ctx); !errors.Is(s.unanswered, member.ErrRemoved) {
		if err := errors.Join(node.Check(s.machine(ctx))...); err != nil {
			return err
		}
		return s.dir.Write(s.settings)
	}
	if err := takeNodeDown(s.dir, s.before); err != nil {
		return err
	}
	s.before.NodeUp, s.unanswered, s.member = false, nil, nil
	if noToken != nil {
		return fmt.Errorf("%w; to join again, %w", member.ErrRemoved, noToken)
	}
	return s.join(ctx, token)
}

func (s *nodeSession) join(ctx context.Context, token enrol.Token) error {
	invitation, err := member.Discover(ctx, s.options.server, token)
	if err != nil {
		return err
	}
	s.settings.PodCIDR, s.settings.ServiceCIDR, s.settings.Domain = invitation.PodCIDR, invitation.ServiceCIDR, invitation.Domain
	machine := s.machine(ctx)
	if err := errors.Join(append(node.Check(machine), network.CheckTunnel()...)...); err != nil {
		return err
	}
	if !s.options.skipPortCheck {
		if err := invitation.CheckPorts(ctx, node.Address(machine)); err != nil {
			return err
		}
	}
	s.invitation = invitation
	if err := errors.Join(s.dir.Write(s.settings), node.ForgetRange(machine)); err != nil {
		return err
	}
	asked := enrol.Request{Node: s.settings.NodeName, Marks: marks.Marks{Taints: machine.RegisteredTaints()}.Over(s.marks)}
	s.member, err = invitation.Join(ctx, memberFiles(s.dir), asked)
	if refusal, is := errors.AsType[*apierrors.StatusError](err); err == nil || is && refusal.Status().Code < http.StatusInternalServerError {
		return err
	}
	s.inDoubt = true
	return fmt.Errorf("%w\nThe Node may have been made, so its key is kept: run the same command again, or give up with %q", err, suggest(s.dir, "down --purge"))
}

func (s *nodeSession) machine(ctx context.Context) node.Config {
	machine := configuredNode(s.dir, s.settings, s.configured.Node)
	machine.AskForRange, machine.Address = true, s.settings.NodeAddress
	if machine.Address.IsValid() || machine.Settings.Address != "" {
		return machine
	}
	server := s.options.server
	if s.member != nil {
		server, _ = s.member.Servers()
	}
	// The default route of a machine with two networks often leads away from its cluster.
	if towards := portcheck.SourceTowards(ctx, server); towards.IsGlobalUnicast() && towards != network.HostAddress() {
		machine.Address = towards
	}
	return machine
}

// undo leaves the cluster, the host and the folder as a start that failed found them.
func (s *nodeSession) undo(ctx context.Context) error {
	if s.inDoubt {
		return nil
	}
	var withdrawn error
	if s.invitation != nil && s.member != nil {
		if err := s.invitation.Withdraw(context.WithoutCancel(ctx), s.member); err != nil {
			withdrawn = fmt.Errorf("the Node could not be deleted again, so run `kubectl delete node %s` before the next try: %w", s.settings.NodeName, err)
		}
	}
	if err := s.undoStart(); err != nil || s.fresh || s.invitation == nil {
		return errors.Join(withdrawn, err)
	}
	_, _ = os.Remove(s.dir.Identity()), os.Remove(s.dir.Kubeconfig()) // the join may not have got that far
	return errors.Join(withdrawn, s.dir.Write(s.before))
}

func (s *nodeSession) announce() error {
	server, _ := s.member.Servers()
	state := fmt.Sprintf("The node %s is ready, in the cluster at https://%s.", s.settings.NodeName, server)
	switch {
	case s.unanswered != nil:
		state = fmt.Sprintf("The node %s is waiting for a server, and will keep trying: %v", s.settings.NodeName, s.unanswered)
	case s.invitation != nil && s.settings.CloudProvider == config.ExternalCloud:
		state += "\nIt takes no pods until a cloud controller has initialized it."
	case s.invitation == nil && (s.options.given("label") || s.options.given("role") || s.options.given("taint")):
		state += "\nIt had joined before, and keeps its labels and taints: change them with kubectl."
	}
	if s.invitation != nil {
		if commands := portcheck.HostFirewall().Trust(network.Bridge, network.Tunnel); commands != nil {
			state += "\nPods need this machine's firewall to let them in, for DNS. Unless it does already, run:\n    " + strings.Join(commands, "\n    ")
		}
	}
	stop := "Ctrl-C"
	if s.options.detach {
		stop = suggest(s.dir, "down")
	}
	fmt.Printf("%s\n\n  Stop it:        %s\n  Start it again: %s\n", state, stop, suggest(s.dir, "join --detach"))
	klog.InfoS("The node is up", "server", server, "answering", s.unanswered == nil)
	if !s.options.detach {
		return nil
	}
	return s.log.takeOverOutput()
}

// runningNode is a node and the upkeep of its identity. ctx ends when either does.
type runningNode struct {
	ctx     context.Context
	close   func() error
	name    string
	member  *member.Member
	started chan struct{}
}

func runNode(ctx context.Context, machine node.Config, m *member.Member) *runningNode {
	asked, stop := context.WithCancel(ctx)
	parts, ctx := errgroup.WithContext(asked)
	r := &runningNode{ctx: ctx, name: machine.Name, member: m, started: make(chan struct{})}
	link := m.Link()
	link.Started = sync.OnceFunc(func() { close(r.started) })
	parts.Go(func() error { return m.Keep(ctx, machine.PodCIDR) })
	parts.Go(func() error {
		prepared, err := node.Prepare(machine)
		if err != nil {
			return err
		}
		return prepared.Run(ctx, link)
	})
	r.close = func() error {
		stop()
		if err := parts.Wait(); !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	}
	return r
}

func (r *runningNode) awaitReady(ctx context.Context) error {
	select {
	case <-r.started:
		return r.member.AwaitReady(ctx, r.name)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
