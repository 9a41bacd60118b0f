//go:build linux

package benchtest

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/wherry-io/wherry/internal/image/imagetest"
)

const (
	ms, mib = "ms", "MiB"

	pods        = "/api/v1/namespaces/default/pods"
	deployments = "/apis/apps/v1/namespaces/default/deployments"
	image       = "example.test/sleeper:1"
	podSpec     = `{"containers": [{"name": "main", "image": "` + image + `", "resources": {"requests": {"cpu": "10m"}}}],
		"tolerations": [{"operator": "Exists"}], "terminationGracePeriodSeconds": 1}`
)

func configMap(int) string {
	return `{"metadata": {"generateName": "m"}, "data": {"text": "` + strings.Repeat("k", 1024) + `"}}`
}

func inventedNode(i int) string {
	return fmt.Sprintf(`{"metadata": {"name": "node%d"}, "status": {"capacity": {"cpu": "16", "memory": "64Gi", "pods": "110"},
		"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": %q}]}}`, i, time.Now().UTC().Format(time.RFC3339))
}

// rollOut times a new Deployment, until each of its pods meets a condition.
func (a api) rollOut(replicas int, meets func(event) bool) float64 {
	return milliseconds(func() {
		a.await(pods+"?labelSelector=set", replicas, meets, func() {
			a.do(http.MethodPost, deployments, fmt.Sprintf(`{"metadata": {"name": "set"}, "spec": {"replicas": %d,
				"selector": {"matchLabels": {"set": "1"}}, "template": {"metadata": {"labels": {"set": "1"}}, "spec": %s}}}`, replicas, podSpec))
		})
	})
}

func startAndRest(b *testing.B, withNode bool, which string) (side, string) {
	const settling, watched = 15 * time.Second, 45 * time.Second
	perMinute := float64(time.Minute) / float64(watched)
	s, kubeconfig := prepare(b, withNode)
	record(b, figure{Name: "Start, " + which, Unit: ms, Value: milliseconds(s.start)})
	time.Sleep(settling)
	used, written := processorMilliseconds(), writtenKB()
	time.Sleep(watched)
	record(b, figure{Name: "Memory at rest, " + which, Unit: mib, Value: memoryMiB()})
	record(b, figure{Name: "CPU at rest, " + which, Unit: "ms/min", Value: (processorMilliseconds() - used) * perMinute})
	if withNode {
		record(b, figure{Name: "Disk writes at rest, " + which, Unit: "kB/min", Value: (writtenKB() - written) * perMinute})
	}
	return s, kubeconfig
}

func BenchmarkControlPlane(b *testing.B) {
	_, kubeconfig := startAndRest(b, false, "control plane")
	a, maps := connect(b, kubeconfig), "/api/v1/namespaces/work/configmaps"
	timed := func(name string, value float64) { record(b, figure{Name: name, Unit: ms, Value: value}) }
	a.do(http.MethodPost, "/api/v1/namespaces", `{"metadata": {"name": "work"}}`)
	timed("One write", medianOf(300, func(i int) { a.do(http.MethodPost, maps, configMap(i)) }))
	timed("5,000 writes by 64 clients", milliseconds(func() { a.createMany(maps, 5000, 64, configMap) }))
	timed("List of 5,300, the first", milliseconds(func() { a.do(http.MethodGet, maps, "") }))
	timed("List of 5,300, again", medianOf(9, func(int) { a.do(http.MethodGet, maps, "") }))
	timed("Deleting their namespace", milliseconds(func() {
		a.await("/api/v1/namespaces?fieldSelector=metadata.name=work", 1, deleted, func() { a.do(http.MethodDelete, "/api/v1/namespaces/work", "") })
	}))
	a.createMany("/api/v1/nodes", 200, 16, inventedNode)
	timed("Placing 3,000 pods on 200 nodes", a.rollOut(3000, placed))
	record(b, figure{Name: "Memory after all that", Unit: mib, Value: memoryMiB()})
}

func BenchmarkRestart(b *testing.B) {
	s, kubeconfig := prepare(b, false)
	s.start()
	connect(b, kubeconfig).createMany("/api/v1/namespaces/default/configmaps", 10_000, 64, configMap)
	s.stop()
	record(b, figure{Name: "Restart with 10,000 objects", Unit: ms, Value: milliseconds(s.start)})
}

func BenchmarkNode(b *testing.B) {
	const singles, replicas = 9, 50
	s, kubeconfig := startAndRest(b, true, "with a node")
	s.load(imagetest.Busybox(b, image, "sleep", "infinity"))
	a, before := connect(b, kubeconfig), memoryMiB()
	record(b, figure{Name: "One pod to Ready", Unit: ms, Value: medianOf(singles, func(i int) {
		a.await(fmt.Sprint(pods, "?fieldSelector=metadata.name=one", i), 1, ready, func() {
			a.do(http.MethodPost, pods, fmt.Sprintf(`{"metadata": {"name": "one%d"}, "spec": %s}`, i, podSpec))
		})
	})})
	record(b, figure{Name: "50 pods to Ready", Unit: ms, Value: a.rollOut(replicas, ready)})
	time.Sleep(5 * time.Second)
	record(b, figure{Name: "Memory for each pod", Unit: mib, Value: (memoryMiB() - before) / (singles + replicas)})
	// Kubernetes would leave their cgroups behind.
	a.await(pods+"?", singles+replicas, deleted, func() {
		a.do(http.MethodDelete, deployments+"/set", "")
		a.do(http.MethodDelete, pods, "")
	})
}

func BenchmarkGrowth(b *testing.B) {
	for _, nodes := range []int{100, 300, 1000} {
		size := fmt.Sprintf("%s nodes, %s pods", grouped(float64(nodes)), grouped(30*float64(nodes)))
		b.Run(fmt.Sprint(nodes), func(b *testing.B) {
			at := func(name, unit string, value float64) {
				record(b, figure{Name: name, Unit: unit, Value: value, Size: size})
			}
			s, kubeconfig := prepare(b, false)
			s.start()
			a := connect(b, kubeconfig)
			a.createMany("/api/v1/nodes", nodes, 16, inventedNode)
			at("Creating and placing the pods", ms, a.rollOut(30*nodes, placed))
			at("Memory just after", mib, memoryMiB())
			at("Listing the pods", ms, milliseconds(func() { a.do(http.MethodGet, pods, "") }))
			s.stop()
			at("Restart", ms, milliseconds(s.start))
			time.Sleep(15 * time.Second)
			at("Memory 15 s later", mib, memoryMiB())
		})
	}
}
