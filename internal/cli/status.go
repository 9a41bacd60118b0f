//go:build linux && cgo

package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/node"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/store/etcd"
)

const statusLimit = 5 * time.Second

func statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show a cluster's state, nodes, addresses, certificates and size",
		Long:  "Show a cluster's state, nodes, addresses, certificates and size.\n\nExits 0 when the cluster is running and its API is ready, and 1 when not.",
		Args:  noArguments,
		RunE: func(command *cobra.Command, _ []string) error {
			dir, err := dataDir(command)
			if err != nil {
				return err
			}
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			return errors.Join(status(command.Context(), table, dir), table.Flush())
		},
	}
}

func status(ctx context.Context, out io.Writer, dir datadir.Dir) error {
	settings, err := existingCluster(dir)
	if err != nil {
		return err
	}
	pid, running, err := dir.Holder()
	if err != nil {
		return err
	}
	row := func(name, format string, values ...any) {
		_, _ = fmt.Fprintf(out, name+"\t"+format+"\n", values...) // the table keeps the error for its Flush
	}
	title := "Cluster"
	if settings.Joined {
		title = "This node"
	}
	switch {
	case running:
		row(title, "running (process %d)", pid)
	case settings.NodeUp:
		row(title, "not running, though its containers may be: adopt them with %q, or stop them with %q", startCommand(dir, settings), suggest(dir, "down"))
	default:
		row(title, "not running: start it with %q", startCommand(dir, settings))
	}
	if settings.Joined {
		err = memberStatus(ctx, row, dir, settings.NodeName, running)
	} else if running {
		err = liveStatus(ctx, row, dir)
	}
	if running {
		configStatus(row, dir)
	}
	if socket := node.Socket(nodeConfig(dir, settings)); settings.Containerd != "" {
		row("Runtime", "containerd, at unix://%s", socket)
	} else if _, err := os.Stat(socket); err == nil && running {
		row("Runtime", "%s, at unix://%s", builtIn, socket)
	}
	if settings.PodCIDR.IsValid() {
		row("Addresses", "pods %s, services %s", settings.PodCIDR, settings.ServiceCIDR)
	}
	if authority, err := pki.ReadAuthority(dir.Authority()); err == nil {
		row("Authority", "valid until %s", authority.Certificate.NotAfter.Format(time.DateOnly))
	}
	if settings.Etcd.URLs != "" {
		etcdStatus(ctx, row, dir, etcd.Config(settings.Etcd), running)
	} else if stored, err := os.Stat(dir.Store()); err == nil {
		row("Store", "%.1f MiB in %s", float64(stored.Size())/(1<<20), dir.Store())
	}
	row("Log", "%s", dir.Log())
	if !running {
		return exitError{code: 1}
	}
	return err
}

type printRow func(name, format string, values ...any)

func liveStatus(ctx context.Context, row printRow, dir datadir.Dir) error {
	ctx, cancel := context.WithTimeout(ctx, statusLimit)
	defer cancel()
	config, err := clientcmd.BuildConfigFromFlags("", dir.Kubeconfig())
	if err != nil {
		return err
	}
	api, err := client.New(config)
	if err != nil {
		return err
	}
	checks, notReady := api.Raw(ctx, "/readyz?verbose")
	if notReady != nil && len(checks) == 0 {
		row("API", "%s, not answering", config.Host)
		return notReady
	}
	row("API", "%s", config.Host)
	row("Components", "%s", componentSummary(string(checks)))
	row("Kubeconfig", "%s%s", dir.Kubeconfig(), validity(config))
	if err := nodeStatus(ctx, row, api); err != nil {
		return err
	}
	if notReady != nil {
		return exitError{code: 1}
	}
	return nil
}

// componentSummary shortens the lines of /readyz, which read "[+]store ok" or "[-]store failed: ...".
func componentSummary(checks string) string {
	parts := []string{"API server ok"}
	for line := range strings.Lines(checks) {
		name, _, _ := strings.Cut(strings.TrimSpace(line[min(3, len(line)):]), " ")
		switch {
		case strings.HasPrefix(line, "[-]"):
			parts = append(parts, name+" FAILING")
		case strings.HasPrefix(line, "[+]") && name == "store":
			parts = append(parts, name+" ok")
		}
	}
	return strings.Join(parts, ", ")
}

func validity(config *rest.Config) string {
	pair, err := tls.X509KeyPair(config.CertData, config.KeyData)
	if err != nil {
		return ""
	}
	return ", valid until " + pair.Leaf.NotAfter.Format(time.DateOnly)
}

func nodeStatus(ctx context.Context, row printRow, api *client.Client) error {
	const most = 10
	nodes, err := api.List(ctx, core.Node.Resource(), client.Query{})
	if err != nil {
		return err
	}
	pods, err := api.List(ctx, core.Pod.Resource(), client.Query{})
	if err != nil {
		return err
	}
	placed, ready := map[string]int{}, 0
	for _, obj := range pods {
		pod := obj.(*corev1.Pod)
		placed[pod.Spec.NodeName]++
		if core.PodReady(pod) {
			ready++
		}
	}
	for _, obj := range nodes[:min(most, len(nodes))] {
		node, state := obj.(*corev1.Node), "NotReady"
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
				state = "Ready"
			}
		}
		row("Node", "%s, %s, pods: %d", node.Name, state, placed[node.Name])
	}
	if len(nodes) == 0 {
		row("Node", "none")
	} else if len(nodes) > most {
		row("Node", "and %d more", len(nodes)-most)
	}
	row("Pods", "%d of %d ready", ready, len(pods))
	return nil
}
