//go:build linux

package benchtest

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/wherry-io/wherry/internal/image/imagetest"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/testhost"
)

// side is a cluster with a folder of its own.
type side interface {
	// start returns once a pod could be created, and run if there is a node.
	start()
	// stop keeps the objects.
	stop()
	load(archive string)
}

// prepare makes what a side needs before it starts, and returns where its kubeconfig will be.
func prepare(b *testing.B, withNode bool) (_ side, kubeconfig string) {
	testhost.Require(b)
	dir := b.TempDir()
	var s side = wherry{b, dir, withNode}
	if *sideName == upstreamSide {
		s = newUpstream(b, dir, withNode)
	}
	b.Cleanup(s.stop)
	return s, filepath.Join(dir, "kubeconfig")
}

type wherry struct {
	b        *testing.B
	dir      string
	withNode bool
}

func (w wherry) start() {
	run(w.b, *program, "up", "--detach", "--data-dir", w.dir, fmt.Sprint("--no-node=", !w.withNode))
}
func (w wherry) stop() { run(w.b, *program, "down", "--data-dir", w.dir) }
func (w wherry) load(archive string) {
	run(w.b, *program, "image", "load", archive, "--data-dir", w.dir)
}

// upstream is Kubernetes' own programs and etcd, from PATH, with their clients' rate limits lifted.
type upstream struct {
	b        *testing.B
	dir      string
	withNode bool
	pause    string
	running  []*exec.Cmd
}

const pauseImage = "example.test/pause:1"

func newUpstream(b *testing.B, dir string, withNode bool) *upstream {
	authority, err := pki.NewAuthority()
	check(b, err)
	pair, err := authority.Server("kubernetes", "127.0.0.1", "10.96.0.1")
	check(b, err)
	token := rand.Text()
	u := &upstream{b: b, dir: dir, withNode: withNode, pause: imagetest.Busybox(b, pauseImage, "sleep", "infinity")}
	for name, content := range map[string]string{
		"ca.crt": string(authority.PEM()), "tls.crt": string(pair.Cert), "tls.key": string(pair.Key), "tokens": token + ",admin,1,system:masters\n",
		"kubeconfig": `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}], users: [{name: u, user: {token: ` + token + `}}],
			clusters: [{name: c, cluster: {server: "https://127.0.0.1:6443", certificate-authority: DIR/ca.crt}}]}`,
		"kubelet.yaml": "---\n" + `{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, kubeAPIQPS: 10000, kubeAPIBurst: 10000, failSwapOn: false, resolvConf: "",
			cgroupsPerQOS: false, enforceNodeAllocatable: [], imageGCHighThresholdPercent: 100, evictionHard: {memory.available: 100Mi}}`,
		"containerd.toml": "version = 2\nroot = 'DIR/containerd'\n[plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = '" + pauseImage + "'\nrestrict_oom_score_adj = true\n" +
			"cni = {bin_dir = '/usr/lib/cni', conf_dir = 'DIR'}\n",
		"pods.conflist": `{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "dataDir": "DIR/ipam"}}]}`,
	} {
		check(b, os.WriteFile(filepath.Join(dir, name), []byte(strings.ReplaceAll(content, "DIR", dir)), 0o600))
	}
	if withNode {
		u.shieldMachine()
	}
	return u
}

// shieldMachine keeps the kubelet from the settings of the whole kernel, and from the machine's own folders.
func (u *upstream) shieldMachine() {
	for i, setting := range strings.Fields("vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys kernel/keys/root_maxbytes") {
		standIn := filepath.Join("/run", fmt.Sprint("setting", i))
		check(u.b, os.WriteFile(standIn, []byte("0"), 0o600))
		check(u.b, syscall.Mount(standIn, "/proc/sys/"+setting, "", syscall.MS_BIND, ""))
	}
	for _, folder := range []string{"/var/lib/kubelet", "/var/lib/cni", "/var/log"} {
		check(u.b, os.MkdirAll(folder, 0o755))
		check(u.b, syscall.Mount("tmpfs", folder, "tmpfs", 0, ""))
	}
}

func (u *upstream) spawn(line string) {
	words := strings.Fields(strings.ReplaceAll(line, "DIR", u.dir))
	log, err := os.Create(filepath.Join(u.dir, words[0]+".log"))
	check(u.b, err)
	command := exec.CommandContext(context.Background(), words[0], words[1:]...)
	command.Stdout, command.Stderr = log, log
	check(u.b, command.Start())
	check(u.b, log.Close())
	u.running = append(u.running, command)
}

func (u *upstream) start() {
	u.spawn("etcd --data-dir DIR/etcd")
	awaitListener(u.b, "tcp", "127.0.0.1:2379")
	u.spawn("kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address " + testhost.Address + " --service-cluster-ip-range 10.96.0.0/16" +
		" --tls-cert-file DIR/tls.crt --tls-private-key-file DIR/tls.key --token-auth-file DIR/tokens --authorization-mode Node,RBAC" +
		" --service-account-issuer https://kubernetes.default.svc --service-account-key-file DIR/tls.key --service-account-signing-key-file DIR/tls.key")
	a := connect(u.b, filepath.Join(u.dir, "kubeconfig"))
	a.poll("/readyz")
	const unthrottled = " --kubeconfig DIR/kubeconfig --leader-elect=false --secure-port 0 --kube-api-qps 10000 --kube-api-burst 10000"
	u.spawn("kube-controller-manager --root-ca-file DIR/ca.crt --service-account-private-key-file DIR/tls.key" + unthrottled)
	u.spawn("kube-scheduler" + unthrottled)
	if u.withNode {
		u.spawn("containerd --config DIR/containerd.toml")
		awaitListener(u.b, "unix", "/run/containerd/containerd.sock")
		u.load(u.pause)
		u.spawn("kubelet --kubeconfig DIR/kubeconfig --config DIR/kubelet.yaml")
		u.spawn("kube-proxy --kubeconfig DIR/kubeconfig --cluster-cidr 10.244.0.0/24 --conntrack-max-per-core 0")
		a.await("/api/v1/nodes?", 1, func(e event) bool { return ready(e) && len(e.Object.Spec.Taints) == 0 }, nil)
	}
	a.poll("/api/v1/namespaces/default/serviceaccounts/default")
}

func (u *upstream) stop() {
	for _, command := range slices.Backward(u.running) {
		_, _ = command.Process.Kill(), command.Wait() // it ends by the signal
	}
	u.running = nil
	if !u.b.Failed() {
		return
	}
	logs, _ := filepath.Glob(filepath.Join(u.dir, "*.log"))
	for _, log := range logs {
		said, _ := os.ReadFile(log)
		u.b.Logf("%s ends with:\n%s", filepath.Base(log), said[max(0, len(said)-2000):])
	}
}

func (u *upstream) load(archive string) {
	run(u.b, "ctr", "--namespace", "k8s.io", "images", "import", archive)
}

func awaitListener(b *testing.B, network, address string) {
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if conn, err := new(net.Dialer).DialContext(b.Context(), network, address); err == nil {
			check(b, conn.Close())
			return
		} else if time.Since(began) > patience {
			b.Fatal(err)
		}
	}
}
