//go:build linux && cgo

package fleettest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/wherry-io/wherry/internal/fleettest"
	"github.com/wherry-io/wherry/internal/image/imagetest"
)

const nodeImage = "busybox.test/busybox:1"

// quickLease has a silent node count as lost after 10 s.
const quickLease = "version: 1\nnode: {leaseSeconds: 8}\n"

// leaveAtOnce is the part of a pod's spec that spares a test the usual five minutes on a lost node.
const leaveAtOnce = `terminationGracePeriodSeconds: 1, tolerations: [
  {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 0}]`

// guideFirewall drops as ufw does, and lets in only what docs/machines.md says. %d is the machine's TCP port.
const guideFirewall = `table ip filter {
  chain INPUT { type filter hook input priority 0; policy drop; ct state established,related accept
    iifname { lo, wherry0, wherry-vxlan } accept; udp dport 4789 accept; tcp dport { %d, 30000-32767 } accept; }
  chain FORWARD { type filter hook forward priority 0; policy drop; }; }`

func fileWith(t *testing.T, text string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func expectText(t *testing.T, got, pattern string) {
	t.Helper()
	if !regexp.MustCompile("(?m)" + pattern).MatchString(got) {
		t.Errorf("got %q, want a match of %q", got, pattern)
	}
}

// expectRefusal runs a wherry command that must fail, and returns what it said.
func expectRefusal(t *testing.T, m *fleettest.Machine, pattern, command string, args ...string) string {
	t.Helper()
	said, err := m.TryWherry(command, args...)
	if err == nil {
		t.Fatalf("wherry %s on %s succeeded with %q, want %q", command, m.Name, said, pattern)
	}
	expectText(t, err.Error(), pattern)
	return err.Error()
}

// four is a server and three nodes, each of which runs a pod of the DaemonSet web.
type four struct {
	*testing.T
	fleet           *fleettest.Fleet
	server, a, b, c *fleettest.Machine
	config          string
}

func (f four) all() []*fleettest.Machine { return []*fleettest.Machine{f.server, f.a, f.b, f.c} }

func (f four) kubectl(args ...string) string {
	f.Helper()
	return f.server.Wherry("kubectl", args...)
}

// web returns a field of the DaemonSet's pod on a machine.
func (f four) web(m *fleettest.Machine, field string) string {
	f.Helper()
	return f.kubectl("get", "pods", "-l", "app=web", "--field-selector", "spec.nodeName="+m.Name, "-o", "jsonpath={.items[0]"+field+"}")
}

// inPod runs a script in a pod until it prints a match.
func (f four) inPod(pod, script, pattern string) {
	f.Helper()
	f.server.Await(pattern, "exec", pod, "--", "sh", "-c", script)
}

func (f four) awaitWebEverywhere() {
	f.Helper()
	f.server.Await(`^4$`, "get", "daemonset/web", "-o", "jsonpath={.status.numberReady}")
}

func TestFourMachines(t *testing.T) {
	t.Parallel()
	fleet := fleettest.New(t)
	f := four{T: t, fleet: fleet, server: fleet.Add("server"), a: fleet.Add("a"), b: fleet.Add("b"), c: fleet.Add("c"), config: fileWith(t, quickLease)}
	archive := imagetest.Busybox(t, nodeImage)
	for _, m := range f.all() {
		m.Wherry("image", "load", archive)
	}
	f.server.Run("nft", fmt.Sprintf(guideFirewall, 6443))
	f.a.Run("nft", fmt.Sprintf(guideFirewall, 10250))
	f.server.Wherry("up", "--detach", "--listen", "0.0.0.0:6443")
	f.a.Join(f.server, "--role", "worker", "--label", "disk=ssd")
	f.b.Join(f.server, "--config", f.config)
	f.c.Join(f.server, "--config", f.config, "--taint", "spare=yes:PreferNoSchedule")
	f.server.Apply(`
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {
  terminationGracePeriodSeconds: 0, containers: [{name: web, image: "` + nodeImage + `", env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}],
  command: [sh, -c, 'mkdir -p /www; echo $NODE >/www/index.html; head -c 1000000 /dev/zero >/www/big; echo serving on $NODE; exec httpd -f -p 8080 -h /www']}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, targetPort: 8080, nodePort: 30080}]}}`)
	f.awaitWebEverywhere()

	// A machine fails the test that made it, so these are steps and not subtests.
	for _, step := range []func(){
		f.nodesHaveTheirMarksAndRanges, f.podsReachEachOther, f.servicesAndNamesSpanNodes, f.policiesHoldAcrossNodes, f.aNodeReadsOnlyItsOwnSecrets,
		f.aRestartNeedsNoTokenAndKeepsContainers, f.aDeadNodesPodsComeBackElsewhere, f.aPartitionHealsWithNoDuplicate, f.aNodeIsDrainedAndRemoved,
	} {
		step()
	}
}

func (f four) nodesHaveTheirMarksAndRanges() {
	expectText(f.T, f.kubectl("get", "nodes", "-l", "disk=ssd", "--no-headers"), `\Aa +Ready +worker .*\n\z`)
	expectText(f.T, f.kubectl("get", "node/c", "-o", "jsonpath={.spec.taints[*].key}"), `^spare$`)
	expectText(f.T, f.kubectl("get", "nodes", "-o", "jsonpath={..podCIDR}"), `^10.244.1.0/24 10.244.2.0/24 10.244.3.0/24 10.244.0.0/24$`)
	expectText(f.T, f.a.Wherry("status"), `(?s)This node +running.*Identity +node a,.*API +https://192.0.2.11:6443.*Node +a, Ready`)
}

func (f four) podsReachEachOther() {
	var addresses string
	for _, m := range f.all() {
		addresses += " " + f.web(m, ".status.podIP")
	}
	for _, m := range f.all() {
		pod := f.web(m, ".metadata.name")
		// The large page needs the tunnel's MTU to be right.
		f.inPod(pod, "for to in"+addresses+"; do echo -n $(timeout 5 wget -qO- $to:8080) $(timeout 5 wget -qO- $to:8080/big | wc -c),; done",
			`^server 1000000,a 1000000,b 1000000,c 1000000,$`)
		expectText(f.T, f.kubectl("logs", pod), "^serving on "+m.Name+"$")
	}
	f.server.Await(`(?s)^a .*^b .*^c .*^server `, "top", "nodes")
}

func (f four) servicesAndNamesSpanNodes() {
	pod := f.web(f.a, ".metadata.name")
	f.inPod(pod, "for i in $(seq 40); do timeout 5 wget -qO- web.default.svc.cluster.local; done | sort -u | xargs", `^a b c server$`)
	// The API answers plain HTTP with a complaint, which shows that it was reached.
	f.inPod(pod, "timeout 5 wget -qO- http://kubernetes.default:443 2>&1; true", `400 Bad Request`)
	f.fleet.Eventually(`^b$`, func() (string, error) { return f.c.Try("curl", "-fsS", "-m5", "http://"+f.a.Address+":30080") })

	// An outside load balancer learns which nodes have an endpoint.
	f.kubectl("label", "pod", pod, "local=yes")
	f.server.Apply(`{apiVersion: v1, kind: Service, metadata: {name: local}, spec: {
  type: LoadBalancer, externalTrafficPolicy: Local, healthCheckNodePort: 30081, selector: {local: "yes"}, ports: [{port: 81, targetPort: 8080}]}}`)
	for m, health := range map[*fleettest.Machine]string{f.a: `"localEndpoints":1}\n200`, f.b: `"localEndpoints":0}\n503`} {
		f.fleet.Eventually(health, func() (string, error) {
			return f.c.Try("curl", "-s", "-m5", "-w%{http_code}", "http://"+m.Address+":30081")
		})
	}
	f.server.Await("^"+f.a.Address+"$", "get", "service/local", "-o", "jsonpath={.status.loadBalancer.ingress[*].ip}")
}

func (f four) policiesHoldAcrossNodes() {
	friend, stranger, guarded := f.web(f.a, ".metadata.name"), f.web(f.c, ".metadata.name"), f.web(f.b, ".metadata.name")
	f.kubectl("label", "pod", friend, "friend=yes")
	f.kubectl("label", "pod", guarded, "guarded=yes")
	f.server.Apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: friends}, spec: {
  podSelector: {matchLabels: {guarded: "yes"}}, ingress: [{from: [{podSelector: {matchLabels: {friend: "yes"}}}]}]}}`)
	fetch := "timeout 2 wget -qO- " + f.web(f.b, ".status.podIP") + ":8080 || echo dropped"
	f.inPod(stranger, fetch, `^dropped$`)
	f.inPod(friend, fetch, `^b$`)
	f.kubectl("delete", "networkpolicy", "friends")
	f.inPod(stranger, fetch, `^b$`)
}

func (f four) aNodeReadsOnlyItsOwnSecrets() {
	f.server.Apply(`
{apiVersion: v1, kind: Secret, metadata: {name: of-a}, stringData: {word: sesame}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: of-a}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 300Mi}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: keeper}, spec: {nodeSelector: {disk: ssd}, terminationGracePeriodSeconds: 0,
  volumes: [{name: secret, secret: {secretName: of-a}}, {name: data, persistentVolumeClaim: {claimName: of-a}}],
  containers: [{name: c, image: "` + nodeImage + `", command: [sleep, "3600"], volumeMounts: [{name: secret, mountPath: /secret}, {name: data, mountPath: /data}]}]}}`)
	f.inPod("keeper", "cp /secret/word /data && cat /data/word", `^sesame$`)
	expectText(f.T, f.a.Wherry("kubectl", "get", "secret", "of-a", "-o", "name"), `^secret/of-a$`)
	expectRefusal(f.T, f.b, `Forbidden.*system:node:b.*no relationship found between node 'b' and this object`, "kubectl", "get", "secret", "of-a")
	expectRefusal(f.T, f.b, `Forbidden.*must name the one object`, "kubectl", "get", "secrets", "-n", "kube-system")
	expectRefusal(f.T, f.b, `Forbidden.*not allowed to modify node "a"`, "kubectl", "label", "node", "a", "x=y")
	expectRefusal(f.T, f.b, `Forbidden.*not allowed to modify finalizers`, "kubectl", "patch", "node", "b", "-p", `{"metadata": {"finalizers": ["example.test/stay"]}}`)
	f.kubectl("delete", "pod/keeper", "pvc/of-a")
	f.server.Await(`\A\z`, "get", "pv", "-o", "name")
}

func (f four) aRestartNeedsNoTokenAndKeepsContainers() {
	before := f.web(f.a, ".status.containerStatuses[0].containerID")
	f.a.SignalWherry("KILL")
	f.fleet.Eventually(`The node a is ready`, func() (string, error) { return f.a.TryWherry("join", "--detach") })
	f.inPod(f.web(f.a, ".metadata.name"), "timeout 5 wget -qO- "+f.web(f.b, ".status.podIP")+":8080", `^b$`)
	if after := f.web(f.a, ".status.containerStatuses[0].containerID"); after != before {
		f.Errorf("the container %s was replaced by %s", before, after)
	}
}

// preferring is the part of a pod's spec that puts it on a machine for as long as that can have it.
func preferring(m *fleettest.Machine) string {
	return `affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [
  {weight: 100, preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [` + m.Name + `]}]}}]}}`
}

// awaitReadyOn waits for the ready pods of an app to be on just these nodes.
func (f four) awaitReadyOn(app, nodes string) {
	f.Helper()
	f.server.Await(`\A(`+nodes+`)\z`, "get", "pods", "-l", "app="+app, "-o",
		`go-template={{range $pod := .items}}{{range .status.conditions}}{{if and (eq .type "Ready") (eq .status "True")}}{{$pod.spec.nodeName}}{{end}}{{end}}{{end}}`)
}

func (f four) deploy(app string, on *fleettest.Machine) {
	f.server.Apply(fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {selector: {matchLabels: {app: %[1]s}}, template: {
  metadata: {labels: {app: %[1]s}}, spec: {%s, %s, containers: [{name: c, image: %q, command: [sleep, "3600"]}]}}}}`, app, leaveAtOnce, preferring(on), nodeImage))
	f.awaitReadyOn(app, on.Name)
}

func (f four) aDeadNodesPodsComeBackElsewhere() {
	f.deploy("mover", f.b)
	f.b.PowerOff()
	f.awaitReadyOn("mover", "a|c|server")
	f.b.PowerOn()
	f.b.Wherry("join", "--detach", "--config", f.config)
	f.server.Await(`\A\S+\n\z`, "get", "pods", "-l", "app=mover", "-o", "name")
	f.awaitWebEverywhere()
	f.fleet.Eventually(`^b$`, func() (string, error) {
		return f.a.Try("curl", "-fsS", "-m2", "http://"+f.web(f.b, ".status.podIP")+":8080")
	})
}

func (f four) aPartitionHealsWithNoDuplicate() {
	// The machines share a disk, so this file shows which pods have run, and whether two ran at once.
	shared := f.TempDir()
	runs := func() []string {
		text, _ := os.ReadFile(filepath.Join(shared, "beats")) // it may not be there yet
		return slices.Compact(strings.Fields(string(text)))
	}
	f.server.Apply(fmt.Sprintf(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {selector: {matchLabels: {app: db}}, template: {
  metadata: {labels: {app: db}}, spec: {%s, %s, volumes: [{name: shared, hostPath: {path: %q}}], containers: [{name: c, image: %q,
  env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}], volumeMounts: [{name: shared, mountPath: /shared}],
  command: [sh, -c, 'while echo $POD >>/shared/beats; do sleep 0.1; done']}]}}}}`, leaveAtOnce, preferring(f.b), shared, nodeImage))
	f.awaitReadyOn("db", "b")
	f.deploy("witness", f.b)
	first := f.kubectl("get", "pod/db-0", "-o", "jsonpath={.metadata.uid}")

	f.b.Disconnect()
	// By the time that the Deployment's pod runs elsewhere, so would the StatefulSet's if it could.
	f.awaitReadyOn("witness", "a|c|server")
	f.server.Await("^"+first+` b \d`, "get", "pod/db-0", "-o", "jsonpath={.metadata.uid} {.spec.nodeName} {.metadata.deletionTimestamp}")
	f.b.Connect()
	f.fleet.Eventually(" ", func() (string, error) { return strings.Join(runs(), " "), nil })
	f.awaitReadyOn("db", "a|b|c|server")
	f.awaitWebEverywhere()
	if got, second := runs(), f.kubectl("get", "pod/db-0", "-o", "jsonpath={.metadata.uid}"); !slices.Equal(got, []string{first, second}) {
		f.Errorf("db-0 ran as %q, want %s and only then %s", got, first, second)
	}
	f.kubectl("delete", "statefulset/db", "deployment/witness", "deployment/mover", "--cascade=foreground")
}

func (f four) aNodeIsDrainedAndRemoved() {
	f.deploy("leaver", f.a)
	f.kubectl("drain", "a", "--ignore-daemonsets")
	f.awaitReadyOn("leaver", "b|c|server")
	identity, err := os.ReadFile(filepath.Join(f.a.DataDir, "kubeconfig"))
	if err != nil {
		f.Fatal(err)
	}
	asOldNode := []string{"--kubeconfig", fileWith(f.T, string(identity)), "get", "--raw", "/api/v1/nodes/a"}
	f.kubectl(asOldNode...)

	f.kubectl("delete", "node", "a")
	expectRefusal(f.T, f.server, `the node a was deleted from the cluster, which revoked its identity`, "kubectl", asOldNode...)
	f.fleet.Eventually(`(?s)not running: start.*Identity +none, as the node was deleted`, func() (string, error) {
		said, _ := f.a.TryWherry("status") // it fails for a node that is not running
		return said, nil
	})
	if left := f.a.Run("sh", "-c", "ip -o link | grep -o 'wherry[^:]*'; grep -lx httpd /proc/[0-9]*/comm; true"); left != "" {
		f.Errorf("the removed node still has %q", left)
	}
	f.fleet.Eventually(`\A10.244.0.0/24 .*\n10.244.3.0/24 .*\n\z`, func() (string, error) { return f.b.Try("ip", "route", "show", "dev", "wherry-vxlan") })
	expectText(f.T, f.b.Run("nft", "list set ip wherry-tunnel nodes"), `{ 192.0.2.11, 192.0.2.14 }`)
	expectRefusal(f.T, f.a, `(?s)was deleted from the cluster.*wherry token create`, "join", "--detach")

	f.a.Join(f.server)
	expectRefusal(f.T, f.server, `revoked its identity`, "kubectl", asOldNode...)
	f.fleet.Eventually(`^a$`, func() (string, error) { return f.c.Try("curl", "-fsS", "-m2", "http://"+f.b.Address+":30080") })
}
