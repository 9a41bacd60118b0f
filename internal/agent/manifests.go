//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/decide/staticpod"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/latest"
	"github.com/wherry-io/wherry/internal/view"
)

// savingTime lets an editor finish saving, which may take a rename and several writes.
const savingTime = 200 * time.Millisecond

// manifests is the folder of static pods.
type manifests struct {
	dir, node string
	watcher   *fsnotify.Watcher
	// good holds the last pod that each file stood for, so that a slip in editing it stops nothing.
	good map[string]*corev1.Pod
}

// read returns the pods of the folder by name, and what is wrong with the files that it passed over.
func (m *manifests) read() (pods map[view.Key]*corev1.Pod, problems []error) {
	// The folder may have been removed, and its watch with it.
	err := errors.Join(os.MkdirAll(m.dir, 0o700), m.watcher.Add(m.dir))
	entries, unlisted := os.ReadDir(m.dir)
	if err = errors.Join(err, unlisted); err != nil {
		problems = append(problems, fmt.Errorf("follow %s: %w", m.dir, err))
	}
	if unlisted == nil {
		problems = append(problems, m.load(entries)...)
	}
	pods = map[view.Key]*corev1.Pod{}
	for _, file := range slices.Sorted(maps.Keys(m.good)) {
		if key := core.Pod.KeyOf(m.good[file]); pods[key] == nil {
			pods[key] = m.good[file]
		} else {
			problems = append(problems, fmt.Errorf("%s is ignored: an earlier file has a pod of the same name", file))
		}
	}
	return pods, problems
}

func (m *manifests) load(entries []fs.DirEntry) (problems []error) {
	good := map[string]*corev1.Pod{}
	for _, entry := range entries {
		file := filepath.Join(m.dir, entry.Name())
		if strings.HasPrefix(entry.Name(), ".") || !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(file))) {
			continue
		}
		if pod, err := m.parse(file); err == nil {
			good[file] = pod
		} else if last := m.good[file]; last != nil {
			good[file], problems = last, append(problems, fmt.Errorf("%s is ignored, and its pod stays as it was: %w", file, err))
		} else {
			problems = append(problems, fmt.Errorf("%s is ignored: %w", file, err))
		}
	}
	m.good = good
	return problems
}

func (m *manifests) parse(file string) (*corev1.Pod, error) {
	// To open a pipe would block.
	if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	document, err := config.ReadDocument(file)
	if err != nil {
		return nil, err
	}
	return staticpod.Parse(document, m.node)
}

// watch signals once the folder has changed and come to rest, until ctx ends.
func (m *manifests) watch(ctx context.Context, changed chan<- struct{}) {
	var rested <-chan time.Time
	for {
		select {
		case <-m.watcher.Events:
			rested = time.After(savingTime)
		case err := <-m.watcher.Errors:
			klog.FromContext(ctx).Error(err, "Changes to static pods may have been missed, so their folder is read again")
			rested = time.After(savingTime)
		case <-rested:
			latest.Wake(changed)
		case <-ctx.Done():
			_ = m.watcher.Close() // it was only read
			return
		}
	}
}
