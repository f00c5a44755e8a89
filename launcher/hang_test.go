package launcher_test

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// children returns the pids of this process's children.
func children(t *testing.T) map[int]bool {
	pids := map[int]bool{}
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		text, _ := os.ReadFile(list) // the thread may have ended
		for word := range strings.FieldsSeq(string(text)) {
			pid, err := strconv.Atoi(word)
			if err != nil {
				t.Fatal(err)
			}
			pids[pid] = true
		}
	}
	return pids
}

// awaitExec waits until the child pid runs as PID 1, and no longer shares this process's memory.
func awaitExec(t *testing.T, pid int) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if argv, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline"); strings.HasPrefix(string(argv), "isolate-init") {
			return
		}
	}
	t.Error("PID 1 was never executed")
}

// hanging returns a policy and an option under which PID 1 is stopped before it can mount
// anything, as a dead network filesystem would hold it, and then is called. Without
// afterExec, it may be stopped before its execve.
func hanging(t *testing.T, afterExec bool, then func()) (*policy.Policy, launcher.Option) {
	// The notice about this secret comes after PID 1 is started and before it has its plan.
	p, err := policy.Parse([]byte(`sandbox.root = "none"` + "\n" + `env.secrets = ["NOT_SET"]`))
	if err != nil {
		t.Fatal(err)
	}
	before := children(t)
	return p, launcher.WithNotices(func(string) {
		for pid := range children(t) {
			if before[pid] {
				continue
			}
			if afterExec {
				awaitExec(t, pid)
			}
			if unix.Kill(pid, unix.SIGSTOP) == nil {
				then()
				return
			}
		}
		t.Error("PID 1 was not found")
	})
}

func TestAStartThatHangsCanBeCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	p, stopPID1 := hanging(t, false, cancel)
	if _, err := launcher.Start(ctx, p, stopPID1); !errors.Is(err, context.Canceled) {
		t.Errorf("Start: %v", err)
	}

	// The delay lets the cancellation find Run waiting, and the script has it ask PID 1 for a file.
	for _, c := range []launcher.Command{{Args: []string{"true"}}, {Script: "/tmp/script"}} {
		ctx, cancel := context.WithCancel(t.Context())
		p, stopPID1 := hanging(t, false, func() { time.AfterFunc(100*time.Millisecond, cancel) })
		if r, err := launcher.Run(ctx, p, c, stopPID1); !errors.Is(err, context.Canceled) || r.ExitCode != report.ExitFailure {
			t.Errorf("Run: %+v, %v", r, err)
		}
	}
}

func TestAStartThatHangsObeysASignal(t *testing.T) {
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, unix.SIGTERM) // or one that comes early would end the test
	defer signal.Stop(caught)
	ticker := time.NewTicker(50 * time.Millisecond)
	defer ticker.Stop()
	// Run catches signals only once PID 1 has been executed. Until then, a signal has its
	// default effect of ending the program, which this test has switched off.
	p, stopPID1 := hanging(t, true, func() {})
	ended := make(chan error)
	go func() {
		_, err := launcher.Run(t.Context(), p, launcher.Command{Args: []string{"true"}, Foreground: true}, stopPID1)
		ended <- err
	}()
	for {
		select {
		case <-ticker.C:
			_ = unix.Kill(os.Getpid(), unix.SIGTERM)
			<-caught
		case err := <-ended:
			if err == nil || !strings.Contains(err.Error(), "the sandbox hung") {
				t.Errorf("got %v", err)
			}
			return
		}
	}
}
