//go:build linux && cgo

package faulttest

import (
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

const showProcessLimit = "cat /sys/fs/cgroup/pids.max 2>/dev/null || cat /sys/fs/cgroup/pids/pids.max"

func (s *server) in(pod, script string) string {
	s.t.Helper()
	return strings.TrimSpace(s.Wherry("kubectl", "exec", pod, "--", "sh", "-c", script))
}

func (s *server) logBytes() (sum int) {
	_ = filepath.WalkDir(filepath.Join(s.DataDir, "node"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && strings.Contains(entry.Name(), ".log") {
			if info, err := entry.Info(); err == nil { // it may have been rotated away
				sum += int(info.Size())
			}
		}
		return nil
	})
	return sum
}

func number(t *testing.T, text string) int {
	t.Helper()
	n, err := strconv.Atoi(strings.TrimSpace(text))
	check(t, err)
	return n
}

func TestAContainerThatFloodsItsLog(t *testing.T) {
	t.Parallel()
	const flood, kept = 1 << 30, 5 * 10 * mib
	s := newServer(t).upWithNode("")
	s.runPod("flood", `until [ -e /go ]; do sleep 0.1; done
		yes "$(seq -s ' ' 300)" | head -c 1048576 >/part
		cat $(yes /part | head -n `+strconv.Itoa(flood/mib)+`); echo; echo the end; exec sleep 1000`)
	before, most := s.holdings(), 0
	s.in("flood", "touch /go")
	s.await("the flood is over", func() bool {
		s.expectAnswers()
		most = max(most, s.logBytes())
		tail, _ := s.get("/api/v1/namespaces/default/pods/flood/log?tailLines=1")
		return tail == "the end\n"
	})
	s.expectHeapWithin(before, 16*mib, "after 1 GiB of log")
	monitor := number(t, s.Run("sh", "-c", `grep -l '^PPid:\s'$(cat "$0/wherry.pid")'$' /proc/[0-9]*/status | xargs awk '/^RssAnon/ {sum += $2} END {print sum}'`, s.DataDir)) << 10
	t.Logf("the log took at most %d MiB, and takes %d MiB; the process that writes it holds %d MiB", most/mib, s.logBytes()/mib, monitor/mib)
	// How far a file overshoots depends on how soon the rotation gets a processor.
	if most == 0 || most > 8*kept || monitor > 64*mib {
		t.Error("the log or its writer was not kept small")
	}

	t.Run("and has a limit on its processes that nobody asked for", func(t *testing.T) {
		s.t = t
		limit := number(t, s.in("flood", showProcessLimit))
		for _, file := range []string{"pid_max", "threads-max"} {
			text, err := os.ReadFile("/proc/sys/kernel/" + file)
			check(t, err)
			if machine := number(t, string(text)); limit > machine/5 {
				t.Errorf("a container may have %d processes, and the machine's %s is %d", limit, file, machine)
			}
		}
	})
}

func TestAForkBomb(t *testing.T) {
	t.Parallel()
	const limit = 200
	s := newServer(t).upWithNode("containerMaxProcesses: " + strconv.Itoa(limit))
	// Each process starts two more, but for the tenth generation: even with no limit there would be 2,047.
	s.runPod("bomb", `bomb() { if [ $1 -gt 0 ]; then bomb $(($1-1)) & bomb $(($1-1)) & fi; exec sleep 100; }
		until [ -e /go ]; do sleep 0.1; done; bomb 10 & exec sleep 1000`)
	if got := s.in("bomb", showProcessLimit); got != strconv.Itoa(limit) {
		t.Fatalf("the limit on processes is %s, so the bomb is not set off", got)
	}
	processes := func() int { return number(t, s.Run("sh", "-c", "ls -d /proc/[0-9]* | wc -l")) }
	before, usual := s.holdings(), processes()
	_, _ = s.TryWherry("kubectl", "exec", "bomb", "--", "touch", "/go") // the log tells whether it worked
	s.Await("can't fork", "logs", "bomb")

	s.expectAnswers()
	s.runPod("neighbour", "exec sleep 1000")
	s.in("neighbour", "true & true & wait")
	if got := processes() - usual; got < limit/2 || got > limit+10 {
		t.Errorf("the bomb has made %d processes under a limit of %d", got, limit)
	}
	s.expectHeapWithin(before, 16*mib, "beside the bomb")
	s.Wherry("kubectl", "delete", "pod", "bomb")
	s.await("its processes are gone", func() bool { return processes() < usual+5 })
}
