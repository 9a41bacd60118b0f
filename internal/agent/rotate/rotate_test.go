//go:build linux

package rotate_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/wherry-io/wherry/internal/agent/rotate"
)

func TestOnlyTheNewestFilesAreKept(t *testing.T) {
	rotator, err := rotate.New(rotate.Limits{Size: 4, Files: 3, Every: 2 * time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	go rotator.Run(t.Context())
	path := filepath.Join(t.TempDir(), "0.log")
	// The log is too long before it is watched, and each new file is filled before its watch is set again.
	contents := []string{"first", "second", "third", "fourth", "ok"}
	fill := func(context.Context) error {
		next := contents[0]
		contents = contents[1:]
		return os.WriteFile(path, []byte(next), 0o600)
	}
	if err := fill(t.Context()); err != nil {
		t.Fatal(err)
	}
	// This was rotated while the clock was far ahead.
	if err := os.WriteFile(path+".29990101-000000.000", []byte("oldest"), 0o600); err != nil {
		t.Fatal(err)
	}
	drop, err := rotator.Watch(path, fill)
	if err != nil {
		t.Fatal(err)
	}
	defer drop()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		files, err := filepath.Glob(path + "*")
		got := ""
		for _, file := range files {
			text, readErr := os.ReadFile(file)
			got, err = got+string(text)+" ", errors.Join(err, readErr)
		}
		if got == "ok third fourth " {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("the files hold %q (%v)", got, err)
		}
	}
}
