//go:build linux && cgo

package fleettest_test

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/wherry-io/wherry/internal/backup"
	"github.com/wherry-io/wherry/internal/fleettest"
	"github.com/wherry-io/wherry/internal/image/imagetest"
	"github.com/wherry-io/wherry/internal/store"
)

const (
	keysFile = `{apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration, resources: [
  {resources: [secrets], providers: [{aesgcm: {keys: [{name: first, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}]}}]}]}`
	cardsDefinition = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: cards.example.test}, spec: {
  group: example.test, scope: Namespaced, names: {kind: Card, plural: cards},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`
	toBackUp = `{apiVersion: example.test/v1, kind: Card, metadata: {name: ace}, suit: spades}
---
{apiVersion: v1, kind: Secret, metadata: {name: hidden}, stringData: {word: swordfish}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: reader}, spec: {terminationGracePeriodSeconds: 0, containers: [{name: a, image: "busybox.test/busybox:1",
  command: [sleep, "1000"], env: [{name: WORD, valueFrom: {secretKeyRef: {name: hidden, key: word}}}]}]}}`
)

// backUp returns a new backup's file and objects.
func backUp(t *testing.T, m *fleettest.Machine) (string, []store.Value) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "cluster.backup")
	m.Wherry("backup", path)
	file, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	read, err := backup.Read(bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	return path, read.Objects
}

// move restores a backup, and checks that the store then has its objects, byte for byte, and no others.
func move(t *testing.T, to *fleettest.Machine, path string, want []store.Value, flags ...string) {
	t.Helper()
	to.Wherry("restore", append(flags, path)...)
	_, got := backUp(t, to)
	// etcd counts the life of an object in steps.
	same := func(a, b store.Value) bool {
		return a.Key == b.Key && bytes.Equal(a.Data, b.Data) && (a.Expires == 0) == (b.Expires == 0) && max(a.Expires-b.Expires, b.Expires-a.Expires) <= 180
	}
	if !slices.EqualFunc(got, want, same) || !slices.ContainsFunc(got, func(v store.Value) bool { return v.Expires != 0 }) {
		t.Fatalf("%d objects were backed up, with events, and the %d that were restored differ", len(want), len(got))
	}
}

func TestABackupMovesAClusterToEtcdAndBack(t *testing.T) {
	t.Parallel()
	fleet := fleettest.New(t)
	first, second, worker := fleet.Add("first"), fleet.Add("second"), fleet.Add("worker")
	members := startEtcd(t, second)
	settings := fileWith(t, "{version: 1, apiServer: {encryptionFile: "+fileWith(t, keysFile)+"}}")
	up := []string{"--detach", "--config", settings, "--listen", "0.0.0.0:6443"}
	image := imagetest.Busybox(t, nodeImage)
	first.Wherry("up", append(up, "--service-cidr", "10.100.0.0/20")...)
	first.Wherry("image", "load", image)
	first.Apply(cardsDefinition)
	first.Wherry("kubectl", "wait", "--for", "condition=Established", "crd/cards.example.test")
	first.Apply(toBackUp)
	first.Wherry("kubectl", "wait", "--for", "condition=Ready", "pod/reader")
	worker.Wherry("join", append(first.JoinLine(), "--detach")...)
	worker.Wherry("image", "load", image)
	served := func(m *fleettest.Machine) []string {
		m.Await("^swordfish$", "exec", "reader", "--", "sh", "-c", "echo $WORD")
		return strings.Fields(m.Await("spades", "get", "card/ace", "secret/hidden", "service/web", "pod/reader", "-o", "jsonpath={.items[*].metadata.uid} {..suit} {..word} {..clusterIP} {..nodePort}"))
	}
	original := served(first)
	check := func(m *fleettest.Machine, stale string) (version string) {
		t.Helper()
		if now := served(m); !reflect.DeepEqual(now, original) {
			t.Errorf("%s serves %v, want %v", m.Name, now, original)
		}
		if said := m.Wherry("kubectl", "get", "--raw", "/api/v1/secrets?watch=1&timeoutSeconds=20&resourceVersion="+stale); !strings.Contains(said, `"code":410`) {
			t.Errorf("a watch from before the restore got %.200q, want 410", said)
		}
		return m.Wherry("kubectl", "annotate", "--overwrite", "secret/hidden", "after="+stale, "-o", "jsonpath={.metadata.resourceVersion}")
	}

	path, objects := backUp(t, first)
	version := first.Wherry("kubectl", "create", "configmap", "too-late", "-o", "jsonpath={.metadata.resourceVersion}")
	first.Wherry("down")
	expectRefusal(t, first, "must name the authority of etcd's certificate", "restore", path, "--overwrite", "--etcd", members.join(clientURL))
	move(t, first, path, objects, members.flags("--overwrite")...)
	first.Wherry("up", up...)
	version = check(first, version)
	// The joined node was never stopped, and hears of what is new.
	first.Wherry("kubectl", "run", "after", "--image", nodeImage, "--restart", "Never", "--overrides", `{"spec": {"nodeName": "worker"}}`, "--", "echo", "back")
	first.Await("^back$", "logs", "after")

	// A new server gets the authority and the ranges from etcd, but only with the keys.
	expectRefusal(t, second, `need the aesgcm key "first"`, "up", members.flags("--detach", "--no-node")...)
	expectRefusal(t, second, "was made with 10.100.0.0/20", "up", members.flags("--detach", "--no-node", "--service-cidr", "10.96.0.0/16")...)
	expectRefusal(t, second, "already holds this cluster: add --overwrite", "restore", members.flags(path)...)
	first.Wherry("down")
	expectRefusal(t, first, "holds no cluster, though this server belongs to one", "up", append(up, "--etcd-prefix", "/other")...)
	first.Wherry("up", up...)
	second.Wherry("up", members.flags(append(up, "--no-node")...)...)
	second.Await("c3dvcmRmaXNo", "get", "secret/hidden", "-o", "yaml")

	// The other machine takes the first one's place, with no etcd.
	path, objects = backUp(t, first)
	first.Wherry("down")
	expectRefusal(t, first, "still runs this cluster on etcd", "restore", path, "--overwrite", "--embedded")
	second.Wherry("down", "--purge")
	move(t, second, path, objects)
	members.kill(second)
	second.Wherry("image", "load", image)
	second.Wherry("up", up...)
	check(second, version)
}
