// Package detach runs a command in the background once it has started in the foreground.
//
// The command is started again in a session of its own, on the same terminal, so its progress and
// errors look as they always do. The first process only waits, and so imports next to nothing.
package detach

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
)

const (
	childVariable = "_WHERRY_DETACHED"
	readyFD       = 3
)

// ready is the pipe to the waiting process, and nil in a process that was not detached.
var ready *os.File

// init spares the waiting process the Kubernetes packages' inits, which are a third of a cluster's
// start. Other ways to spell the command reach Run later, and are only slower.
func init() {
	if os.Getenv(childVariable) != "" {
		_ = os.Unsetenv(childVariable) // it cannot fail for this name
		syscall.CloseOnExec(readyFD)
		ready = os.NewFile(readyFD, "ready")
	} else if len(os.Args) > 2 && (os.Args[1] == "up" || os.Args[1] == "join") && (slices.Contains(os.Args, "--detach") || slices.Contains(os.Args, "-d")) {
		Run()
	}
}

// Run returns in the background process. In the first one, it exits once that is ready or has ended.
func Run() {
	if ready != nil {
		return
	}
	code, err := startAndWait()
	if err != nil {
		_, _ = os.Stderr.WriteString("wherry: cannot start in the background: " + err.Error() + "\n")
		code = 1
	}
	os.Exit(code)
}

func startAndWait() (exitCode int, err error) {
	program, err := os.Executable()
	if err != nil {
		return 0, err
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return 0, err
	}
	told, tell, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	child, err := os.StartProcess(program, os.Args, &os.ProcAttr{
		Env:   append(os.Environ(), childVariable+"=1"),
		Files: []*os.File{null, os.Stdout, os.Stderr, readyFD: tell},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		return 0, err
	}
	if err := tell.Close(); err != nil {
		return 0, err
	}
	go func() {
		for received := range signals {
			_ = child.Signal(received) // it may have ended
		}
	}()
	if n, _ := told.Read(make([]byte, 1)); n == 1 {
		return 0, nil
	}
	state, err := child.Wait()
	if err != nil {
		return 0, err
	}
	if state.ExitCode() < 0 {
		return 1, nil
	}
	return state.ExitCode(), nil
}

// Ready leaves the terminal, sending further output to log, and lets the first process exit.
func Ready(log *os.File) error {
	for _, fd := range []int{syscall.Stdout, syscall.Stderr} {
		if err := syscall.Dup3(int(log.Fd()), fd, 0); err != nil {
			return err
		}
	}
	// Staying would keep the user's folder busy.
	if err := os.Chdir("/"); err != nil {
		return err
	}
	_, _ = ready.Write([]byte{0}) // the first process may have been killed
	return ready.Close()
}
