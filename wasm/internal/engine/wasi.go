package engine

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental/sysfs"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/isolate/isolate/wasm/internal/files"
)

const wasiModule = wasi_snapshot_preview1.ModuleName

// The most that one call takes of what wazero does work or allocates for.
const (
	maxDescriptor = 2 * files.MaxOpen
	maxVectors    = 1024
)

const (
	errnoBadFile = 8
	errnoInvalid = 28
)

// wasiFunctions returns wazero's own, each behind a look at the fuel and the clock.
// As in Wasmtime, they cost no fuel.
func (in *instance) wasiFunctions(ctx context.Context) (map[string]hostFunction, error) {
	// The interpreter, since only the definitions are wanted and it compiles nothing.
	scratch := wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfigInterpreter())
	defer scratch.Close(ctx)
	compiled, err := wasi_snapshot_preview1.NewBuilder(scratch).Compile(ctx)
	if err != nil {
		return nil, err
	}
	functions := map[string]hostFunction{}
	for name, definition := range compiled.ExportedFunctions() {
		inner := definition.GoFunction().(api.GoModuleFunction)
		bounded, limit, errno := 0, uint32(1<<32-1), uint64(errnoInvalid)
		switch name {
		case "fd_renumber": // wazero grows its table to the new number
			bounded, limit, errno = 1, maxDescriptor, errnoBadFile
		case "fd_read", "fd_write", "fd_pread", "fd_pwrite", "poll_oneoff":
			bounded, limit = 2, maxVectors
		}
		call := func(ctx context.Context, module api.Module, stack []uint64) {
			in.budget.Charge(ctx, 0)
			switch {
			case in.module.Export("memory") != "memory" && name != "proc_exit":
				panic(Failf(ABI, `a module that calls %s must export "memory"`, name))
			case bounded > 0 && uint32(stack[bounded]) > limit:
				stack[0] = errno
			default:
				inner.Call(ctx, module, stack)
				in.budget.Charge(ctx, 0) // a sleep or a read may have been cut short
			}
		}
		functions[name] = hostFunction{call, definition.ParamTypes(), definition.ResultTypes()}
	}
	return functions, nil
}

// system returns the guest's arguments, variables, streams, clocks and files.
func (in *instance) system(ctx context.Context) wazero.ModuleConfig {
	args, stdout := in.job.Args, in.Stdout
	switch in.kind {
	case invocation:
		args = args[:1]
	case skill:
		stdout = in.Stderr // stdout is for the result alone
	}
	texts := make([]string, len(args))
	for i, arg := range args {
		texts[i] = string(arg)
	}
	mounts := wazero.NewFSConfig()
	for _, tree := range in.guard.Trees(in.Broker.Denied) {
		mounts = mounts.(sysfs.FSConfig).WithSysFSMount(tree, tree.Path)
	}
	// Given an *os.File, wazero would let the guest change the flags and times of
	// what may be the caller's terminal.
	config := wazero.NewModuleConfig().WithName("").WithStartFunctions().WithArgs(texts...).WithFSConfig(mounts).
		WithStdin(struct{ io.Reader }{in.Stdin}).WithStdout(struct{ io.Writer }{stdout}).WithStderr(struct{ io.Writer }{in.Stderr}).
		WithSysWalltime().WithSysNanotime().WithRandSource(randomUntil{ctx}).
		WithNanosleep(func(ns int64) {
			select {
			case <-time.After(time.Duration(ns)):
			case <-ctx.Done():
			}
		})
	for _, variable := range in.job.Env {
		name, value, _ := bytes.Cut(variable, []byte("="))
		config = config.WithEnv(string(name), string(value))
	}
	return config
}

// randomUntil gives random bytes in short pieces, until its context ends.
type randomUntil struct{ ctx context.Context }

func (r randomUntil) Read(b []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return rand.Read(b[:min(len(b), 64<<10)])
}
