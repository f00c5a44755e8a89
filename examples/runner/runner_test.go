package main

import (
	"os"
	"strings"
	"testing"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
)

func TestMain(m *testing.M) {
	launcher.Init()
	os.Exit(m.Run())
}

func TestPipelines(t *testing.T) {
	sample, err := readPipeline("pipeline.json")
	if err != nil {
		t.Fatal(err)
	}
	ceiling, err := policy.Preset("ci")
	if err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		name   string
		jobs   []job
		passed bool
		want   string
	}{
		{"the sample", sample.Jobs, true, "  $ cat /tmp/note\n  steps share a sandbox\n"},
		{"a failed step", []job{{Name: "a", Steps: []string{"(exit 3); true", "true"}}}, false, "a: failed: step 1: exited, exit code 3"},
		{"a denied step", []job{{Name: "a", Steps: []string{"sudo true"}}}, false, "step 1: denied"},
		{"a narrower policy", []job{{Policy: []byte(`{"limits": {"timeout": "50ms"}}`), Steps: []string{"sleep 60"}}}, false, "step 1: timeout"},
		{"a wider policy", []job{{Policy: []byte(`{"env": {"pass": ["*"]}}`), Steps: []string{"true"}}}, false, "not a subset"},
		{"an escape sequence", []job{{Steps: []string{`printf '\033[2J'`}}}, true, `\x1b[2J`},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Setenv("HOME", t.TempDir())
			t.Setenv("XDG_STATE_HOME", t.TempDir())
			t.Chdir(t.TempDir())
			var log strings.Builder
			passed := runner{ceiling: ceiling, parallel: 2, log: &log}.run(t.Context(), &pipeline{test.jobs})
			if passed != test.passed || !strings.Contains(log.String(), test.want) {
				t.Errorf("passed is %v, want %v and %q in:\n%s", passed, test.passed, test.want, &log)
			}
		})
	}
}
