package engine

import (
	"bytes"
	"context"
	"crypto/rand"
	"path"
	"slices"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/isolate/isolate/wasm/internal/files"
	"github.com/isolate/isolate/wasm/internal/meter"
	"github.com/isolate/isolate/wasm/internal/preview1"
)

const wasiModule = wasi_snapshot_preview1.ModuleName

// wasiFunctions returns those of package preview1, and wazero's own for arguments, variables,
// clocks, random bytes and the exit. Each is behind a look at the fuel and the clock. As in
// Wasmtime, they cost no fuel.
func (in *instance) wasiFunctions(ctx context.Context) (map[string]hostFunction, error) {
	// The interpreter, since only the definitions are wanted and it compiles nothing.
	scratch := wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfigInterpreter())
	defer scratch.Close(ctx)
	compiled, err := wasi_snapshot_preview1.NewBuilder(scratch).Compile(ctx)
	if err != nil {
		return nil, err
	}
	in.openDescriptors()
	functions, hasMemory := map[string]hostFunction{}, in.module.Export("memory") == "memory"
	for name, definition := range compiled.ExportedFunctions() {
		inner := definition.GoFunction().(api.GoModuleFunction).Call
		if ours, ok := preview1.Lookup(name); ok {
			inner = func(ctx context.Context, module api.Module, stack []uint64) {
				memory, _ := module.Memory().Read(0, module.Memory().Size())
				stack[0] = in.descriptors.Call(ctx, ours, memory, stack)
			}
		}
		call := func(ctx context.Context, module api.Module, stack []uint64) {
			in.budget.Charge(ctx, 0)
			if !hasMemory && name != "proc_exit" {
				panic(Failf(ABI, `a module that calls %s must export "memory"`, name))
			}
			inner(ctx, module, stack)
			if ctx.Err() != nil {
				in.budget.Charge(ctx, 0) // a sleep or a read may have been cut short
			}
		}
		functions[name] = hostFunction{call, definition.ParamTypes(), definition.ResultTypes()}
	}
	return functions, nil
}

// openDescriptors gives the guest its streams and preopened folders.
func (in *instance) openDescriptors() {
	stdout := in.Stdout
	if in.kind == skill {
		stdout = in.Stderr // stdout is for the result alone
	}
	if len(in.guard.Preopens) > 0 && IsGo(in.binary) {
		in.addNamesForGo()
	}
	in.descriptors = preview1.New(in.guard.NewSession(in.Broker.Denied), in.Stdin, stdout, in.Stderr)
}

// IsGo reports whether a module was built by Go's own compiler, whose table of functions
// no flag strips.
func IsGo(module []byte) bool { return bytes.Contains(module, []byte("runtime.goexit")) }

func hasRelativeName(p files.Preopen) bool { return !path.IsAbs(p.Name) }

// addNamesForGo preopens the folders under the names that Go needs. Go makes a path absolute,
// starting from $PWD, and then takes the folder with the longest name that the path's text
// starts with. So "/out" would get "/output.txt" too. Each folder's name therefore ends in a
// slash, and a [files.Preopen.Stem] stands for the name without it.
func (in *instance) addNamesForGo() {
	var start string
	if i := slices.IndexFunc(in.job.Env, func(v []byte) bool { return bytes.HasPrefix(v, []byte("PWD=")) }); i >= 0 {
		start = path.Join("/", string(in.job.Env[i][len("PWD="):]))
	} else {
		start = startForGo(in.guard.Preopens)
		in.job.Env = append(slices.Clip(in.job.Env), []byte("PWD="+start))
	}
	given := slices.Clone(in.guard.Preopens)
	var added []files.Preopen
	for i, p := range given {
		name := path.Clean(p.Name)
		if hasRelativeName(p) {
			name = path.Join(start, name)
		}
		folder, stem := p, p
		folder.Name, stem.Name, stem.Stem = strings.TrimSuffix(name, "/")+"/", name, true
		if hasRelativeName(p) {
			added = append(added, folder)
		} else {
			given[i] = folder
		}
		if name != "/" {
			added = append(added, stem)
		}
	}
	in.guard.Preopens = slices.Concat(given, added)
}

// startForGo returns a working folder that is deep enough for the names that start with "..".
// From the root, "." and ".." would be one folder, and so would "data" and "../data".
func startForGo(preopens []files.Preopen) string {
	if !slices.ContainsFunc(preopens, hasRelativeName) {
		return path.Clean(preopens[0].Name) // as Go would choose by itself
	}
	depth := 0
	for _, p := range preopens {
		if path.Clean(p.Name) == "/" {
			return "/" // that is where the caller wants relative paths to start
		}
		depth = max(depth, files.Climbs(p.Name))
	}
	return path.Join("/", strings.Repeat(".here/", depth))
}

// closeDescriptors closes the guest's files, and notes what it made of its folders.
func (in *instance) closeDescriptors(outcome *Outcome) {
	if in.descriptors == nil {
		return
	}
	in.descriptors.Close()
	opens := slices.ContainsFunc(in.module.Imports, func(i meter.Extern) bool { return i.Name == "path_open" })
	outcome.LackedFolder, outcome.NamedNoPath = in.descriptors.LackedFolder, opens && !in.descriptors.NamedPath
}

// system returns the guest's arguments, variables and clocks.
func (in *instance) system(ctx context.Context) wazero.ModuleConfig {
	args := in.job.Args
	if in.kind == invocation {
		args = args[:1]
	}
	texts := make([]string, len(args))
	for i, arg := range args {
		texts[i] = string(arg)
	}
	config := wazero.NewModuleConfig().WithName("").WithStartFunctions().WithArgs(texts...).WithSysWalltime().WithRandSource(randomUntil{ctx})
	if in.descriptors != nil {
		config = config.WithNanotime(in.descriptors.Nanotime, 1)
	}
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
