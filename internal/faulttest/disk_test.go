//go:build linux && cgo

package faulttest

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/decide/nodelife"
	"github.com/wherry-io/wherry/internal/testhost"
)

func TestAFullDisk(t *testing.T) {
	t.Parallel()
	testhost.Require(t)
	const size, lease = 64 * mib, nodelife.ShortestLeaseSeconds * time.Second
	disk := t.TempDir()
	check(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=64m"))
	t.Cleanup(func() { check(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	s := newServer(t)
	s.DataDir = filepath.Join(disk, "data")
	s.upWithNode("leaseSeconds: 8")
	s.runPod("web", "httpd -h /etc; while date; do sleep 0.1; done")
	s.Wherry("kubectl", "expose", "pod", "web", "--port", "80")
	address := s.Wherry("kubectl", "get", "service", "web", "-o", "jsonpath={.spec.clusterIP}")
	fetch := func() (string, error) { return s.Try("curl", "-fsS", "-m30", "http://"+address+"/passwd") }
	s.fleet.Eventually("^root:", fetch)

	filler := filepath.Join(disk, "filler")
	if err := os.WriteFile(filler, make([]byte, size), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk gives %v", err)
	}
	// The store's file may have room of its own, which ever smaller objects use up.
	var kept []string
	for bytes := 512 << 10; bytes > 0; {
		next := configMap("", strings.Repeat("x", bytes))
		next.GenerateName = "late-"
		if made, err := s.configMaps().Create(t.Context(), next, metav1.CreateOptions{}); err == nil {
			kept = append(kept, made.Name)
		} else if bytes /= 8; !strings.Contains(err.Error(), "store.db: no space left on device") {
			t.Fatalf("the refusal does not name the cause: %v", err)
		}
	}
	s.await("/readyz fails", func() bool { _, err := s.get("/readyz"); return err != nil })
	// The node cannot renew its lease, for longer than that lasts.
	for end := time.Now().Add(2 * lease); time.Now().Before(end); time.Sleep(time.Second) {
		_, unserved := fetch()
		_, dead := s.get("/livez")
		_, unread := s.get("/api/v1/namespaces/default/pods/web/log?tailLines=1")
		check(t, errors.Join(unserved, dead, unread))
		if !ready(s.pod("web")) {
			t.Fatal("the pod counts as unready")
		}
	}
	s.in("web", "true")

	check(t, os.Remove(filler))
	s.await("/readyz passes", func() bool { _, err := s.get("/readyz"); return err == nil })
	s.expectAnswers()
	// The node refuses pods for a while longer, and one that came before it could say so has to be made again.
	s.Wherry("kubectl", "create", "deployment", "next", "--image", busybox, "--", "httpd", "-f")
	s.Await("^1$", "get", "deployment", "next", "-o", "jsonpath={.status.readyReplicas}")
	s.fleet.Eventually("^root:", fetch)
	if web := s.pod("web"); !ready(web) || web.Status.ContainerStatuses[0].RestartCount > 0 {
		t.Errorf("the pod did not run through: %v", web.Status)
	}
	if events := s.Wherry("kubectl", "get", "events"); strings.Contains(events, "NodeNotReady") {
		t.Errorf("the node counted as lost:\n%s", events)
	}

	s.Wherry("down")
	list, err := s.up("--no-node").configMaps().List(t.Context(), metav1.ListOptions{})
	check(t, err)
	var stored []string
	for _, item := range list.Items {
		if item.GenerateName != "" {
			stored = append(stored, item.Name)
		}
	}
	if slices.Sort(kept); !slices.Equal(stored, kept) {
		t.Errorf("a restart finds %q, and %q were acknowledged", stored, kept)
	}
}

func TestADamagedStoreIsLeftAloneAndTheWayBackWorks(t *testing.T) {
	t.Parallel()
	const value = "what must not be lost"
	s := newServer(t).up("--no-node")
	_, err := s.configMaps().Create(t.Context(), configMap("precious", value), metav1.CreateOptions{})
	check(t, err)
	backup := filepath.Join(t.TempDir(), "backup")
	s.Wherry("backup", backup)
	s.Wherry("down")
	path := datadir.Dir(s.DataDir).Store()
	whole, err := os.ReadFile(path)
	check(t, err)

	var advice string
	for name, damaged := range map[string][]byte{
		"emptied":            {},
		"cut short":          whole[:bytes.Index(whole, []byte(value))],
		"zeroed at its head": slices.Concat(make([]byte, 16<<10), whole[16<<10:]),
		"altered in a value": bytes.ReplaceAll(whole, []byte(value), []byte(strings.ToUpper(value))),
	} {
		check(t, os.WriteFile(path, damaged, 0o600))
		_, err := s.TryWherry("up", "--detach", "--no-node")
		if err == nil || !strings.Contains(err.Error(), path+": the file is damaged") {
			t.Fatalf("a store that is %s gives %v", name, err)
		}
		if after, err := os.ReadFile(path); err != nil || !bytes.Equal(after, damaged) {
			t.Fatalf("a store that is %s was changed (%v)", name, err)
		}
		advice = err.Error()
	}
	_, command, found := strings.Cut(strings.TrimSpace(advice), "from a backup: ")
	if !found {
		t.Fatalf("no command is named in: %s", advice)
	}
	s.Run("sh", "-c", strings.Replace(command, "BACKUP", backup, 1))
	if got, err := s.up("--no-node").configMaps().Get(t.Context(), "precious", metav1.GetOptions{}); err != nil || got.Data["value"] != value {
		t.Errorf("after %s the object is %v, %v", command, got, err)
	}
}
