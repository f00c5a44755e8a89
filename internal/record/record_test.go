package record_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

const token = "made-up-token"

// open returns a recorder with the secret TOKEN, and a function that reads its log.
func open(t *testing.T) (*record.Recorder, func() string) {
	t.Setenv("TOKEN", token)
	path := t.TempDir() + "/audit.jsonl"
	p, err := policy.Default().With(policy.Setting{Key: "audit.path", Value: path}, policy.Setting{Key: "env.secrets", Value: "TOKEN"})
	if err != nil {
		t.Fatal(err)
	}
	r := record.New(p, func(text string) { t.Error("a notice: ", text) })
	if err := r.Open(p, []string{"echo", token}, nil); err != nil {
		t.Fatal(err)
	}
	return r, func() string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
}

func TestAFloodOfOneKindHidesNoOther(t *testing.T) {
	r, readLog := open(t)
	c := r.Begin([]string{"flood"})
	for i := range record.MaxEvents + 50 {
		r.Violated(report.Violation{Kind: report.KindPath, Target: fmt.Sprint(i)})
		r.Connected(report.Connection{Host: "example.com", Port: i})
	}
	c.Violated(report.Violation{Kind: report.KindDangerousCommand, Target: "git reset --hard"})
	c.EndSandbox()

	encoded, _ := json.Marshal(c.Report)
	for where, text := range map[string]string{"report": string(encoded), "log": readLog()} {
		for part, want := range map[string]int{
			`"kind":"path"`: record.MaxEvents, `"host"`: record.MaxEvents, "git reset --hard": 1,
			"only the first 1000 violations of the kind path were recorded": 1, "only the first 1000 connections were recorded": 1,
		} {
			if got := strings.Count(text, part); got != want {
				t.Errorf("the %s has %s %d times, want %d", where, part, got, want)
			}
		}
	}
}

func TestWhoIsToldOfAnEvent(t *testing.T) {
	r, readLog := open(t)
	first, second := r.Begin([]string{"first"}), r.Begin([]string{"second"})
	r.Violated(report.Violation{Target: "anyone's"})
	r.Violated(report.Violation{Target: "anyone's"})
	first.Violated(report.Violation{Target: "own"})
	first.End()
	second.End()
	first.Violated(report.Violation{Target: "late"})
	between, _ := r.Between()
	if len(first.Report.Violations) != 2 || len(second.Report.Violations) != 1 || len(between) != 1 || between[0].Target != "late" {
		t.Errorf("got %v, %v and %v", first.Report.Violations, second.Report.Violations, between)
	}
	if n := strings.Count(readLog(), `"event":"violation"`); n != 3 {
		t.Errorf("%d violations were logged, want each once", n)
	}
}

func TestASecretIsInNoReportOrLog(t *testing.T) {
	r, readLog := open(t)
	c := r.Begin([]string{"echo", token})
	r.Violated(report.Violation{Target: token})
	r.Connected(report.Connection{Host: token + ".example.com"})
	r.Log(report.Violation{Hint: token})
	c.Report.Violations = append(c.Report.Violations, report.Violation{Detail: token})
	record.Fail(c.Report, fmt.Errorf("%q", token))
	c.EndSandbox()
	if text := fmt.Sprint(*c.Report) + readLog(); strings.Contains(text, token) || strings.Count(text, "<redacted>") != 11 {
		t.Errorf("got %s", text)
	}
}

func TestALogInAnUntrustedFolderIsRefused(t *testing.T) {
	dir := t.TempDir()
	p, err := policy.Default().With(policy.Setting{Key: "audit.path", Value: dir + "/log"})
	if err != nil {
		t.Fatal(err)
	}
	if err := record.New(p, nil).Open(p, nil, []string{dir}); err == nil || !strings.Contains(err.Error(), "could rewrite it") {
		t.Errorf("got %v", err)
	}
}

func TestWhatIsFoundWhilePlanningIsLogged(t *testing.T) {
	path := t.TempDir() + "/log"
	p, err := policy.Default().With(policy.Setting{Key: "audit.path", Value: path})
	if err != nil {
		t.Fatal(err)
	}
	r := record.New(p, nil)
	r.Violated(report.Violation{Target: "left by a killed run"})
	err = r.Open(p, nil, nil)
	text, _ := os.ReadFile(path)
	if _, after, _ := strings.Cut(string(text), "sandbox_created"); err != nil || !strings.Contains(after, "left by a killed run") {
		t.Errorf("got %v and %s", err, text)
	}
}
