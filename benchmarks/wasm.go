package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/isolate/isolate/report"
)

const plainWazero = "plain wazero"

// wasmWork is a module to time. Without an argument it is a WASI command.
type wasmWork struct {
	name, path string
	arg        uint64
}

func wasmSuite(l *lab) ([]result, error) {
	source, err := l.sourceFolder()
	if err != nil {
		return nil, err
	}
	works := []wasmWork{{"arith", "", 30_000_000}, {"fib", "", 33}, {"sieve", "", 15}, {"matmul", "", 260}, {"Go program", "", 0}}
	var results []result
	var ratios []float64
	for _, w := range works {
		if w.arg != 0 {
			w.path, err = l.install(source+"/wasm/testdata/fuel/"+w.name+".wasm", w.name+".wasm")
		} else {
			w.path, err = l.buildGuest(source, "benchmarks/testdata/guest")
		}
		if err != nil {
			return results, err
		}
		r, best, err := l.meterCost(w)
		if err != nil {
			return results, err
		}
		results, ratios = append(results, r), append(ratios, best)
	}
	bestOf := func(names []string, values []float64, limit float64) result {
		r := result{Name: "best time over plain wazero's best", Unit: "times", Baseline: plainWazero, Rounds: results[0].Rounds}
		for i, v := range values {
			r.Rows = append(r.Rows, row{Name: names[i], Summary: &summary{v, v, v}})
		}
		r.Target = target{Contender: names[len(names)-1], MaxMedian: limit}.judge(r.Rows)
		return r
	}
	mean := math.Pow(ratios[0]*ratios[1]*ratios[2]*ratios[3], 0.25)
	results = append(results,
		bestOf([]string{"arith", "fib", "sieve", "matmul", "geometric mean"}, append(slices.Clone(ratios[:4]), mean), 1.10),
		bestOf([]string{"Go program"}, ratios[4:], 1.20))

	example, err := l.buildGuest(source, "examples/wasi")
	if err != nil {
		return results, err
	}
	start, err := l.cachedStart(example)
	return append(results, start...), err
}

func (l *lab) sourceFolder() (string, error) {
	out, err := exec.CommandContext(l.ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/isolate/isolate").Output()
	if err != nil {
		return "", fmt.Errorf("find the source: %w", err)
	}
	return strings.TrimSpace(string(out)), nil
}

func (l *lab) buildGuest(source, pkg string) (string, error) {
	path := filepath.Join(l.dir, filepath.Base(pkg)+".wasm")
	build := exec.CommandContext(l.ctx, "go", "build", "-o", path, "./"+pkg)
	build.Dir, build.Env = source, append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", pkg, err, out)
	}
	return path, nil
}

// plainGuest is a module on wazero as it comes: in this process, with no limit and no check.
type plainGuest struct {
	wazero.Runtime
	ctx      context.Context
	compiled wazero.CompiledModule
}

// compilePlain compiles a module, which the caller must close.
func (l *lab) compilePlain(path string) (*plainGuest, error) {
	binary, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	g := &plainGuest{Runtime: wazero.NewRuntime(l.ctx), ctx: l.ctx}
	wasi_snapshot_preview1.MustInstantiate(l.ctx, g)
	if g.compiled, err = g.CompileModule(l.ctx, binary); err != nil {
		return nil, errors.Join(err, g.Close(l.ctx))
	}
	return g, nil
}

// time returns the milliseconds from the guest's instantiation to its end. With an argument
// other than 0, it calls the function "run".
func (g *plainGuest) time(config wazero.ModuleConfig, arg uint64) (float64, error) {
	began := time.Now()
	module, err := g.InstantiateModule(g.ctx, g.compiled, config.WithName("").WithSysNanotime().WithSysWalltime())
	if err != nil {
		return 0, err
	}
	defer module.Close(g.ctx)
	if arg != 0 {
		_, err = module.ExportedFunction("run").Call(g.ctx, arg)
	}
	return float64(time.Since(began)) / float64(time.Millisecond), err
}

// timeGuest is [plainGuest.time] for "isolate wasm run" with all limits on.
func (l *lab) timeGuest(args ...string) (float64, error) {
	program, err := l.isolate()
	if err != nil {
		return 0, err
	}
	reportPath := filepath.Join(l.home, "report.json")
	args = append([]string{program, "wasm", "run", "--fuel", "1e12", "--timeout", "10m", "--report", reportPath}, args...)
	return l.explained(l.command(l.uid, args...), func(cmd *exec.Cmd) (float64, error) {
		if err := cmd.Run(); err != nil {
			return 0, err
		}
		var rep report.Report
		text, err := os.ReadFile(reportPath)
		if err == nil {
			err = json.Unmarshal(text, &rep)
		}
		return rep.DurationMS, err
	})
}

// meterCost times a guest on plain wazero and under isolate. It also returns the ratio of the
// best times.
func (l *lab) meterCost(w wasmWork) (r result, best float64, err error) {
	guest, err := l.compilePlain(w.path)
	if err != nil {
		return r, 0, err
	}
	defer guest.Close(l.ctx)
	args := []string{w.path}
	if w.arg != 0 {
		args = append(args, "--invoke", "run", "--", strconv.FormatUint(w.arg, 10))
	}

	bestPlain, bestMetered := math.Inf(1), math.Inf(1)
	plain := func() (float64, error) {
		ms, err := guest.time(wazero.NewModuleConfig(), w.arg)
		bestPlain = min(bestPlain, ms)
		return ms, err
	}
	metered := func() (float64, error) {
		ms, err := l.timeGuest(args...)
		bestMetered = min(bestMetered, ms)
		return ms, err
	}
	results, err := l.compare(comparison{
		name: w.name, unit: "ms", rounds: 20, baseline: plainWazero,
		contenders: []contender{{name: isolate.name, sample: metered}, {name: plainWazero, sample: plain}},
	})
	if err != nil {
		return r, 0, err
	}
	return results[0], bestMetered / bestPlain, nil
}

// cachedStart times a whole run of a program that has next to nothing to do.
func (l *lab) cachedStart(module string) ([]result, error) {
	program, err := l.isolate()
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(module)
	if err != nil {
		return nil, err
	}
	run := func(env ...string) (float64, error) {
		cmd := l.command(l.uid, program, "wasm", "run", module)
		cmd.Env, cmd.Stdin = append(slices.Clone(cmd.Env), env...), bytes.NewReader(nil)
		return l.explained(cmd, wallTime)
	}
	cold := func() (float64, error) {
		empty, err := l.folder("cold", l.uid)
		if err != nil {
			return 0, err
		}
		defer os.RemoveAll(empty)
		return run("XDG_CACHE_HOME=" + empty)
	}
	return l.compare(comparison{
		name: fmt.Sprintf("a whole run of a %.1f MiB module", float64(info.Size())/(1<<20)), unit: "ms", rounds: 10, warmups: 1, baseline: "cold",
		contenders: []contender{{name: "cached", sample: func() (float64, error) { return run() }}, {name: "cold", sample: cold}},
		target:     &target{Contender: "cached", MaxRatio: 0.1},
	})
}
