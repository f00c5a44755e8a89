// Package doctor tries each of isolate's features on this host, and gives the
// cause and the fix for those that do not work.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/isolate/isolate/internal/diagnose"
	"github.com/isolate/isolate/report"
)

// Status is the outcome of one check.
type Status string

// The outcomes.
const (
	OK          Status = "ok"
	Unavailable Status = "unavailable" // only runs that ask for the feature are affected
	Failed      Status = "failed"      // no run can be relied on
	Untried     Status = "untried"     // it needs something that failed
)

// A Finding is what one check found.
type Finding struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	// Detail is what was seen, or the error.
	Detail string `json:"detail"`
	Cause  string `json:"cause,omitempty"`
	Fix    string `json:"fix,omitempty"`
}

// A Result is what `isolate doctor --json` prints.
type Result struct {
	Version int `json:"version"`
	// OK says that a run with the default policy works.
	OK     bool      `json:"ok"`
	Checks []Finding `json:"checks"`
}

// A check tries one feature, and says what it saw.
type check struct {
	name     string
	required bool
	// inside is set for a check that is pointless once a sandbox has failed.
	inside bool
	// mounts is set for one that is pointless without namespaces.
	mounts bool
	try    func(context.Context) (string, error)
}

// fallenBack is the error of a required check that runs can do without, thanks to Landlock.
type fallenBack struct{ error }

func (f fallenBack) Unwrap() error { return f.error }

// Examine runs every check.
func Examine(ctx context.Context) Result { return examine(ctx, checks()) }

func examine(ctx context.Context, checks []check) Result {
	result := Result{Version: 1, OK: true}
	noSandbox, noMounts := false, false
	for _, c := range checks {
		f := Finding{Name: c.name, Status: Untried, Detail: "needs a working sandbox"}
		if c.mounts && noMounts {
			f.Detail = "needs namespaces"
		} else if !c.inside || !noSandbox {
			f = c.run(ctx)
		}
		noMounts = noMounts || c.required && f.Status == Unavailable
		if f.Status == Failed {
			result.OK, noSandbox = false, noSandbox || c.inside
		}
		result.Checks = append(result.Checks, f)
	}
	return result
}

func (c check) run(ctx context.Context) Finding {
	detail, err := c.try(ctx)
	if err == nil {
		return Finding{Name: c.name, Status: OK, Detail: detail}
	}
	f := Finding{Name: c.name, Status: Unavailable}
	if _, mended := errors.AsType[fallenBack](err); c.required && !mended {
		f.Status = Failed
	}
	if diagnosed, ok := errors.AsType[*diagnose.Error](err); ok {
		f.Detail, f.Cause, f.Fix = diagnosed.Err.Error(), diagnosed.Cause, diagnosed.Fix
	} else {
		f.Detail, f.Fix, _ = strings.Cut(err.Error(), "\n  ") // advice has a line of its own
	}
	return f
}

// Print writes r as a table.
func (r Result) Print(w io.Writer) error {
	var out strings.Builder
	for _, f := range r.Checks {
		fmt.Fprintf(&out, "%-12s %-12s %s\n", f.Status, f.Name, report.Printable(f.Detail))
		for _, line := range [][2]string{{"cause:", f.Cause}, {"fix:", f.Fix}} {
			if line[1] != "" {
				fmt.Fprintf(&out, "%-12s %-12s %s\n", "", "  "+line[0], report.Printable(line[1]))
			}
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}
