package wherrytest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"k8s.io/client-go/rest"

	"github.com/wherry-io/wherry/internal/source/remote"
	"github.com/wherry-io/wherry/internal/why"
	"github.com/wherry-io/wherry/internal/why/report"
)

// diagnose returns what `wherry why -A` would print.
func diagnose(config *rest.Config) string {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	seen, err := remote.Read(ctx, config, "", why.Kinds)
	var answer report.Report
	if err == nil {
		answer, err = why.Ask(seen, why.Question{Kubectl: "kubectl"})
	}
	var text strings.Builder
	if err == nil {
		err = answer.WriteText(&text, false)
	}
	if err != nil {
		return "It could not look: " + report.Printable(err.Error()) + "\n"
	}
	return text.String()
}

const keptErrors = 10

// errorLog keeps the last errors of one cluster's controllers, which only a failed test needs to see.
type errorLog struct {
	mu    sync.Mutex
	lines []string
}

func (l *errorLog) logger() logr.Logger {
	return funcr.New(func(name, line string) {
		line = report.Printable(strings.TrimSpace(name + " " + line))
		l.mu.Lock()
		defer l.mu.Unlock()
		if !slices.Contains(l.lines, line) {
			l.lines = append(l.lines[max(len(l.lines)+1-keptErrors, 0):], line)
		}
	}, funcr.Options{Verbosity: -1})
}

func (l *errorLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.lines) == 0 {
		return ""
	}
	return fmt.Sprintf("\nThe last errors of the cluster's controllers:\n  %s\n", strings.Join(l.lines, "\n  "))
}
