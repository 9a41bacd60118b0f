package config

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestTheFileIsFollowedHoweverItIsSaved(t *testing.T) {
	root := t.TempDir()
	at := func(name string) string { return filepath.Join(root, name) }
	save := func(name string, pods int) error {
		return errors.Join(os.MkdirAll(filepath.Dir(at(name)), 0o700), os.WriteFile(at(name), fmt.Appendf(nil, "version: 1\nnode: {maxPods: %d}\n", pods), 0o600))
	}
	if err := errors.Join(save("first/wherry.yaml", 100), os.Symlink("first", at("current"))); err != nil {
		t.Fatal(err)
	}
	follower := NewFollower(at("current/wherry.yaml"), File{Version: version})
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	go follower.Run(ctx, nil)
	for i, edit := range []func(pods int) error{
		func(pods int) error { return save("first/wherry.yaml", pods) },
		func(pods int) error { return save("first/wherry.yaml", pods) },
		func(pods int) error {
			return errors.Join(save("draft", pods), os.Rename(at("draft"), at("first/wherry.yaml")))
		},
		func(pods int) error {
			return errors.Join(save("second/wherry.yaml", pods), os.Symlink("second", at("next")), os.Rename(at("next"), at("current")))
		},
		func(pods int) error { return errors.Join(os.RemoveAll(at("second")), save("second/wherry.yaml", pods)) },
		func(pods int) error { return save("second/wherry.yaml", pods) },
	} {
		if err := edit(i + 1); err != nil {
			t.Fatal(err)
		}
		for state, changed := follower.State.Watch(); state.Node.MaxPods != i+1; state, changed = follower.State.Watch() {
			select {
			case <-changed:
			case <-ctx.Done():
				t.Fatalf("edit %d was not taken: %+v", i+1, state)
			}
		}
	}
}
