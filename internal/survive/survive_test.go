package survive

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

func TestAPartThatPanicsIsLoggedAndStartedEverLessOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		ctx := klog.NewContext(t.Context(), textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&log))))
		ctx, cancel := context.WithTimeout(ctx, time.Hour)
		defer cancel()
		starts := 0
		Run(ctx, func(context.Context) { starts++; panic("a fault") })
		if logged := strings.Count(log.String(), "panic: a fault"); starts < 60 || starts > 80 || logged != starts {
			t.Errorf("in an hour it started %d times, of which %d were logged", starts, logged)
		}
		if !strings.Contains(log.String(), "survive_test.go") {
			t.Errorf("the log does not say where: %.500s", log.String())
		}
		starts = 0
		Run(context.WithoutCancel(ctx), func(context.Context) {
			if starts++; starts == 1 {
				panic("once")
			}
		})
		if starts != 2 {
			t.Errorf("a part that panics once started %d times", starts)
		}
	})
}
