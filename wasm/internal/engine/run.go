package engine

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/sys"

	"github.com/isolate/isolate/wasm/internal/files"
	"github.com/isolate/isolate/wasm/internal/meter"
	"github.com/isolate/isolate/wasm/internal/preview1"
)

type kind int

const (
	command kind = iota
	invocation
	skill
)

func (p *Program) chooseKind() *Error {
	switch {
	case p.job.Invoke != "":
		p.kind = invocation
		_, err := p.arguments()
		return err
	case p.job.Input != nil || p.module.Export("execute") != "" && p.module.Export("_start") == "":
		p.kind = skill
		if len(p.job.Args) > 1 {
			return Failf(Interface, "a skill takes no arguments\n  give it JSON with: --input JSON")
		}
		return p.requireExports("memory", "memory", "alloc", "func(i32) i32", "execute", "func(i32, i32) i64")
	case p.module.Export("_start") == "":
		return Failf(Interface, "the module exports neither _start nor execute\n  call another function with: --invoke FUNC")
	}
	return p.requireExports("_start", "func()")
}

// requireExports takes names and types in turn.
func (p *Program) requireExports(pairs ...string) *Error {
	for ; len(pairs) > 0; pairs = pairs[2:] {
		if name, want, got := pairs[0], pairs[1], p.module.Export(pairs[0]); got == "" {
			return Failf(Interface, "the module must export %q as %s", name, want)
		} else if got != want {
			return Failf(Interface, "the module must export %q as %s, not %s", name, want, got)
		}
	}
	return nil
}

// instance is a program as it runs.
type instance struct {
	*Program
	Host
	guard *files.Guard
	// descriptors is nil unless the guest imports WASI.
	descriptors *preview1.System
	// guest is set once the start function has returned.
	guest api.Module
	// allocating is set while the guest's alloc runs for the host.
	allocating bool
}

// Run runs the guest until it ends, runs out of fuel or time, or ctx ends, which
// counts as a timeout. It cannot interrupt the host's streams.
func (p *Program) Run(ctx context.Context, host Host) Outcome {
	began := time.Now()
	if timeout := p.job.Limits.Timeout; timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	var outcome Outcome
	in := &instance{Program: p, Host: host}
	memory, err := newMemory(p.job.Limits.Memory, p.module.Pages)
	if err == nil {
		defer memory.unmap()
		err = in.run(experimental.WithMemoryAllocator(ctx, memory))
	}
	err = errors.Join(p.budget.Settle(), err)
	outcome.Fuel, outcome.Duration, outcome.OutOfMemory = p.budget.Used(), time.Since(began), memory.refused
	in.closeDescriptors(&outcome)

	var exit *sys.ExitError
	switch {
	case err == nil:
	case errors.Is(err, meter.ErrFuel):
		outcome.Error = &Error{Failure: Fuel}
	case ctx.Err() != nil:
		outcome.Error = &Error{Failure: Timeout}
	case errors.As(err, &outcome.Error):
	case errors.As(err, &exit):
		if outcome.ExitCode = exit.ExitCode(); outcome.ExitCode == 0 && p.kind == skill {
			outcome.Error = Failf(ABI, "the skill exited without a result")
		}
	case outcome.Fuel == 0 && in.guest == nil:
		outcome.Error = Failf(Instantiation, "%v", err)
	default:
		outcome.TooDeep = errors.Is(err, meter.ErrDepth)
		outcome.Error = Failf(Execution, "%s", simplifyTrap(err.Error()))
	}
	return outcome
}

// Fuel returns about what a running guest has spent. Any goroutine may call it.
func (p *Program) Fuel() uint64 { return p.budget.Used() }

// simplifyTrap takes out of wazero's text for a trap what means nothing to the guest's author.
func simplifyTrap(text string) string {
	const mostFrames = 10
	text, _, _ = strings.Cut(text, "\n\nGo runtime stack trace")
	cause, trace, _ := strings.Cut(text, "\nwasm stack trace:\n")
	lines := []string{strings.NewReplacer("wasm error: ", "", " (recovered by wazero)", "").Replace(cause)}
	for frame := range strings.Lines(trace) {
		name, _, _ := strings.Cut(strings.TrimSpace(frame), "(")
		// A function without a name is given by its index after rewriting.
		if name, named := strings.CutPrefix(name, "."); named && !strings.HasPrefix(name, "$") && !strings.HasPrefix(name, ".") && len(lines) <= mostFrames {
			lines = append(lines, "  in "+name)
		}
	}
	return strings.Join(lines, "\n")
}

func (in *instance) run(ctx context.Context) (err error) {
	if in.guard, err = files.NewGuard(in.Policy, in.job.View); err != nil {
		return err
	}
	if err := errors.Join(in.budget.Link(ctx, in.runtime), in.link(ctx)); err != nil {
		return err
	}
	if in.module.Overflows {
		return Failf(Instantiation, "an element segment does not fit its table")
	}
	module, err := in.runtime.InstantiateModule(ctx, in.compiled, in.system(ctx))
	if err != nil {
		return err
	}
	in.guest = module
	if in.kind == command {
		_, err = module.ExportedFunction("_start").Call(ctx)
		return err
	}
	// A WASI library sets up its language's runtime here.
	if in.module.Export("_initialize") == "func()" && in.job.Invoke != "_initialize" {
		if _, err := module.ExportedFunction("_initialize").Call(ctx); err != nil {
			return err
		}
	}
	if in.kind == invocation {
		return in.invoke(ctx, module)
	}
	return in.execute(ctx, module)
}

// link provides what the module imports, and only that.
func (in *instance) link(ctx context.Context) error {
	wanted := map[string]map[string]bool{}
	for _, imported := range in.module.Imports {
		if !provides(imported.Module) || !strings.HasPrefix(imported.Type(), "func") {
			return unknownImport(imported.Module, imported.Name)
		}
		if wanted[imported.Module] == nil {
			wanted[imported.Module] = map[string]bool{}
		}
		wanted[imported.Module][imported.Name] = true
	}
	for name, functions := range wanted {
		offered, err := in.offer(ctx, name)
		if err != nil {
			return err
		}
		builder := in.runtime.NewHostModuleBuilder(name)
		for function := range functions {
			f, ok := offered[function]
			if !ok {
				return unknownImport(name, function)
			}
			builder.NewFunctionBuilder().WithGoModuleFunction(in.onGuest(f.call), f.params, f.results).Export(function)
		}
		if _, err := builder.Instantiate(ctx); err != nil {
			return err
		}
	}
	return nil
}

// onGuest gives a host function the guest's memory and files even where the guest
// exports it again, and wazero names the host's own module as the caller.
func (in *instance) onGuest(call api.GoModuleFunc) api.GoModuleFunc {
	return func(ctx context.Context, caller api.Module, stack []uint64) {
		call(ctx, cmp.Or(in.guest, caller), stack)
	}
}

func unknownImport(module, name string) error {
	return Failf(Instantiation, "the module imports %.100q from %.100q, which isolate does not provide", name, module)
}

// provides reports whether guests can import from a module of this name.
func provides(module string) bool {
	return module == wasiModule || module == "isolate" || module == "librefang" || module == "openfang"
}

type hostFunction struct {
	call            api.GoModuleFunc
	params, results []api.ValueType
}

func (in *instance) offer(ctx context.Context, module string) (map[string]hostFunction, error) {
	if module == wasiModule {
		return in.wasiFunctions(ctx)
	}
	const i32, i64 = api.ValueTypeI32, api.ValueTypeI64
	return map[string]hostFunction{
		"host_call": {in.hostCall, []api.ValueType{i32, i32}, []api.ValueType{i64}},
		"host_log":  {in.hostLog, []api.ValueType{i32, i32, i32}, nil},
	}, nil
}
