//go:build linux

package benchtest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// row holds the rounds of one figure, by side or by size.
type row struct {
	name, unit string
	rounds     map[string][]float64
}

func (r *row) cell(column string) string {
	if len(r.rounds[column]) == 0 {
		return ""
	}
	return grouped(median(r.rounds[column])) + " " + r.unit
}

// ratio is 0 where it cannot be told.
func (r *row) ratio() float64 {
	if len(r.rounds[wherrySide]) == 0 || len(r.rounds[upstreamSide]) == 0 || median(r.rounds[wherrySide]) <= 0 {
		return 0
	}
	return median(r.rounds[upstreamSide]) / median(r.rounds[wherrySide])
}

// grouped writes 0.52, 12.3 and 1,234.
func grouped(value float64) string {
	switch {
	case value < 10:
		return strconv.FormatFloat(value, 'f', 2, 64)
	case value < 100:
		return strconv.FormatFloat(value, 'f', 1, 64)
	}
	digits := strconv.Itoa(int(math.Round(value)))
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func add(rows []*row, f figure, column string) []*row {
	i := slices.IndexFunc(rows, func(r *row) bool { return r.name == f.Name })
	if i < 0 {
		i, rows = len(rows), append(rows, &row{f.Name, f.Unit, map[string][]float64{}})
	}
	rows[i].rounds[column] = append(rows[i].rounds[column], f.Value)
	return rows
}

func report(out io.Writer, resultsFile, chartFile string) error {
	recorded, err := os.ReadFile(resultsFile)
	if err != nil {
		return err
	}
	var beside, growth []*row
	var sizes []string
	for line := range bytes.Lines(recorded) {
		var f figure
		if err := json.Unmarshal(line, &f); err != nil {
			return err
		}
		if f.Size == "" {
			beside = add(beside, f, f.Side)
		} else if growth = add(growth, f, f.Size); !slices.Contains(sizes, f.Size) {
			sizes = append(sizes, f.Size)
		}
	}
	var text strings.Builder
	line := func(cells ...string) { text.WriteString("| " + strings.Join(cells, " | ") + " |\n") }
	line("", wherrySide, upstreamSide, "times better")
	line(slices.Repeat([]string{"---"}, 4)...)
	for _, r := range beside {
		ratio := ""
		if r.ratio() > 0 {
			ratio = fmt.Sprintf("%.1f", r.ratio())
		}
		line(r.name, r.cell(wherrySide), r.cell(upstreamSide), ratio)
	}
	text.WriteString("\n")
	line(append([]string{""}, sizes...)...)
	line(slices.Repeat([]string{"---"}, 1+len(sizes))...)
	for _, r := range growth {
		cells := []string{r.name}
		for _, size := range sizes {
			cells = append(cells, r.cell(size))
		}
		line(cells...)
	}
	if _, err := io.WriteString(out, text.String()); err != nil {
		return err
	}
	return os.WriteFile(chartFile, drawChart(slices.DeleteFunc(beside, func(r *row) bool { return r.ratio() == 0 })), 0o644)
}

// drawChart shows each of wherry's figures as a part of Kubernetes'.
func drawChart(rows []*row) []byte {
	const left, bar, step, top, width = 250, 380, 24, 34, 860
	chart := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="%d" y="20"><tspan fill="#0b6e8a" font-weight="bold">wherry</tspan>, as a part of what Kubernetes takes. Shorter is better.</text>
`, width, top+step*len(rows)+6, left)
	for i, r := range rows {
		y := top + step*i
		chart = fmt.Appendf(chart, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y+13, html.EscapeString(r.name))
		chart = fmt.Appendf(chart, `<rect x="%d" y="%d" width="%d" height="17" fill="#dde2e6"/>`, left, y, bar)
		chart = fmt.Appendf(chart, `<rect x="%d" y="%d" width="%.1f" height="17" fill="#0b6e8a"/>`, left, y, bar/max(r.ratio(), 1))
		chart = fmt.Appendf(chart, "<text x=\"%d\" y=\"%d\">%s against %s</text>\n", left+bar+8, y+13, grouped(median(r.rounds[wherrySide])), r.cell(upstreamSide))
	}
	return append(chart, "</svg>\n"...)
}

func TestTheReportGivesMediansAndTheirRatio(t *testing.T) {
	var recorded bytes.Buffer
	for _, f := range []figure{
		{wherrySide, "Start", ms, 900, ""}, {wherrySide, "Start", ms, 200, ""}, {wherrySide, "Start", ms, 100, ""}, {upstreamSide, "Start", ms, 4000, ""},
		{wherrySide, "Restart", ms, 0.5, "small"},
	} {
		check(t, json.NewEncoder(&recorded).Encode(f))
	}
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "results"), recorded.Bytes(), 0o600))
	var printed strings.Builder
	check(t, report(&printed, filepath.Join(dir, "results"), filepath.Join(dir, "chart")))
	for _, want := range []string{"| Start | 200 ms | 4,000 ms | 20.0 |", "| Restart | 0.50 ms |"} {
		if !strings.Contains(printed.String(), want) {
			t.Errorf("%s lacks %s", &printed, want)
		}
	}
}
