package engine

import (
	"context"
	"runtime"
	"sync/atomic"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/isolate/isolate/wasm/internal/meter"
)

// Program is a module that is compiled and ready for one run.
type Program struct {
	job      Job
	kind     kind
	binary   []byte
	module   *meter.Module
	runtime  wazero.Runtime
	compiled wazero.CompiledModule
	holders  *atomic.Int32
	budget   *meter.Budget
	// releases give up the run's share of compiled code.
	releases []func()
	// Metered is the rewritten module.
	Metered []byte
}

// Prepare parses a module, and checks that it fits the job.
func Prepare(binary []byte, job Job) (*Program, *Error) {
	module, err := meter.Parse(binary)
	if err != nil {
		return nil, Failf(Compilation, "%v", err)
	}
	return &Program{job: job, binary: binary, module: module, budget: meter.NewBudget(job.Limits.Fuel, job.Limits.Stack)}, nil
}

// Compile meters the module, unless Metered is set already, and compiles it. cache
// may be nil. It cannot be interrupted.
func (p *Program) Compile(ctx context.Context, cache wazero.CompilationCache) (failure *Error) {
	defer func() {
		if cause := recover(); cause != nil {
			failure = Failf(Compilation, "the compiler failed: %v", cause)
		}
	}()
	var err error
	if p.Metered == nil {
		var metered []byte
		if metered, err = p.module.Rewrite(); err == nil {
			err = p.module.Validate(ctx)
		}
		if err != nil {
			return Failf(Compilation, "%v", err)
		}
		p.Metered = metered
	}
	if failure := p.chooseKind(); failure != nil {
		return failure
	}
	config := wazero.NewRuntimeConfig().WithDebugInfoEnabled(false)
	if cache != nil {
		config = config.WithCompilationCache(cache)
	}
	p.runtime = wazero.NewRuntimeWithConfig(ctx, config)
	if p.compiled, err = p.runtime.CompileModule(ctx, p.Metered); err != nil {
		return Failf(Compilation, "%v", err)
	}
	p.holders = new(atomic.Int32)
	p.releases = append(p.releases, p.hold())
	return nil
}

// hold keeps the compiled code until the returned function is called. A runtime that
// shares a cache frees none when it is closed.
func (p *Program) hold() (release func()) {
	holders, compiled := p.holders, p.compiled
	holders.Add(1)
	return func() {
		if holders.Add(-1) == 0 {
			_ = compiled.Close(context.Background()) // it cannot fail
		}
	}
}

// CompileAside compiles another module into the program's cache.
func (p *Program) CompileAside(ctx context.Context, binary []byte) error {
	_, err := p.runtime.CompileModule(ctx, binary)
	return err
}

// Parallel lets [Program.Compile] use several processors. A panic in the compiler
// then ends the process, so it is for a worker.
func Parallel(ctx context.Context) context.Context {
	return experimental.WithCompilationWorkers(ctx, min(runtime.GOMAXPROCS(0), 4))
}

// Close frees the compiled code.
func (p *Program) Close() {
	if p.runtime != nil {
		_ = p.runtime.Close(context.Background()) // only files that the guest left open can fail
	}
	for _, release := range p.releases {
		release()
	}
}
