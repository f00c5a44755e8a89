package guest

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm/internal/engine"
	"github.com/isolate/isolate/wasm/internal/files"
)

const (
	socket = 3
	// grace is how long a guest has to stop by itself at the deadline. One that does
	// not is blocked in a system call.
	grace = 2 * time.Millisecond
)

// Taking over here keeps the worker from ever reaching an embedder's main.
func init() {
	if len(os.Args) != 1 || os.Args[0] != Name {
		return
	}
	w := &worker{Conn: Conn{Stream: os.NewFile(socket, "broker")}}
	// This goroutine is tied to its thread until main starts, which makes every switch slow.
	go w.serve()
	select {}
}

type worker struct {
	Conn
	ending sync.Mutex
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "isolate: WASM worker:", err)
		unix.Exit(report.ExitFailure)
	}
}

// end reports the first outcome that it is given, and does not return.
func (w *worker) end(outcome engine.Outcome) {
	w.ending.Lock()
	check(w.Send(Message{Ended: &outcome}, nil))
	unix.Exit(0)
}

func (w *worker) serve() {
	// Most of what is allocated before the guest starts stays alive.
	debug.SetGCPercent(400)
	var order Order
	module, err := w.Receive(&order, MaxAttachment)
	check(err)
	p, err := policy.Parse(order.Policy)
	check(err)
	p, err = site.Root(p.Guest(), order.Job.View.Root, order.Job.View.RootAliases...)
	check(err)
	p = p.Sparing(order.Job.View.Spared)
	program, failure := engine.Prepare(module, order.Job)
	cached, err := w.ReceiveFile()
	check(err)
	var fresh []byte
	if failure == nil {
		stop := w.watchCompiler(len(module))
		fresh, failure = compile(program, cached)
		stop()
	}
	if failure != nil {
		w.end(engine.Outcome{Error: failure})
	}
	check(w.Send(Message{Compiled: true}, fresh))
	if order.AwaitStart {
		_, err = w.Receive(new(engine.Reply), 0)
		check(err)
	}
	debug.SetGCPercent(100)

	if began, timeout := time.Now(), order.Job.Limits.Timeout; timeout > 0 {
		// The sum overflows for the longest timeouts.
		time.AfterFunc(max(timeout, timeout+grace), func() {
			w.end(engine.Outcome{Error: &engine.Error{Failure: engine.Timeout}, Fuel: program.Fuel(), Duration: time.Since(began)})
		})
	}
	w.end(program.Run(context.Background(), engine.Host{Policy: p, Broker: w, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}))
}

// watchCompiler ends the worker if it takes too much memory. The host keeps the time.
func (w *worker) watchCompiler(moduleSize int) (stop func()) {
	// The compiler takes about 45 bytes for each of a large module's.
	compilerMemory := max(2<<30, 64*uint64(moduleSize))
	debug.SetMemoryLimit(int64(compilerMemory / 2))
	done := make(chan struct{})
	go func() {
		for tick := time.Tick(100 * time.Millisecond); ; {
			select {
			case <-done:
				return
			case <-tick:
			}
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			if stats.Sys-stats.HeapReleased > compilerMemory {
				w.end(engine.Outcome{Error: engine.Failf(engine.Compilation, "the compiler needs more than %.3g GiB for this module", float64(compilerMemory)/(1<<30))})
			}
		}
	}()
	return func() { close(done) }
}

func (w *worker) Call(_ context.Context, request engine.Request) (reply engine.Reply) {
	check(w.Send(Message{Call: &request}, nil))
	body, err := w.Receive(&reply, MaxAttachment)
	check(err)
	reply.Body = body
	return reply
}

func (w *worker) Denied(denial *files.Denial) { check(w.Send(Message{Denied: denial}, nil)) }
