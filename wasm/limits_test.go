package wasm

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

func runOf(module []byte) *run {
	return &run{base: policy.Default(), limits: policy.Default().Wasm(), guest: Guest{Module: module}}
}

func TestTheCompilersTimeFollowsTheSize(t *testing.T) {
	module := make([]byte, 64<<20)
	for _, c := range []struct {
		size          int
		timeout, want time.Duration
	}{
		{100, time.Millisecond, 5 * time.Second},
		{100, time.Minute, time.Minute},
		{30 << 20, 30 * time.Second, 305 * time.Second},
		{100, 0, 10 * time.Minute},
		{64 << 20, 0, 6450 * time.Second},
	} {
		r := runOf(module[:c.size])
		r.limits.Timeout = c.timeout
		if got := r.compileTime(); got != c.want {
			t.Errorf("%d bytes with a timeout of %v: got %v, want %v", c.size, c.timeout, got, c.want)
		}
	}
}

func TestTheHintForASlowCompilerGivesItMoreTime(t *testing.T) {
	rep := report.New("", "", []string{"large.wasm"})
	err := runOf(make([]byte, 30<<20)).describe(rep, timedOut(false, 0))
	if !errors.Is(err, ErrTimeout) || !strings.HasPrefix(rep.Violations[0].Hint, "raise it with: --timeout 51m ") {
		t.Errorf("got %v, %+v", err, rep.Violations)
	}
}

func TestTheDefaultSizeOfAModule(t *testing.T) {
	module := make([]byte, 64<<20+1)
	if err := runOf(nil).oversized(module[1:]); err != nil {
		t.Error(err)
	}
	if err := runOf(nil).oversized(module); err == nil || !errors.Is(err, ErrCompilation) || !strings.Contains(err.violation.Hint, "--module-size 256m --fuel") {
		t.Errorf("got %+v", err)
	}
}

func TestProgressLeavesNoTrace(t *testing.T) {
	var terminal strings.Builder
	ticks := make(chan time.Time)
	showCompiling(&terminal, ticks, 100, time.Minute)()
	if terminal.Len() > 0 {
		t.Errorf("a quick compilation showed %q", terminal.String())
	}
	stop := showCompiling(&terminal, ticks, 30<<20, 5*time.Minute)
	ticks <- time.Now().Add(time.Hour)
	stop()
	stop()
	parts := strings.Split(terminal.String(), "\r")
	if len(parts) != 4 || !strings.HasPrefix(parts[1], "isolate: compiling 30.0 MiB: 1h0m") || parts[2] != strings.Repeat(" ", len(parts[1])) || parts[3] != "" {
		t.Errorf("got %q", terminal.String())
	}
}
