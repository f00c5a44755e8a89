package wasm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/input"
	"github.com/isolate/isolate/internal/planted"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm/internal/engine"
	"github.com/isolate/isolate/wasm/internal/files"
	"github.com/isolate/isolate/wasm/internal/store"
)

// needsSandbox names something that was asked for, and that only a sandbox enforces.
func (r *run) needsSandbox() string {
	limits, sandbox := r.base.Limits(), r.base.Sandbox()
	for _, row := range [...]struct {
		key   string
		asked bool
	}{
		{"limits.memory", limits.Memory > 0}, {"limits.cpus", limits.CPUs > 0}, {"limits.cpu_time", limits.CPUTime > 0},
		{"limits.output", limits.Output > 0}, {"limits.rlimits", len(limits.Rlimits) > 0},
		{"limits.cgroup_parent", limits.CgroupParent != ""}, {"sandbox.seccomp", strings.HasPrefix(sandbox.Seccomp, "/")},
		{"sandbox.writes", sandbox.Writes != policy.WritesAuto && sandbox.Writes != policy.WritesDirect},
		{"shell.scan_output", r.base.Shell().ScanOutput == policy.ScanAlways},
		{"Guest.Screen", r.guest.Screen}, {"Guest.Foreground", r.guest.Foreground},
	} {
		if row.asked {
			return row.key
		}
	}
	return ""
}

// writable returns folders that hold all that the guest may write.
func (r *run) writable() (folders []string) {
	workspace := r.policy.Check(policy.Capability{Kind: policy.ToolInvoke, Value: "file_write"}).Allowed
	for _, base := range files.Bases(r.policy) {
		switch path := r.view.Real(base.Path); {
		case !base.Write:
		case base.Path == "/" || r.view.Exceeds(base):
			workspace = workspace || hostpath.Within(r.view.Root, path)
		default:
			folders = append(folders, path)
		}
	}
	if workspace && r.view.Root != "" {
		folders = append(folders, r.view.Root)
	}
	return folders
}

// opensFiles reports whether the guest has a grant or a tool that opens a file.
func (r *run) opensFiles() bool {
	return len(files.Bases(r.policy)) > 0 || slices.ContainsFunc([]string{"file_read", "file_write"}, func(tool string) bool {
		return r.policy.Check(policy.Capability{Kind: policy.ToolInvoke, Value: tool}).Allowed
	})
}

// bareView is the view for opening files in this process, where the guard must also
// do what a sandbox's mounts would.
func (r *run) bareView() files.View {
	view := r.view
	view.Bare = true
	view.Hidden, view.Protected = slices.Concat(xdg.All(), r.hidden), r.base.Files()
	if path := r.base.Audit().Path; path != "" {
		view.Hidden = append(view.Hidden, path, path+".head")
	}
	view.LinkLevel = func(path string) policy.Level {
		level, _ := workspace.LinkLevel(r.base, path) // after an error it is none
		return level
	}
	if program, err := os.Executable(); err == nil {
		view.Protected = append(view.Protected, program)
	}
	if r.opensFiles() {
		r.guardGit(&view)
	}
	for _, paths := range [...]*[]string{&view.Hidden, &view.Protected} {
		for _, path := range *paths {
			resolved, err := hostpath.Resolve(path)
			if err != nil {
				continue // what this process cannot reach, its guest cannot either
			}
			*paths = append(*paths, resolved.Path)
			for _, link := range resolved.Links {
				view.Links = append(view.Links, link.Path)
			}
		}
	}
	return view
}

func (r *run) runHere(ctx context.Context) (*report.Report, error) {
	if key := r.needsSandbox(); key != "" {
		return r.notStarted(fmt.Errorf("%s cannot be enforced for a guest in this process", key))
	}
	r.limits.Timeout = shortest(r.limits.Timeout, r.base.Limits().Timeout)
	job := r.job()
	job.View = r.bareView()
	recorder := record.New(r.base, r.notify)
	if err := r.openLog(recorder); err != nil {
		return r.notStarted(err)
	}
	command := recorder.Begin(r.command())
	defer command.EndSandbox()
	rep := command.Report

	check := r.watchWrites(rep, recorder)
	store.Taint()
	b := &broker{run: r}
	began := time.Now()
	program, failure := r.compileHere(ctx, job)
	outcome := engine.Outcome{Error: failure, Duration: time.Since(began)}
	var inputErr error
	if failure == nil {
		defer program.Close()
		outcome, inputErr = r.runProgram(ctx, program, b)
	}
	b.events.AddTo(rep)
	check()
	if outcome.Error != nil && ctx.Err() != nil {
		rep.FuelConsumed = &outcome.Fuel
		record.Fail(rep, ctx.Err())
		return rep, ctx.Err()
	}
	if inputErr != nil {
		rep.FuelConsumed = &outcome.Fuel
		record.Fail(rep, inputErr)
		return rep, recorder.Secrets.MaskError(inputErr)
	}
	b.suggestFolder(outcome)
	return rep, recorder.Secrets.MaskError(r.describe(rep, outcome))
}

// watchWrites returns the check for what the guest has left for the host to run, which a
// sandbox would otherwise do.
func (r *run) watchWrites(rep *report.Report, recorder *record.Recorder) (check func()) {
	var folders []string
	for _, folder := range r.writable() {
		if way, err := hostpath.Resolve(folder); err == nil {
			folders = append(folders, way.Path)
		}
	}
	if len(folders) == 0 {
		return func() {}
	}
	watch := planted.Start(gitmeta.Survey(gitmeta.Scope{Root: r.view.Root, Writable: folders, Environ: os.Environ()}), folders, r.dir)
	return func() {
		for _, v := range watch.Check() {
			recorder.Violated(v)
		}
		rep.Enforced.Search = planted.Coverage(watch)
	}
}

func (r *run) compileHere(ctx context.Context, job engine.Job) (*engine.Program, *engine.Error) {
	program, failure := engine.Prepare(r.guest.Module, job)
	if failure != nil {
		return nil, failure
	}
	ctx, cancel := context.WithTimeout(ctx, r.compileTime())
	defer cancel()
	done := make(chan *engine.Error, 1)
	go func() { done <- program.CompileShared(ctx) }()
	select {
	case failure := <-done:
		if failure != nil {
			program.Close()
		}
		return program, failure
	case <-ctx.Done():
		go func() { <-done; program.Close() }()
		return nil, errSlowCompiler
	}
}

// runProgram runs the guest. The error is that of an input which failed.
func (r *run) runProgram(ctx context.Context, program *engine.Program, b *broker) (engine.Outcome, error) {
	// The streams need the deadline too.
	if r.limits.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.limits.Timeout)
		defer cancel()
	}
	g := r.guest
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	stdin := &guestInput{from: input.Open(cmp.Or[io.Reader](g.Stdin, strings.NewReader("")), ctx.Done()), stopGuest: stop}
	defer stdin.from.Close(nil)
	outcome := program.Run(ctx, engine.Host{
		Policy: r.policy, Broker: b,
		Stdin:  stdin,
		Stdout: writerUntil{ctx, g.Stdout}, Stderr: writerUntil{ctx, g.Stderr},
	})
	return outcome, stdin.err
}

// mostAtOnce bounds the copy that a stream is given. It never gets the guest's memory
// itself, which is unmapped while a blocked call may still be running.
const mostAtOnce = 256 << 10

// until returns what call does, unless ctx ends first.
func until(ctx context.Context, call func([]byte) (int, error), buffer []byte) (int, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	var n int
	done := make(chan error, 1)
	go func() {
		var err error
		n, err = call(buffer)
		done <- err
	}()
	select {
	case err := <-done:
		return n, err
	case <-ctx.Done():
	}
	// A call that is not blocked ends now, and then leaves the stream to its owner.
	select {
	case <-done:
	case <-time.After(5 * time.Millisecond):
	}
	return 0, ctx.Err()
}

// guestInput stops the guest when its input fails, since it may take the error for the end.
type guestInput struct {
	from      *input.Stream
	stopGuest func()
	err       error
}

func (g *guestInput) Read(b []byte) (int, error) {
	n, err := g.from.Read(b)
	if err != nil && err != io.EOF && !errors.Is(err, input.ErrStopped) { //nolint:errorlint // an error that wraps io.EOF is a failure
		g.err = input.CutShort(err)
		g.stopGuest()
	}
	return n, err
}

// SyscallConn lets the guest poll its input, if that is a file.
func (g *guestInput) SyscallConn() (syscall.RawConn, error) { return g.from.SyscallConn() }

type writerUntil struct {
	ctx context.Context
	io.Writer
}

func (w writerUntil) Write(b []byte) (written int, err error) {
	if w.Writer == nil {
		return len(b), nil
	}
	for piece := range slices.Chunk(b, mostAtOnce) {
		n, err := until(w.ctx, w.Writer.Write, slices.Clone(piece))
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// SyscallConn lets the guest poll the stream, if that is a file.
func (w writerUntil) SyscallConn() (syscall.RawConn, error) {
	if f, ok := w.Writer.(*os.File); ok {
		return f.SyscallConn()
	}
	return nil, errors.ErrUnsupported
}
