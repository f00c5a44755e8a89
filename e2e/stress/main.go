// Command stress looks for leaks, hangs and costs that grow faster than the input.
//
//	go run ./e2e/stress [flags] [runs|embed|server|scale]...
//
// Every command that it runs is bounded. Fork bombs and the like are in the VM's
// v2 lane. Runs that are killed for memory need a cgroup, and so usually root.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/isolate/isolate/launcher"
)

type trial struct {
	name string
	run  func(*site) error
}

var trials = []trial{{"runs", manyRuns}, {"embed", manyEmbedded}, {"server", manyServed}, {"scale", scale}}

// site is a fresh home, temporary folder and workspace for one trial.
type site struct {
	isolate, dir string
	count        int
	seed         uint64
}

func main() {
	launcher.Init()
	var s site
	flag.StringVar(&s.isolate, "isolate", "", "use the binary at `PATH` instead of building ./cmd/isolate")
	flag.IntVar(&s.count, "n", 10000, "how many runs, and how many commands")
	flag.Uint64Var(&s.seed, "seed", 1, "seeds the mix of runs")
	flag.Parse()
	if err := s.runTrials(flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "stress:", err)
		os.Exit(1)
	}
}

func (s *site) runTrials(names []string) (failed error) {
	for _, name := range names {
		if !slices.ContainsFunc(trials, func(t trial) bool { return t.name == name }) {
			return fmt.Errorf("there is no trial %q", name)
		}
	}
	base, err := os.MkdirTemp("", "isolate-stress-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(base)
	if s.isolate == "" {
		s.isolate = base + "/isolate"
		build := exec.Command("go", "build", "-o", s.isolate, "github.com/isolate/isolate/cmd/isolate")
		build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
		err = build.Run()
	} else {
		s.isolate, err = filepath.Abs(s.isolate)
	}
	if err != nil {
		return err
	}
	for _, t := range trials {
		if len(names) > 0 && !slices.Contains(names, t.name) {
			continue
		}
		began := time.Now()
		err := s.moveTo(base + "/" + t.name)
		if err == nil {
			err = t.run(s)
		}
		if err != nil {
			failed = errors.Join(failed, fmt.Errorf("%s: %w", t.name, err))
		} else {
			fmt.Printf("ok  %s  %.0fs\n", t.name, time.Since(began).Seconds())
		}
	}
	return failed
}

func (s *site) moveTo(dir string) error {
	s.dir = dir
	return errors.Join(
		os.MkdirAll(dir+"/home", 0o700), os.Mkdir(dir+"/tmp", 0o700), os.Mkdir(dir+"/ws", 0o700), os.Chdir(dir+"/ws"),
		os.Setenv("HOME", dir+"/home"), os.Setenv("TMPDIR", dir+"/tmp"), os.Setenv("PATH", "/usr/bin:/bin"),
		os.Unsetenv("XDG_CONFIG_HOME"), os.Unsetenv("XDG_STATE_HOME"), os.Unsetenv("XDG_CACHE_HOME"), os.Unsetenv("ISOLATE_POLICY"))
}

func (s *site) verifyLog() error {
	out, err := exec.Command(s.isolate, "audit", "verify").CombinedOutput()
	if err != nil {
		return fmt.Errorf("audit verify: %w: %s", err, out)
	}
	fmt.Printf("    audit log %.40s…\n", out)
	return nil
}
