package workload

import (
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
)

func FuzzTimetable(f *testing.F) {
	for _, schedule := range []string{"*/5 * * * *", "@every 90s", "TZ=Asia/Tokyo 0 0 29 2 *", "0 0 31 2 *"} {
		f.Add(schedule, int32(86400))
	}
	since := time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, schedule string, jump int32) {
		table, fault := timetableOf(&batchv1.CronJob{Spec: batchv1.CronJobSpec{Schedule: schedule}}, time.UTC)
		if fault != nil {
			return
		}
		now := since.Add(time.Duration(jump) * time.Second)
		if due, next := table.around(since, now); !due.IsZero() && (due.After(now) || !due.After(since)) || !next.IsZero() && !next.After(now) {
			t.Errorf("%q at %v is due at %v, and next at %v", schedule, now, due, next)
		}
	})
}
