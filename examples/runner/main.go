// Runner is a small CI runner built on isolate's public API. It runs each job of a
// pipeline in a sandbox of its own, with the current project as the workspace.
//
//	runner [-policy FILE] [-parallel N] PIPELINE.json
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

func main() {
	launcher.Init() // before all else: a sandbox re-executes this program

	policyFile := flag.String("policy", "", "the most that any job may do (default: the ci preset)")
	parallel := flag.Int("parallel", 2, "how many jobs run at once")
	flag.Parse()
	if flag.NArg() != 1 || *parallel < 1 {
		fmt.Fprintln(os.Stderr, "usage: runner [-policy FILE] [-parallel N] PIPELINE.json")
		os.Exit(2)
	}
	switch passed, err := run(*policyFile, flag.Arg(0), *parallel); {
	case err != nil:
		fmt.Fprintln(os.Stderr, "runner:", report.Printable(err.Error()))
		os.Exit(2)
	case !passed:
		os.Exit(1)
	}
}

func run(policyFile, pipelineFile string, parallel int) (passed bool, err error) {
	r := runner{log: os.Stdout, parallel: parallel}
	if policyFile == "" {
		r.ceiling, err = policy.Preset("ci")
	} else {
		r.ceiling, err = policy.Load(policyFile)
	}
	if err != nil {
		return false, err
	}
	p, err := readPipeline(pipelineFile)
	if err != nil {
		return false, err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return r.run(ctx, p), nil
}
