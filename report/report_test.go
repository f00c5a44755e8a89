package report_test

import (
	"encoding/json"
	"testing"

	"github.com/isolate/isolate/report"
)

func TestUnmeasuredIsNullAndListsAreEmpty(t *testing.T) {
	got, err := json.Marshal(report.New("a1", "ci", nil))
	if err != nil {
		t.Fatal(err)
	}
	const want = `{"version":1,"id":"a1","label":"ci","command":[],"status":"","exit_code":0,"signal":null,` +
		`"duration_ms":0,"cpu_ms":null,"peak_memory_bytes":null,"ring":0,"fuel_consumed":null,"delta":null,` +
		`"enforced":{"seccomp":"","cgroup":"","pids":0},"connections":[],"violations":[]}`
	if string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestPrintable(t *testing.T) {
	for text, want := range map[string]string{
		`plain "text" \ é 日本`: `plain "text" \ é 日本`,
		"\x1b[2J":             `\x1b[2J`,
		"a\r\nb":              `a\r\nb`,
		"\u009b31m":           `\u009b31m`,
		"x\u202ey":            `x\u202ey`,
		"bad\xff":             `bad\xff`,
	} {
		if got := report.Printable(text); got != want {
			t.Errorf("Printable(%q) = %s, want %s", text, got, want)
		}
	}
}
