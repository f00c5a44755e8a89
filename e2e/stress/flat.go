package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/isolate/isolate/launcher"
)

// scripts are taken in turn: output, failure, a denial, a child that outlives it.
var scripts = []string{"echo out; echo err >&2", "exit 1", "rm -rf x", "sleep 0.01 &"}

// gauge is something that must not grow with the number of commands.
type gauge struct {
	name  string
	read  func() int
	slack int
}

// staysFlat runs count commands, four at a time, and compares the gauges after the
// first fifth with those at the end.
func staysFlat(count int, gauges []gauge, run func(script string) error) error {
	batch := func(n int) (readings []int, err error) {
		var running sync.WaitGroup
		errs := make([]error, len(scripts))
		for i, script := range scripts {
			running.Go(func() {
				for range n / len(scripts) {
					if errs[i] = run(script); errs[i] != nil {
						return
					}
				}
			})
		}
		running.Wait()
		// The last background children end, and one more command clears up after them.
		time.Sleep(500 * time.Millisecond)
		errs = append(errs, run("true"))
		for _, g := range gauges {
			readings = append(readings, g.read())
		}
		return readings, errors.Join(errs...)
	}
	before, err := batch(count / 5)
	if err != nil {
		return err
	}
	after, err := batch(count - count/5)
	for i, g := range gauges {
		fmt.Printf("    %-28s %7d → %d\n", g.name, before[i], after[i])
		if before[i] == 0 || after[i] > before[i]+g.slack {
			err = errors.Join(err, fmt.Errorf("%s went from %d to %d", g.name, before[i], after[i]))
		}
	}
	return err
}

// statusKiB returns a size from a process's status file, or 0 if it is not there.
func statusKiB(pid int, field string) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), field+":")
	kib, _ := strconv.Atoi(append(strings.Fields(rest), "0")[0])
	return kib
}

func processGauges(name string, pid int) []gauge {
	entries := func(dir string) func() int {
		return func() int {
			list, _ := os.ReadDir(fmt.Sprintf("/proc/%d/%s", pid, dir))
			return len(list)
		}
	}
	anonymous := func() int { return statusKiB(pid, "RssAnon") }
	return []gauge{{name + " descriptors", entries("fd"), 8}, {name + " threads", entries("task"), 8}, {name + " memory, KiB", anonymous, 8 << 10}}
}

// withPID1 returns the gauges of a launcher and of its only child.
func withPID1(name string, pid int) ([]gauge, error) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		if child, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
			return append(processGauges(name, pid), processGauges("PID 1", child)...), nil
		}
	}
	return nil, errors.New("PID 1 was not found")
}

func manyEmbedded(s *site) error {
	sandbox, err := launcher.Start(context.Background(), nil)
	if err != nil {
		return err
	}
	gauges, err := withPID1("embedder", os.Getpid())
	if err == nil {
		err = staysFlat(s.count, append(gauges, gauge{"embedder goroutines", runtime.NumGoroutine, 4}), func(script string) error {
			_, err := sandbox.Capture(context.Background(), launcher.Command{Script: script, Stdin: strings.NewReader("in")})
			return err
		})
	}
	return errors.Join(err, sandbox.Close(), s.verifyLog())
}

// traceGoroutines has a Go program list its goroutines ten times a second, and
// returns a reader of the last count.
func traceGoroutines(cmd *exec.Cmd) (func() int, error) {
	cmd.Env = append(os.Environ(), "GODEBUG=schedtrace=100,scheddetail=1")
	trace, err := cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	var last atomic.Int64
	go func() {
		const dead = "status=6("
		var count int64
		for lines := bufio.NewScanner(trace); lines.Scan(); {
			if line := lines.Text(); strings.HasPrefix(line, "SCHED") {
				last.Store(count)
				count = 0
			} else if strings.HasPrefix(line, "  G") && !strings.Contains(line, dead) {
				count++
			}
		}
	}()
	return func() int { return int(last.Load()) }, nil
}

func manyServed(s *site) (err error) {
	server := s.newServer()
	goroutines, err := traceGoroutines(server.Cmd)
	if err != nil {
		return err
	}
	if err := server.start(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.stop(), s.verifyLog()) }()
	gauges, err := withPID1("server", server.Process.Pid)
	if err != nil {
		return err
	}
	return staysFlat(s.count, append(gauges, gauge{"server goroutines", goroutines, 8}), func(script string) error {
		_, err := server.ask("POST", server.sandbox+"/exec", fmt.Sprintf(`{"command": %q}`, script), http.StatusForbidden)
		return err
	})
}
