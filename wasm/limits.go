package wasm

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm/internal/meter"
)

// A guest that meets a limit does not show how much it would have needed. So a hint does not
// double the limit, but names a value that next to no program exceeds.
const (
	ampleFuel  = 1e14 // hours of computing
	ampleTime  = 10 * time.Minute
	ampleStack = 1_000_000
	// mostMemory is one page short of 4 GiB, and is what --memory 4g gives.
	mostMemory = 1<<32 - 64<<10
)

// guestLimit is a key of the [wasm] table, as it stands in one run.
type guestLimit struct {
	// name is the key, and the category of a violation.
	name string
	// flag raises the limit to an ample value. It is empty if the limit is at its most.
	flag string
	// isDefault is set if nobody has chosen the limit.
	isDefault bool
	// outer lifts the limit on the whole sandbox, if that would be met before the ample value.
	outer string
}

// guestLimits describes the run's limits. timeout is how long the guest, or its compiler, had.
func (r *run) guestLimits(timeout time.Duration) []guestLimit {
	own, defaults, sandbox := r.limits, policy.Default().Wasm(), r.base.Limits()
	fuel := "--fuel 1e14"
	if own.Fuel > ampleFuel/10 {
		fuel = "--fuel 0"
	}
	longer := max(ampleTime, 10*min(timeout, math.MaxInt64/100))
	return []guestLimit{
		{"fuel", fuel, own.Fuel == defaults.Fuel, ""},
		{"timeout", fmt.Sprintf("--timeout %.0fm", longer.Minutes()), !own.TimeoutGiven, when(sandbox.Timeout > 0, "--sandbox-timeout unlimited")},
		{"memory", when(own.Memory < mostMemory, "--memory 4g"), !own.MemoryGiven, when(sandbox.Memory > 0 && sandbox.Memory < mostMemory, "--sandbox-memory unlimited")},
		{"stack", when(own.Stack < ampleStack, fmt.Sprint("--stack ", ampleStack)), own.Stack == defaults.Stack, ""},
	}
}

// overLimit is [run.violationOf] for one of [run.guestLimits].
func (r *run) overLimit(name, detail string, timeout time.Duration) report.Violation {
	limits := r.guestLimits(timeout)
	return r.violationOf(limits[slices.IndexFunc(limits, func(l guestLimit) bool { return l.name == name })], detail)
}

// violationOf returns the violation, without its target, for a limit that was met.
//
// Its hint is meant to make one retry enough. A guest that is too large for one default is
// seldom within the others, and was stopped before it could show that. So the hint for a
// default raises the other defaults too. It leaves alone what somebody has chosen.
func (r *run) violationOf(met guestLimit, detail string) report.Violation {
	v := report.Violation{Kind: report.KindResource, Category: met.name, Detail: detail}
	switch {
	case met.flag == "":
		v.Detail += ", and no flag allows much more"
	case r.skill.setsLimit(met.name):
		v.Hint = fmt.Sprintf("the skill sets this limit itself: raise wasm.%s in its %s", met.name, manifestName)
	default:
		flags := []string{met.flag, met.outer}
		for _, other := range r.guestLimits(0) {
			if met.isDefault && other.isDefault && other.name != met.name && !r.isScript() && !r.skill.setsLimit(other.name) {
				flags = append(flags, other.flag)
			}
		}
		v.Hint = raiseWith(slices.DeleteFunc(flags, func(flag string) bool { return flag == "" })...)
	}
	return v
}

// when returns the flag if the condition holds, and otherwise "".
func when(condition bool, flag string) string {
	if condition {
		return flag
	}
	return ""
}

func raiseWith(flags ...string) string { return "raise it with: " + strings.Join(flags, " ") }

// rehint replaces the launcher's hints for the [limits] table. Those give no value, and under
// wasm run, --timeout and --memory set other keys. It drops the hints for what a guest cannot have.
func (r *run) rehint(violations []report.Violation) {
	for i, v := range violations {
		if isNativeHint(v.Hint) {
			violations[i].Hint = ""
		}
		if v.Kind != report.KindResource || v.Hint == "" {
			continue
		}
		hint := &violations[i].Hint
		switch v.Category {
		case "timeout", "memory":
			*hint = raiseWith("--sandbox-" + v.Category + " unlimited")
		case "cpu_time":
			*hint = raiseWith("--cpu-time unlimited")
		case "output":
			*hint = raiseWith("--max-output unlimited")
		case "pids":
			*hint = raiseWith(fmt.Sprint("--pids ", min(max(policy.DefaultPids, 10*r.base.Limits().Pids), 1<<22)))
		}
	}
}

// moduleTooLargeError keeps a guest from starting. It wraps [ErrCompilation].
type moduleTooLargeError struct {
	limit     int64
	violation report.Violation
}

func (e *moduleTooLargeError) Error() string {
	return fmt.Sprintf("%v: the module is larger than %s", ErrCompilation, inUnits(e.limit))
}

func (*moduleTooLargeError) Unwrap() error { return ErrCompilation }

// oversized returns nil for a module that is within wasm.module_size.
func (r *run) oversized(module []byte) *moduleTooLargeError {
	size, limit := int64(len(module)), r.limits.ModuleSize
	if size <= limit {
		return nil
	}
	met := guestLimit{name: "module_size", flag: "--module-size 256m", isDefault: limit == policy.Default().Wasm().ModuleSize}
	if size > meter.MaxSize {
		met.flag, limit = "", meter.MaxSize
	}
	return &moduleTooLargeError{limit, r.violationOf(met, "a module was refused for its size: the limit is "+inUnits(limit))}
}

// inUnits returns a size in MiB, or in KiB if it is less than one.
func inUnits(size int64) string {
	if size < 1<<20 {
		return fmt.Sprintf("%.4g KiB", float64(size)/(1<<10))
	}
	return fmt.Sprintf("%.4g MiB", float64(size)/(1<<20))
}

// compileTime is how long the compiler may take: about ten times what it needs on one core.
// The guest's own time starts afterwards, so that a short timeout does not keep a large
// module from ever reaching the cache.
func (r *run) compileTime() time.Duration {
	bySize := (5*time.Second + time.Duration(len(r.guest.Module))*10*time.Second>>20).Round(time.Second)
	if r.limits.Timeout == 0 {
		return max(10*time.Minute, 10*bySize)
	}
	return max(r.limits.Timeout, bySize)
}
