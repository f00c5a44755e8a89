package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/isolate/isolate/internal/audit"
)

// dimension is one way in which input can grow. prepare returns isolate's arguments
// and extra environment for n of it, in an empty current folder.
type dimension struct {
	name    string
	usual   int
	prepare func(n int) (args, env []string, err error)
}

var dimensions = []dimension{
	{"arguments", 5000, func(n int) ([]string, []string, error) {
		return append([]string{"run", "true"}, numbered("file%d.c", n)...), nil, nil
	}},
	{"variables", 2000, func(n int) ([]string, []string, error) {
		return []string{"run", "--env", "V*", "true"}, numbered("V%d=value", n), nil
	}},
	{"script lines", 400, func(n int) ([]string, []string, error) {
		return []string{"run", "-c", strings.Join(numbered("echo %d | cat", n), " && exit\n")}, nil, nil
	}},
	{"mounts", 50, func(n int) ([]string, []string, error) {
		return slices.Concat([]string{"run"}, numbered("--ro=d%d/f0", n), []string{"true"}), nil, makeFiles(n, 1)
	}},
	{"file rules", 100, func(n int) ([]string, []string, error) {
		return slices.Concat([]string{"run"}, numbered("--hide=**/*.x%d", n), []string{"true"}), nil, makeFiles(20, 100)
	}},
	{"files", 10000, func(n int) ([]string, []string, error) {
		return []string{"run", "--preset", "development", "true"}, nil, makeFiles(n/100, 100)
	}},
	{"merged files", 500, func(n int) ([]string, []string, error) {
		return []string{"run", "--writes", "apply", "-c", fmt.Sprintf("for i in {1..%d}; do echo $RANDOM > f$i; done", n)}, nil, nil
	}},
	{"audit entries", 20000, func(n int) ([]string, []string, error) {
		dir, err := os.Getwd()
		log := audit.Log{Path: dir + "/audit.jsonl"}
		for i := 0; i < n/100 && err == nil; i++ {
			err = log.Append("id", "label", slices.Repeat([]audit.Details{audit.Closed{}}, 100)...)
		}
		return []string{"audit", "verify", "--audit", log.Path}, nil, err
	}},
	{"audit line", 1 << 20, func(n int) ([]string, []string, error) {
		dir, err := os.Getwd()
		log := audit.Log{Path: dir + "/audit.jsonl"}
		err = errors.Join(err, log.Append("id", "label", audit.Executed{Command: []string{strings.Repeat("x", n)}}))
		if info, statErr := os.Stat(log.Path); statErr == nil && info.Size() > audit.MaxLine {
			err = fmt.Errorf("the line has %d bytes", info.Size())
		}
		return []string{"audit", "verify", "--audit", log.Path}, nil, err
	}},
	childList("child hosts", "network.allow", "h%d.example.com", "h%d.example.com:443"),
	childList("child domains", "network.allow_private = true\nnetwork.allow", "*.d%d.example.com", "*.api.d%d.example.com"),
	childList("child mounts", "sandbox.read_only", "/data/d%d", "/data/d%d/sub"),
	childList("child grants", "capabilities", "MemoryRead(k%d/*)", "MemoryRead(k%d/a)"),
	childList("child secrets", "env.secrets", "SECRET_%d", "SECRET_%d"),
	childList("child commands", "shell.allow", "rm -rf d%d", "rm -rf d%d"),
	{"output bytes", 20 << 20, func(n int) ([]string, []string, error) {
		return []string{"run", "--scan-output", "-c", "yes ok 1 test passed | head -c " + strconv.Itoa(n)}, nil, nil
	}},
}

// childList checks a child policy against its parent, where both have a long list.
func childList(name, key, parentItem, childItem string) dimension {
	return dimension{name, 490, func(n int) ([]string, []string, error) {
		write := func(file, item string) error {
			return os.WriteFile(file, fmt.Appendf(nil, "%s = ['%s']", key, strings.Join(numbered(item, n), "', '")), 0o600)
		}
		err := errors.Join(write("parent.toml", parentItem), write("child.toml", childItem))
		return []string{"policy", "check", "child.toml", "--parent", "parent.toml"}, nil, err
	}}
}

func numbered(format string, n int) []string {
	list := make([]string, n)
	for i := range list {
		list[i] = fmt.Sprintf(format, i)
	}
	return list
}

func makeFiles(folders, each int) error {
	for _, dir := range numbered("d%d", folders) {
		err := os.Mkdir(dir, 0o700)
		for _, file := range numbered(dir+"/f%d", each) {
			err = errors.Join(err, os.WriteFile(file, nil, 0o600))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// maxGrowth is "about ten times", with room for noise. Quadratic cost gives 100.
const maxGrowth = 15

// scale compares the cost of the usual size of each dimension with ten times that,
// and then holds some fixed inputs to their bounds.
func scale(s *site) (failed error) {
	for _, d := range dimensions {
		smallTime, smallMemory, smallErr := s.cost(d, d.usual)
		largeTime, largeMemory, largeErr := s.cost(d, 10*d.usual)
		if err := errors.Join(smallErr, largeErr); err != nil {
			failed = errors.Join(failed, fmt.Errorf("%s: %w", d.name, err))
			continue
		}
		times, memory := largeTime.Seconds()/smallTime.Seconds(), float64(largeMemory)/float64(smallMemory)
		fmt.Printf("    %-14s %9d → ×10: time ×%.1f (%v), memory ×%.1f\n", d.name, d.usual, times, largeTime.Round(time.Millisecond), memory)
		if max(times, memory) > maxGrowth {
			failed = errors.Join(failed, fmt.Errorf("%s cost more than %d times as much", d.name, maxGrowth))
		}
	}
	return errors.Join(failed, s.wrappedScripts(), s.sparseMerge(), s.auditPaging(), s.largeBodies())
}

// cost returns the least time and peak resident size of three runs.
func (s *site) cost(d dimension, n int) (least time.Duration, memory int64, err error) {
	if err := s.enterNewFolder(); err != nil {
		return 0, 0, err
	}
	args, env, err := d.prepare(n)
	if err := errors.Join(err, forgetOwnPeak()); err != nil {
		return 0, 0, err
	}
	for i := range 3 {
		var stderr strings.Builder
		cmd := exec.Command(s.isolate, args...)
		cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), io.Discard, &stderr
		began := time.Now()
		if err := cmd.Run(); err != nil {
			return 0, 0, fmt.Errorf("%w: %.300s", err, stderr.String())
		}
		if took := time.Since(began); i == 0 || took < least {
			least, memory = took, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
		}
	}
	return least, memory, nil
}
