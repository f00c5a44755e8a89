package meter

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
)

const (
	// slice is the fuel that a guest gets at a time. Asking for more is the only
	// point at which it can be stopped, or Go can preempt it.
	slice = 100_000
	// piece is the most that a fill or a copy does between two looks at the clock.
	piece = 256 << 10
)

// These end a guest. They are raised as panics, which wazero turns into the error
// of the call.
var (
	ErrFuel        = errors.New("out of fuel")
	ErrDepth       = errors.New("call stack exhausted")
	errOutOfBounds = errors.New("out of bounds memory access")
)

// Budget is the fuel and call depth of one run. Only [Budget.Used] may be called
// while another goroutine runs the guest.
type Budget struct {
	limit, stack int64
	// granted is all fuel that was handed out, spent or not.
	granted int64
	used    atomic.Int64
	// counters[i] is the counter of modules[i]. Each call to the host goes through them all,
	// which would be slower with a map.
	modules  []api.Module
	counters []api.MutableGlobal
}

// NewBudget returns a budget for so much fuel, where 0 is no limit, and so many
// nested calls.
func NewBudget(fuel int64, stack int) *Budget {
	if fuel == 0 {
		fuel = math.MaxInt64
	}
	return &Budget{limit: fuel, stack: min(int64(stack), tooDeep-2)}
}

// Link provides what rewritten modules import. A guest stops with the cause of its
// call's context.
func (b *Budget) Link(ctx context.Context, r wazero.Runtime) error {
	host, operands := r.NewHostModuleBuilder(reserved), []api.ValueType{i32, i32, i32}
	host.NewFunctionBuilder().WithGoModuleFunction(api.GoModuleFunc(b.refill), nil, nil).Export(hostNames[hostRefill])
	host.NewFunctionBuilder().WithGoModuleFunction(api.GoModuleFunc(b.fill), operands, nil).Export(hostNames[hostFill])
	host.NewFunctionBuilder().WithGoModuleFunction(api.GoModuleFunc(b.copy), operands, nil).Export(hostNames[hostCopy])
	_, err := host.Instantiate(ctx)
	return err
}

// Used returns the fuel that was spent when the guest last called the host, or at
// [Budget.Settle]. It never exceeds the limit.
func (b *Budget) Used() uint64 { return uint64(min(b.used.Load(), b.limit)) }

// Left returns the fuel that remains after [Budget.Used].
func (b *Budget) Left() int64 { return b.limit - int64(b.Used()) }

// Settle brings the count up to date after a call, and reports [ErrFuel] if the
// guest passed the limit after its last check.
func (b *Budget) Settle() error {
	used := b.granted
	for _, counter := range b.counters {
		used -= int64(counter.Get()) >> depthBits
	}
	b.used.Store(used)
	if used > b.limit {
		return ErrFuel
	}
	return nil
}

// Charge takes fuel for what a host function does, and ends the guest if its fuel
// or time has run out. It must be called from a host function.
func (b *Budget) Charge(ctx context.Context, fuel int64) {
	b.granted += min(fuel, math.MaxInt64-b.granted)
	if err := b.Settle(); err != nil {
		panic(err)
	}
	stopIfDone(ctx)
}

// stopIfDone reads the clock itself, since a context's timer needs a free
// processor and guests may be holding them all.
func stopIfDone(ctx context.Context) {
	if ctx.Err() != nil {
		panic(context.Cause(ctx))
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		<-ctx.Done()
		panic(context.Cause(ctx))
	}
}

func (b *Budget) refill(ctx context.Context, module api.Module, _ []uint64) {
	i := slices.Index(b.modules, module)
	if i < 0 {
		// The first function to be entered finds no fuel, and so comes here.
		counter := module.ExportedGlobal(reserved).(api.MutableGlobal)
		counter.Set(counter.Get() + uint64(tooDeep-1-b.stack))
		i, b.modules, b.counters = len(b.modules), append(b.modules, module), append(b.counters, counter)
	}
	counter := b.counters[i]
	b.Charge(ctx, 0)
	value := int64(counter.Get())
	if value&tooDeep != 0 {
		panic(ErrDepth)
	}
	fuel := min(slice, b.Left())
	b.granted += fuel - value>>depthBits
	counter.Set(uint64(fuel<<depthBits | value&(oneFuel-1)))
}

func view(module api.Module, offset, length uint64) []byte {
	bytes, ok := module.Memory().Read(uint32(offset), uint32(length))
	if !ok {
		panic(errOutOfBounds)
	}
	return bytes
}

func (b *Budget) fill(ctx context.Context, module api.Module, operands []uint64) {
	b.refill(ctx, module, nil)
	to := view(module, operands[0], operands[2])
	if len(to) == 0 {
		return
	}
	to[0] = byte(operands[1])
	for done := 1; done < len(to); {
		stopIfDone(ctx)
		done += copy(to[done:], to[:min(done, piece)])
	}
}

func (b *Budget) copy(ctx context.Context, module api.Module, operands []uint64) {
	b.refill(ctx, module, nil)
	to, from := view(module, operands[0], operands[2]), view(module, operands[1], operands[2])
	backwards := uint32(operands[0]) > uint32(operands[1]) // in case they overlap
	for done := 0; done < len(to); done += piece {
		stopIfDone(ctx)
		start, end := done, min(done+piece, len(to))
		if backwards {
			start, end = len(to)-end, len(to)-start
		}
		copy(to[start:end], from[start:end])
	}
}
