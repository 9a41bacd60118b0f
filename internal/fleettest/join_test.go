//go:build linux && cgo

package fleettest_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	certutil "k8s.io/client-go/util/cert"

	"github.com/wherry-io/wherry/internal/fleettest"
	"github.com/wherry-io/wherry/internal/image/imagetest"
)

func TestAJoinIsRefusedWithItsReason(t *testing.T) {
	t.Parallel()
	fleet := fleettest.New(t)
	server, other, node := fleet.Add("server"), fleet.Add("other"), fleet.Add("node")
	server.Wherry("up", "--detach")
	expectRefusal(t, server, `(?s)listens only on this machine's loopback.*up --detach --listen 0.0.0.0:6443`, "token", "create")
	expectRefusal(t, node, `(?s)connection refused.*--listen 0.0.0.0:6443`, "join", server.JoinLine("--server", server.Address)...)
	server.SignalWherry("TERM")
	fleet.Eventually("is up", func() (string, error) { return server.TryWherry("up", "--detach", "--listen", "0.0.0.0:6443") })
	other.Wherry("up", "--detach", "--no-node", "--listen", other.Address+":6443")

	line := server.JoinLine("--label", "zone=a")
	url, token := line[0], line[2]
	parts := strings.Split(token, ".")
	expiring, revoked := server.JoinLine("--ttl", "1s", "--description", "brief")[2], server.JoinLine()[2]
	server.Wherry("token", "revoke", revoked[:6])
	fleet.Eventually(`^`+expiring[:6]+` +expired .*brief$`, func() (string, error) { return server.TryWherry("token", "list") })
	refused := func(pattern, token string, flags ...string) {
		t.Helper()
		if said := expectRefusal(t, node, pattern, "join", append([]string{url, "--detach", "--token", token}, flags...)...); strings.Contains(said, strings.Split(token, ".")[1]) {
			t.Errorf("the token's secret is in %q", said)
		}
		if _, err := os.Stat(node.DataDir); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a join that was refused with %q left its data folder", pattern)
		}
	}
	refused(`the token `+parts[0]+` is wrong`, parts[0]+".0123456789abcdef."+parts[2])
	refused(`the token \w+ expired at`, expiring)
	refused(`the token \w+ is unknown to this cluster, so it was revoked`, revoked)
	refused(`wrong certificate authority \(CA\) for this token.*it was not sent`, other.JoinLine()[2])
	refused(`lacks its last part`, parts[0]+"."+parts[1])
	refused(`already has a node named server`, token, "--node-name", "server")
	refused(`may not give itself the label node-role.kubernetes.io/control-plane`, token, "--role", "control-plane")
	refused(`the token sets the label zone to "a"`, token, "--label", "zone=b")

	// These are rules of the test's own, in chains that have the names which ufw and firewalld give theirs.
	block := func(m *fleettest.Machine, chain, rules string) {
		m.Run("nft", "table inet blocking { chain "+chain+" { type filter hook input priority 0; "+rules+"; }; }")
	}
	block(node, "ufw-user-input", "tcp dport 10250 drop; udp dport 4789 drop")
	block(server, "filter_INPUT_ZONES", "udp dport 4789 drop")
	refused(`(?s)On this machine \(192.0.2.13\), run:\n.*sudo ufw allow 10250/tcp\n.*sudo ufw allow 4789/udp\n.*`+
		`On the server \(192.0.2.11\), run:\n.*sudo firewall-cmd --permanent --add-port=4789/udp &&`, token)
	block(server, "filter_INPUT_ZONES", "tcp dport 6443 reject with icmpx admin-prohibited")
	refused(`(?s)cannot reach the server.*sudo ufw allow 6443/tcp\n.*--add-port=6443/tcp`, token)
	server.Run("nft", "delete table inet blocking")
	node.Run("nft", "flush table inet blocking")
	expectText(t, server.Wherry("kubectl", "get", "nodes", "-o", "name"), `\Anode/server\n\z`)

	expectText(t, node.Wherry("join", url, "--detach", "--token", token), `sudo ufw allow in on wherry0$`)
	expectText(t, server.Wherry("kubectl", "get", "nodes", "-l", "zone=a", "--no-headers"), `^node +Ready`)
	seen := node.Run("sh", "-c", `cat /proc/[0-9]*/cmdline "$0"/wherry.log "$1"/wherry.log; true`, node.DataDir, server.DataDir) + server.Wherry("token", "list")
	if strings.Contains(seen, parts[1]) {
		t.Errorf("the token's secret is in a command line, a log or the list of tokens")
	}
	expectRefusal(t, node, `only a server keeps tokens`, "token", "create")
	expectText(t, node.Wherry("down"), `The node is down`)
	expectRefusal(t, node, `start the node with .*join --detach`, "up", "--detach")
	expectRefusal(t, node, `a node of another cluster than the token's`, "join", other.JoinLine()...)
	other.Wherry("down")
	expectRefusal(t, other, `holds a cluster of its own`, "join", line...)
	// A unit gives the same arguments at each boot, long after the token has ended.
	server.Wherry("token", "revoke", token)
	expectText(t, node.Wherry("join", url, "--detach", "--token-file", fileWith(t, "\ufeff# from the server\r\n"+token+"\r\n")), `The node node is ready`)
	expectText(t, node.Wherry("down", "--purge"), `kubectl delete node node$`)
}

func TestAJoinThatFailsLeavesNothing(t *testing.T) {
	t.Parallel()
	fleet := fleettest.New(t)
	server, node := fleet.Add("server"), fleet.Add("node")
	server.Wherry("up", "--detach", "--listen", "0.0.0.0:6443", "--pod-cidr", "10.244.0.0/24")
	node.Wherry("image", "load", imagetest.Busybox(t, nodeImage))
	expectRefusal(t, node, `has room for one node, and another has it`, "join", append(server.JoinLine(), "--detach")...)
	expectText(t, server.Wherry("kubectl", "get", "nodes", "-o", "name"), `\Anode/server\n\z`)
	node.Wherry("up", "--detach")
	expectText(t, node.Wherry("image", "list"), `busybox`)
}

func TestAJoinInDoubtGoesOnWithItsKey(t *testing.T) {
	t.Parallel()
	fleet := fleettest.New(t)
	server, node := fleet.Add("server"), fleet.Add("node")
	server.Wherry("up", "--detach", "--no-node", "--listen", "0.0.0.0:6443")
	server.Apply(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: absent}, webhooks: [{
  name: absent.example.test, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "https://127.0.0.1:1"},
  rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [nodes]}]}]}`)
	line := append(server.JoinLine(), "--detach")
	expectRefusal(t, node, `its key is kept`, "join", line...)
	node.Run("test", "-s", node.DataDir+"/identity.json")
	server.Wherry("kubectl", "delete", "validatingwebhookconfiguration", "absent")
	expectText(t, node.Wherry("join", line...), `The node node is ready`)

	server.Wherry("down")
	expectText(t, server.Run("sh", "-c", `wherry up --detach --no-node --data-dir "$0" 2>&1`, server.DataDir), `joined nodes \(1\) cannot reach it`)
}

func TestNodesFollowChangesOfAddress(t *testing.T) {
	t.Parallel()
	fleet := fleettest.New(t)
	server, node := fleet.Add("server"), fleet.Add("node")
	up := []string{"--detach", "--listen", "0.0.0.0:6443"}
	server.Wherry("up", up...)
	node.Join(server)
	node.Wherry("image", "load", imagetest.Busybox(t, nodeImage))
	server.Apply(`{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {nodeName: node, containers: [{name: c, image: "` + nodeImage + `", command: [httpd, -f, -h, /etc]}]}}`)
	expectReached := func() {
		t.Helper()
		fleet.Eventually("^root:", func() (string, error) {
			address := server.Await(`\d`, "exec", "web", "--", "hostname", "-i")
			return server.Try("curl", "-fsS", "-m1", "http://"+strings.TrimSpace(address)+"/passwd")
		})
	}
	expectReached()
	node.Run("sh", "-ec", `ip address flush "$0"; ip address add 192.0.2.112/24 dev "$0"; ip route add default via "$1"`, fleettest.Link, fleettest.Gateway)
	server.Await(`^192.0.2.112$`, "get", "node/node", "-o", "jsonpath={.status.addresses[0].address}")
	expectReached()

	server.PowerOff()
	server.Address = "192.0.2.111"
	server.PowerOn()
	server.Wherry("up", up...)
	node.SignalWherry("TERM")
	fleet.Eventually("is ready", func() (string, error) { return node.TryWherry("join", "--detach", server.Address) })
	expectReached()
}

func TestACloudControllerInitializesANode(t *testing.T) {
	t.Parallel()
	fleet := fleettest.New(t)
	server, node := fleet.Add("server"), fleet.Add("node")
	server.Wherry("up", "--detach", "--no-node", "--listen", "0.0.0.0:6443")
	line := server.JoinLine()
	node.Run("env", "WHERRY_TOKEN="+line[2], "wherry", "join", line[0], "--data-dir", node.DataDir, "--detach", "--cloud-provider", "external")
	node.Wherry("image", "load", imagetest.Busybox(t, nodeImage))
	const taint = "node.cloudprovider.kubernetes.io/uninitialized"
	alone := fleet.Add("alone")
	alone.Wherry("up", "--detach", "--cloud-provider", "external")
	expectText(t, alone.Wherry("kubectl", "get", "node/alone", "-o", "jsonpath={.spec.taints[*].key}"), "^"+taint+"$")
	server.Apply(fmt.Sprintf(`
{apiVersion: v1, kind: Pod, metadata: {name: app}, spec: {containers: [{name: c, image: %q, command: [sleep, "3600"]}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: cloud-controller}, spec: {tolerations: [{key: %s, operator: Exists}], containers: [{name: c, image: %[1]q, command: [sleep, "3600"]}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: lb}, spec: {type: LoadBalancer, ports: [{port: 80}]}}`, nodeImage, taint))
	server.Await(`Address: 10.96.0.1$`, "exec", "cloud-controller", "--", "nslookup", "-type=a", "kubernetes.default.svc.cluster.local")
	restart := func() {
		node.SignalWherry("TERM")
		fleet.Eventually("is ready", func() (string, error) { return node.TryWherry("join", "--detach") })
	}
	restart()
	expectText(t, server.Wherry("kubectl", "get", "node/node", "-o", "jsonpath={.spec.taints[*].key}"), "^"+taint+"$")
	expectText(t, server.Wherry("kubectl", "get", "pod/app", "-o", "jsonpath={.status.phase} {..message}"), `^Pending .*untolerated taint`)
	expectRefusal(t, node, `not allowed to modify taints`, "kubectl", "taint", "node", "node", taint+"-")

	// This is what a cloud controller writes.
	server.Wherry("kubectl", "patch", "node/node", "--subresource=status", "--type=merge", "-p",
		`{"status": {"addresses": [{"type": "InternalIP", "address": "`+node.Address+`"}, {"type": "ExternalIP", "address": "203.0.113.7"}]}}`)
	server.Wherry("kubectl", "patch", "node/node", "--type=merge", "-p",
		`{"metadata": {"labels": {"topology.kubernetes.io/zone": "nova"}}, "spec": {"providerID": "openstack:///1", "taints": null}}`)
	server.Await(`^Running$`, "get", "pod/app", "-o", "jsonpath={.status.phase}")
	restart()
	server.Await(`^up$`, "exec", "app", "--", "echo", "up")
	expectText(t, server.Wherry("kubectl", "get", "node/node", "-o", `jsonpath={.spec.taints}|{..providerID}|{.status.addresses[*].address}`), `^\|openstack:///1\|192.0.2.12 203.0.113.7$`)
	expectText(t, server.Wherry("kubectl", "get", "service/lb", "-o", "jsonpath={.status.loadBalancer}"), `^{}$`)
}

// certifiedUntil is the end of the certificate in a machine's kubeconfig.
func certifiedUntil(t *testing.T, m *fleettest.Machine) time.Time {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(m.DataDir, "kubeconfig"))
	if err != nil {
		t.Fatal(err)
	}
	certificates, err := certutil.ParseCertsPEM(config.CertData)
	if err != nil {
		t.Fatal(err)
	}
	return certificates[0].NotAfter
}

func TestNodesOutliveTheirCertificates(t *testing.T) {
	t.Parallel()
	fleet := fleettest.New(t)
	server, early, late := fleet.Add("server"), fleet.Add("early"), fleet.Add("late")
	machines := []*fleettest.Machine{server, early, late}
	up := []string{"--detach", "--listen", "0.0.0.0:6443", "--config", fileWith(t, "version: 1\ncertificates: {lifetime: 10s}\n")}
	server.Wherry("up", up...)
	archive := imagetest.Busybox(t, nodeImage)
	for _, m := range machines[1:] {
		m.Join(server)
		m.Wherry("image", "load", archive)
	}
	awaitExpiry := func() {
		var ends []time.Time
		for _, m := range machines {
			ends = append(ends, certifiedUntil(t, m))
		}
		time.Sleep(time.Until(slices.MaxFunc(ends, time.Time.Compare)) + time.Second)
	}
	// A new pod takes the node's certificate as a client, and its log takes the one as a server.
	expectWork := func(round string) {
		for _, m := range machines[1:] {
			server.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s-%s}, spec: {nodeName: %[2]s, restartPolicy: Never,
  containers: [{name: c, image: %q, command: [echo, done]}]}}`, round, m.Name, nodeImage))
			server.Await(`^done$`, "logs", round+"-"+m.Name)
		}
	}
	awaitExpiry()
	expectWork("renewed")

	for _, m := range machines {
		m.PowerOff()
		m.PowerOn()
	}
	awaitExpiry()
	expectText(t, early.Wherry("join", "--detach"), `is waiting for a server, and will keep trying`)
	server.Wherry("up", up...)
	expectText(t, late.Wherry("join", "--detach"), `is ready`)
	expectWork("returned")
}
