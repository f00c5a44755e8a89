package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/isolate/isolate/internal/audit"
)

// within prints a figure, and fails if it is over its bound.
func within(name string, figure, most float64, unit string) error {
	fmt.Printf("    %-28s %7.1f %s (at most %v)\n", name, figure, unit, most)
	if figure > most {
		return fmt.Errorf("%s: %.1f %s is over %v", name, figure, unit, most)
	}
	return nil
}

// forgetOwnPeak lowers this process's peak memory to what it needs now. A child's peak
// starts at its parent's.
func forgetOwnPeak() error {
	debug.FreeOSMemory()
	return os.WriteFile("/proc/self/clear_refs", []byte("5"), 0)
}

// enterNewFolder makes an empty folder the current one.
func (s *site) enterNewFolder() error {
	dir, err := os.MkdirTemp(s.dir+"/ws", "")
	return errors.Join(err, os.Chdir(dir))
}

// wrappedScripts scans 100 KB of one wrapper around the next. Nothing is run.
func (s *site) wrappedScripts() (failed error) {
	if err := forgetOwnPeak(); err != nil {
		return err
	}
	for _, wrapper := range []string{"env ", "nice -n1 ", "xargs ", "eval ", "watch ", "ssh a.test ", "find -exec "} {
		cmd := exec.Command(s.isolate, "check", "--", strings.Repeat(wrapper, 100_000/len(wrapper))+"true")
		if out, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 1 {
			return fmt.Errorf("%s… is not flagged: %w: %.300s", wrapper, err, out)
		}
		kib := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
		failed = errors.Join(failed, within("a script of "+wrapper+"…", float64(kib)/1024, 120, "MiB"))
	}
	return failed
}

// sparseMerge compares touching an empty sparse file of 20 GiB with touching a small one.
func (s *site) sparseMerge() error {
	touch := dimension{prepare: func(n int) ([]string, []string, error) {
		err := errors.Join(os.WriteFile("sparse", nil, 0o600), os.Truncate("sparse", int64(n)))
		return []string{"run", "--writes", "apply", "touch", "sparse"}, nil, err
	}}
	small, _, smallErr := s.cost(touch, 1<<20)
	large, _, largeErr := s.cost(touch, 20<<30)
	return errors.Join(smallErr, largeErr, within("a sparse file of 20 GiB", large.Seconds()/small.Seconds(), maxGrowth, "times one of 1 MiB"))
}

// auditPaging compares paging through a log with paging through one ten times as long.
func (s *site) auditPaging() (failed error) {
	for _, parameter := range []string{"after", "offset"} {
		small, smallErr := s.pageThrough(2000, parameter)
		large, largeErr := s.pageThrough(20_000, parameter)
		name := fmt.Sprintf("pages by %s (%v)", parameter, large.Round(time.Millisecond))
		// One reading each is noisier than the best of three.
		failed = errors.Join(failed, smallErr, largeErr, within(name, large.Seconds()/small.Seconds(), 2*maxGrowth, "times for ×10"))
	}
	return failed
}

func (s *site) pageThrough(entries int, parameter string) (took time.Duration, err error) {
	log := audit.Log{Path: fmt.Sprintf("%s/tmp/%s%d/audit.jsonl", s.dir, parameter, entries)}
	if err := errors.Join(s.enterNewFolder(), log.Append("id", "label", slices.Repeat([]audit.Details{audit.Closed{}}, entries)...)); err != nil {
		return 0, err
	}
	server := s.newServer("--audit", log.Path)
	if err := server.start(); err != nil {
		return 0, err
	}
	began := time.Now()
	for seen := 0; seen < entries && err == nil; seen += 100 {
		var page string
		page, err = server.ask("GET", fmt.Sprintf("/api/audit?%s=%d", parameter, seen), "")
		if err == nil && !strings.Contains(page, fmt.Sprintf(`"next":%d`, seen+100)) {
			err = fmt.Errorf("the page after %d is %.200s", seen, page)
		}
	}
	return time.Since(began), errors.Join(err, server.stop())
}

// largeBodies sends 60 large requests at once to each route that takes or returns a
// large body, and bounds the peak memory of a server with a queue of two.
func (s *site) largeBodies() (failed error) {
	const size = 9 << 20
	text := strings.Repeat("x", size)
	for _, c := range []struct{ name, method, path, body string }{
		{"commands", "POST", "ID/exec", `{"command": "sleep 1", "stdin": "` + text + `"}`},
		{"guests", "POST", "/api/wasm", `{"module": "` + text + `"}`},
		{"uploads", "PUT", "ID/file?path=/tmp/upload", text},
		{"downloads", "GET", "ID/file?path=zeros", ""},
		{"patches", "GET", "ID/diff", ""},
	} {
		server := s.newServer("--max-running", "1", "--max-waiting", "1", "--writes", "keep")
		if err := errors.Join(s.enterNewFolder(), os.WriteFile("zeros", make([]byte, size), 0o600)); err != nil {
			return err
		}
		if err := server.start(); err != nil {
			return err
		}
		errs := make([]error, 61)
		_, errs[0] = server.ask("PUT", server.sandbox+"/file?path=new", strings.Repeat(text[:1023]+"\n", size/1024))
		var asking sync.WaitGroup
		for i := 1; i < len(errs); i++ {
			asking.Go(func() {
				_, errs[i] = server.ask(c.method, strings.Replace(c.path, "ID", server.sandbox, 1), c.body, http.StatusTooManyRequests)
			})
		}
		asking.Wait()
		peak := float64(statusKiB(server.Process.Pid, "VmHWM")) / 1024
		failed = errors.Join(failed, cmp.Or(errs...), server.stop(), within("60 "+c.name+" of 9 MiB", peak, 300, "MiB"))
	}
	return failed
}
