// Package ci holds what the integrations with CI runners share: running one of
// the runner's scripts, and the folders that last for a job.
package ci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// Run runs c in a new sandbox. Runners cancel a job with a signal: the command
// gets it, and what is left after limits.kill_after is killed.
func Run(p *policy.Policy, c launcher.Command, opts ...launcher.Option) *report.Report {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM)
	defer signal.Stop(signals)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		select {
		case <-signals:
			time.AfterFunc(p.Limits().KillAfter, cancel)
		case <-ctx.Done():
		}
	}()
	c.Foreground = true
	r, _ := launcher.Run(ctx, p, c, opts...) // the report holds the error
	return r
}

// Bash returns the argv that starts bash with no start-up file. Its path is
// absolute, since a job can change the PATH inside.
func Bash(args ...string) ([]string, error) {
	bash, ok := hostpath.Bash()
	if !ok {
		return nil, errors.New("bash is not installed")
	}
	return append([]string{bash, "--noprofile", "--norc"}, args...), nil
}

// ReadScript returns a script's absolute path, and its text for the scanner. Of
// a longer text than that takes, it returns enough to have it refused.
func ReadScript(name string) (path, text string, err error) {
	if path, err = filepath.Abs(name); err != nil {
		return "", "", err
	}
	data, err := ReadFile(path, 0, danger.MaxSize)
	if err != nil && !errors.Is(err, ErrTooLarge) {
		return "", "", fmt.Errorf("the script: %w", err)
	}
	return path, data, nil
}

// ErrTooLarge comes with the first limit+1 bytes of a file.
var ErrTooLarge = errors.New("it is too large")

// ReadFile reads a regular file, opened with the extra flags, and never waits
// for a FIFO.
func ReadFile(path string, flags int, limit int64) (string, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|flags, 0)
	if errors.Is(err, unix.ELOOP) {
		return "", fmt.Errorf("%s is a symlink", path)
	} else if err != nil {
		return "", err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file", path)
	}
	data, err := io.ReadAll(io.LimitReader(f, limit+1))
	if err == nil && int64(len(data)) > limit {
		err = fmt.Errorf("%w: the most is %d bytes", ErrTooLarge, limit)
	}
	return string(data), err
}

// Settings are what an integration adds to a policy.
type Settings []policy.Setting

// Add sets a key, or adds to its list.
func (s *Settings) Add(key string, values ...string) {
	for _, value := range values {
		*s = append(*s, policy.Setting{Key: key, Value: value, Source: "isolate ci"})
	}
}
