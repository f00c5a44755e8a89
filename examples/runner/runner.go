package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

type runner struct {
	ceiling  *policy.Policy
	parallel int
	log      io.Writer
}

// run prints each job's log as it ends, and reports whether all passed.
func (r runner) run(ctx context.Context, p *pipeline) bool {
	var (
		jobs   sync.WaitGroup
		mu     sync.Mutex
		passed = true
	)
	places := make(chan struct{}, r.parallel)
	for _, j := range p.Jobs {
		places <- struct{}{}
		jobs.Go(func() {
			defer func() { <-places }()
			var log strings.Builder
			result := "passed"
			err := r.runJob(ctx, j, &log)
			if err != nil {
				result = "failed: " + err.Error()
			}
			mu.Lock()
			defer mu.Unlock()
			passed = passed && err == nil
			// What a job printed must not steer the terminal, or pass for a result.
			fmt.Fprintln(r.log, report.Printable(j.Name+": "+result))
			for line := range strings.Lines(log.String()) {
				fmt.Fprintln(r.log, " ", report.Printable(strings.TrimSuffix(line, "\n")))
			}
		})
	}
	jobs.Wait()
	return passed
}

func (r runner) runJob(ctx context.Context, j job, log io.Writer) (err error) {
	p := r.ceiling
	if j.Policy != nil {
		// Never With, which would let the job widen its policy.
		if p, err = p.NarrowJSON(j.Policy); err != nil {
			return err
		}
	}
	sandbox, err := launcher.Start(ctx, p)
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, sandbox.Close())
		summary := sandbox.Summary()
		printViolations(log, summary.Violations)
		if summary.Unmerged {
			err = errors.Join(err, errors.New("not all of its writes were merged"))
		}
	}()
	for i, script := range j.Steps {
		// An error is isolate's. A step that fails or is denied has a report.
		out, err := sandbox.Capture(ctx, launcher.Command{Script: "set -e\n" + script, Env: []string{"CI=true"}})
		if err != nil {
			return err
		}
		fmt.Fprintf(log, "$ %s\n%s%s", script, endLine(out.Stdout), endLine(out.Stderr))
		printViolations(log, out.Violations)
		if out.ExitCode != 0 {
			return fmt.Errorf("step %d: %s, exit code %d", i+1, out.Status, out.ExitCode)
		}
	}
	return nil
}

func printViolations(log io.Writer, violations []report.Violation) {
	for _, v := range violations {
		fmt.Fprintf(log, "! %s\n", v.Detail)
	}
}

func endLine(text string) string {
	if text == "" || strings.HasSuffix(text, "\n") {
		return text
	}
	return text + "\n"
}
