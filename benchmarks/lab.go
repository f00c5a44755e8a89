package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

type options struct {
	isolate     string
	rounds, uid uint
}

// lab is where contenders run: a temporary home, XDG folders and workspace, so
// that the caller's policy, toolchains and audit log play no part.
type lab struct {
	ctx             context.Context
	opts            options
	uid             int
	dir             string
	home, workspace string
	env             []string
	isolate         func() (string, error) // the binary's path, built on first use
	release         func() (string, error) // the same for [firstRelease]
}

func newLab(ctx context.Context, opts options) (*lab, error) {
	l := &lab{ctx: ctx, opts: opts, uid: os.Geteuid()}
	if opts.uid != 0 && int(opts.uid) != l.uid {
		if l.uid != 0 {
			return nil, errors.New("-uid needs root")
		}
		l.uid = int(opts.uid)
	}
	l.isolate, l.release = sync.OnceValues(l.provideIsolate), sync.OnceValues(l.buildRelease)
	var err error
	if l.dir, err = os.MkdirTemp("", "isolate-benchmarks-"); err != nil {
		return nil, err
	}
	if err := l.furnish(); err != nil {
		return nil, errors.Join(err, l.close())
	}
	return l, nil
}

func (l *lab) furnish() (err error) {
	if err := os.Chmod(l.dir, 0o755); err != nil {
		return err
	}
	if l.workspace, err = l.folder("workspace", l.uid); err != nil {
		return err
	}
	if l.home, err = l.folder("home", l.uid); err != nil {
		return err
	}
	l.env = []string{"PATH=/usr/bin:/bin", "LANG=C.UTF-8", "HOME=" + l.home}
	for _, name := range []string{"XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"} {
		dir, err := l.folder(name, l.uid)
		if err != nil {
			return err
		}
		l.env = append(l.env, name+"="+dir)
	}
	return nil
}

func (l *lab) close() error { return os.RemoveAll(l.dir) }

// folder makes a new folder that belongs to uid.
func (l *lab) folder(prefix string, uid int) (string, error) {
	dir, err := os.MkdirTemp(l.dir, prefix+"-")
	if err != nil {
		return "", err
	}
	return dir, errors.Join(os.Chmod(dir, 0o755), os.Chown(dir, uid, -1))
}

func (l *lab) provideIsolate() (string, error) {
	if l.opts.isolate != "" {
		return l.install(l.opts.isolate, "isolate")
	}
	built := filepath.Join(l.dir, "built")
	build := exec.CommandContext(l.ctx, "go", "build", "-o", built, "github.com/isolate/isolate/cmd/isolate")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build isolate (or name a binary with -isolate): %w\n%s", err, out)
	}
	return l.install(built, "isolate")
}

// install copies a program to where any user can run it.
func (l *lab) install(path, name string) (string, error) {
	program, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	installed := filepath.Join(l.dir, name)
	return installed, errors.Join(os.WriteFile(installed, program, 0o755), os.Chmod(installed, 0o755))
}

// command prepares a program to run in the workspace as uid.
func (l *lab) command(uid int, argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(l.ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = l.workspace, l.env
	// Let it clean up after itself.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	if uid != os.Geteuid() {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gidFor(uid))}}
	}
	return cmd
}

func gidFor(uid int) int {
	if uid == os.Geteuid() {
		return os.Getegid()
	}
	return uid
}

// compare runs the comparisons, and returns those that finished.
func (l *lab) compare(comparisons ...comparison) ([]result, error) {
	var results []result
	for _, c := range comparisons {
		if l.opts.rounds > 0 {
			c.rounds = int(l.opts.rounds)
		}
		r, err := c.run(l.ctx)
		if err != nil {
			return results, err
		}
		results = append(results, r)
	}
	return results, nil
}

// explained runs use, which runs cmd, and adds cmd's stderr to a failure. That
// goes to a file because waiting for a pipe to drain would be part of the time.
func (l *lab) explained(cmd *exec.Cmd, use func(*exec.Cmd) (float64, error)) (float64, error) {
	stderr, err := os.Create(filepath.Join(l.dir, "stderr"))
	if err != nil {
		return 0, err
	}
	defer stderr.Close()
	cmd.Stderr = stderr
	value, err := use(cmd)
	if err != nil {
		text, _ := os.ReadFile(stderr.Name())
		return 0, fmt.Errorf("%w: %s", err, bytes.TrimSpace(text))
	}
	return value, nil
}

// wallTime is the milliseconds from starting cmd to reaping it.
func wallTime(cmd *exec.Cmd) (float64, error) {
	start := time.Now()
	err := cmd.Run()
	return float64(time.Since(start)) / float64(time.Millisecond), err
}
