package cli_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/wherry-io/wherry/internal/cli"
	_ "github.com/wherry-io/wherry/internal/earlyinit"
	"github.com/wherry-io/wherry/internal/image/imagetest"
	"github.com/wherry-io/wherry/internal/standin"
	"github.com/wherry-io/wherry/internal/testhost"
)

// patience is how long `eventually` tries. It bounds a failure, and measures nothing.
const patience = 60 * time.Second

func TestMain(m *testing.M) {
	run := func() { os.Exit(cli.Main()) }
	commands := map[string]func(){"wherry": run, "kubectl-why": run}
	name := filepath.Base(os.Args[0])
	// These are not on the scripts' PATH: `wherry envtest` makes them.
	if name == standin.APIServer || name == standin.Etcd || name == standin.Kubectl {
		run()
	}
	if commands[name] == nil {
		testhost.Enter()
	}
	testscript.Main(m, commands)
}

// TestScripts runs the scripts that need no node. Each keeps its cluster in $WORK/data.
func TestScripts(t *testing.T) { testscript.Run(t, scripts(t, "testdata")) }

// TestNodeScripts runs scripts one at a time, since a host has room for one node.
func TestNodeScripts(t *testing.T) {
	testhost.Require(t)
	testscript.RunT(serial{t}, scripts(t, filepath.Join("testdata", "node")))
}

func scripts(t *testing.T, dir string) testscript.Params {
	return testscript.Params{
		Dir:           dir,
		UpdateScripts: os.Getenv("UPDATE_SCRIPTS") != "",
		Setup: func(env *testscript.Env) error {
			env.Setenv("HOME", env.WorkDir)
			env.Setenv("DATA", filepath.Join(env.WorkDir, "data"))
			env.Defer(func() {
				down := exec.CommandContext(context.Background(), "wherry", "down", "--purge", "--data-dir", env.Getenv("DATA"))
				if said, err := down.CombinedOutput(); err != nil {
					env.T().Log(fmt.Sprintf("cleaning up: %v: %s", err, said))
				}
			})
			return nil
		},
		Condition: func(name string) (bool, error) {
			if name == "root" {
				return os.Geteuid() == 0, nil
			}
			return false, fmt.Errorf("no condition is called %q", name)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"eventually": eventually,
			"capture":    capture,
			"signal":     signal,
			"fetch":      fetch,
			"manual":     manual,
			"expired":    expired,
			"push":       push,
			// postgres NAME FILE writes an image archive.
			"postgres": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Check(os.Rename(imagetest.Postgres(t, args[0]), ts.MkAbs(args[1])))
			},
			// busybox NAME FILE [COMMAND...] writes an image archive.
			"busybox": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Check(os.Rename(imagetest.Busybox(t, args[0], args[2:]...), ts.MkAbs(args[1])))
			},
		},
	}
}

func retry(ts *testscript.TestScript, pattern string, attempt func() (string, error)) {
	wanted, err := regexp.Compile("(?m)" + pattern)
	ts.Check(err)
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		said, err := attempt()
		if err == nil && wanted.MatchString(said) {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("never matched %q; the last try gave %q, %v", pattern, said, err)
		}
	}
}

// eventually PATTERN PROGRAM ARGUMENTS... runs a program until it succeeds (or, negated, fails) with output that matches.
func eventually(ts *testscript.TestScript, fails bool, args []string) {
	retry(ts, args[0], func() (string, error) {
		err := ts.Exec(args[1], args[2:]...)
		if fails == (err != nil) {
			return ts.ReadFile("stdout") + ts.ReadFile("stderr"), nil
		}
		return "", fmt.Errorf("the wrong outcome (%v)", err) //nolint:errorlint // err may be nil
	})
}

// fetch PATTERN URL gets a page until it matches.
func fetch(ts *testscript.TestScript, _ bool, args []string) {
	client := http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	retry(ts, args[0], func() (string, error) {
		request, err := http.NewRequestWithContext(context.Background(), http.MethodGet, args[1], nil)
		ts.Check(err)
		response, err := client.Do(request)
		if err != nil {
			return "", err
		}
		defer func() { _ = response.Body.Close() }()
		page, err := io.ReadAll(response.Body)
		return string(page), err
	})
}

// capture NAME keeps the last command's output in a variable.
func capture(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
}

// signal KILL|TERM|INT signals the script's cluster.
func signal(ts *testscript.TestScript, _ bool, args []string) {
	pid, err := strconv.Atoi(strings.TrimSpace(ts.ReadFile(filepath.Join(ts.Getenv("DATA"), "wherry.pid"))))
	ts.Check(err)
	ts.Check(syscall.Kill(pid, map[string]syscall.Signal{"KILL": syscall.SIGKILL, "TERM": syscall.SIGTERM, "INT": syscall.SIGINT}[args[0]]))
}

type serial struct{ *testing.T }

func (serial) Parallel() {}

func (serial) Verbose() bool { return testing.Verbose() }

func (s serial) Run(name string, run func(testscript.T)) {
	s.T.Run(name, func(t *testing.T) { run(serial{t}) })
}
