package wherrytest_test

import (
	"flag"
	"fmt"
	"log"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/wherrytest"
)

// freshProcess is set in a process in which no other test has run.
const freshProcess = "WHERRYTEST_FRESH_PROCESS"

// processState describes what a library could change for everybody.
func processState() map[string]string {
	collector := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	metrics.Read(collector)
	var flags []string
	note := func(f *flag.Flag) { flags = append(flags, f.Name+"="+f.Value.String()) }
	logging := flag.NewFlagSet("", flag.ContinueOnError)
	klog.InitFlags(logging)
	logging.VisitAll(note)
	flag.VisitAll(note)
	var files []string
	for _, entry := range must(os.ReadDir(".")) {
		files = append(files, entry.Name())
	}
	return map[string]string{
		"runtime":     fmt.Sprint(collector[0].Value.Uint64(), debug.SetMemoryLimit(-1), runtime.GOMAXPROCS(0)),
		"flags":       fmt.Sprint(flags),
		"logging":     fmt.Sprintf("%T %p %d %d", klog.Background().GetSink(), log.Writer(), log.Flags(), len(utilruntime.ErrorHandlers)),
		"http":        fmt.Sprintf("%p %v", http.DefaultTransport, http.DefaultClient),
		"scheme":      fmt.Sprint(len(scheme.Scheme.AllKnownTypes())),
		"environment": fmt.Sprint(os.Environ()),
		"files":       fmt.Sprint(files),
	}
}

func descriptors() string { return fmt.Sprint(len(must(os.ReadDir("/dev/fd")))) }

func TestNothingIsLeftBehind(t *testing.T) {
	if os.Getenv(freshProcess) == "" {
		t.Parallel()
		folder := t.TempDir()
		child := exec.CommandContext(t.Context(), must(os.Executable()), "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), freshProcess+"=1", "HOME="+folder, "TMPDIR="+folder)
		if said, err := child.CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, said)
		}
		if left := must(os.ReadDir(folder)); len(left) > 0 {
			t.Errorf("files are left: %v", left)
		}
		return
	}
	// Go opens its poller on first use.
	must(0, must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")).Close())
	before, open := processState(), descriptors()
	r := record(t, func(t testing.TB) {
		config := wherrytest.Start(t, extended()...)
		useExtensions(t, config)
		s := newSpace(kubernetes.NewForConfigOrDie(config))
		s.deploy(1, template("web"))
		eventually(t, "Ready web", s.states)
		t.Errorf("so that why runs too")
	})
	if log := r.log.String(); !strings.HasPrefix(log, "so that why runs too\nwherry why:") {
		t.Fatal(log)
	}
	after := processState()
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if before[name] != after[name] {
			t.Errorf("%s: was %s, and is %s", name, before[name], after[name])
		}
	}
	goleak.VerifyNone(t)
	// Listeners and connections are descriptors too.
	eventually(t, open, descriptors)
}

// The standard library has cgo only where it can do without.
func TestNoDependencyNeedsCgo(t *testing.T) {
	t.Parallel()
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{if and .CgoFiles (not .Standard)}}{{.ImportPath}}{{end}}", ".")
	list.Env = append(os.Environ(), "CGO_ENABLED=1")
	if said, err := list.CombinedOutput(); err != nil || len(said) > 0 {
		t.Errorf("%v: %s", err, said)
	}
}
