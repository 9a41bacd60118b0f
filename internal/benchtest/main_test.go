//go:build linux

// Package benchtest puts wherry and Kubernetes through the same work. scripts/bench runs it, and docs/performance.md has the method.
package benchtest

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/wherry-io/wherry/internal/testhost"
)

var (
	program  = flag.String("wherry", "wherry", "the binary to measure")
	sideName = flag.String("side", wherrySide, "what to measure: wherry or Kubernetes")
	results  = flag.String("results", "", "the file that figures are added to")
	chart    = flag.String("report", "", "measure nothing: print the results, and draw their chart in this file")
)

const wherrySide, upstreamSide = "wherry", "Kubernetes"

func TestMain(m *testing.M) {
	if flag.Parse(); *chart == "" {
		testhost.Main(m)
	}
	if err := report(os.Stdout, *results, *chart); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func check(b testing.TB, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// figure is one measurement. Less is better.
type figure struct {
	Side, Name, Unit string
	Value            float64
	// Size is the column of a figure that is taken at several sizes.
	Size string
}

func record(b *testing.B, f figure) {
	f.Side = *sideName
	b.Logf("%s %s: %.2f %s", f.Name, f.Size, f.Value, f.Unit)
	if *results == "" {
		return
	}
	file, err := os.OpenFile(*results, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	check(b, err)
	check(b, json.NewEncoder(file).Encode(f))
	check(b, file.Close())
}

func milliseconds(work func()) float64 {
	began := time.Now()
	work()
	return float64(time.Since(began)) / float64(time.Millisecond)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func medianOf(count int, work func(i int)) float64 {
	var times []float64
	for i := range count {
		times = append(times, milliseconds(func() { work(i) }))
	}
	return median(times)
}

func run(b *testing.B, name string, args ...string) {
	b.Helper()
	if said, err := exec.CommandContext(context.Background(), name, args...).CombinedOutput(); err != nil {
		b.Fatalf("%s %v: %v\n%s", name, args, err, said)
	}
}

// sumOver adds up a number from one file of each of the cluster's processes. On a throw-away host those are all but the first and this.
func sumOver(file string, number func(content []byte) float64) (sum float64) {
	folders, _ := filepath.Glob("/proc/[0-9]*")
	for _, folder := range folders {
		if pid, _ := strconv.Atoi(filepath.Base(folder)); pid != 1 && pid != os.Getpid() {
			if content, err := os.ReadFile(filepath.Join(folder, file)); err == nil {
				sum += number(content)
			}
		}
	}
	return sum
}

func after(label string) func([]byte) float64 {
	return func(content []byte) (value float64) {
		_, rest, _ := bytes.Cut(content, []byte("\n"+label))
		_, _ = fmt.Sscan(string(rest), &value) // a process that is ending has none
		return value
	}
}

func memoryMiB() float64 { return sumOver("smaps_rollup", after("Pss:")) / 1024 }

func writtenKB() float64 { return sumOver("io", after("write_bytes:")) / 1000 }

// processorMilliseconds counts children that have ended too.
func processorMilliseconds() float64 {
	const perTick = 10
	return perTick * sumOver("stat", func(content []byte) (ticks float64) {
		for _, field := range bytes.Fields(content[bytes.LastIndexByte(content, ')')+1:])[11:15] {
			count, _ := strconv.ParseFloat(string(field), 64)
			ticks += count
		}
		return ticks
	})
}
