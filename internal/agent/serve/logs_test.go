package serve

import (
	"net/url"
	"testing"
	"time"
)

func FuzzLogQuery(f *testing.F) {
	f.Add("follow=true&tailLines=3&limitBytes=9&sinceSeconds=9223372036854775807")
	f.Add("previous=1&sinceTime=2030-01-01T00:00:00Z&stream=Stderr")
	now := time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, text string) {
		values, _ := url.ParseQuery(text) // as a server does
		q, err := parseLogQuery(values, now)
		if err == nil && (q.TailLines != nil && *q.TailLines < 0 || q.LimitBytes != nil && *q.LimitBytes < 1 || values.Get("sinceTime") == "" && !q.Since.Before(now)) {
			t.Errorf("%q is taken as %+v", text, q)
		}
	})
}
