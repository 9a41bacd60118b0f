package metrics

import (
	"strings"
	"testing"
)

func FuzzParse(f *testing.F) {
	f.Add("# TYPE container_cpu_usage_seconds_total counter\ncontainer_cpu_usage_seconds_total{namespace=\"n\",pod=\"p\",container=\"c\"} 1.5 1000\n")
	f.Fuzz(func(t *testing.T, text string) {
		if readings, _ := parse(strings.NewReader(text)); len(readings) > strings.Count(text, "\n")+1 {
			t.Errorf("%q gives %d readings", text, len(readings))
		}
	})
}
