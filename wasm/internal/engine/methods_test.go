package engine

import (
	"context"
	"io"
	"os"
	"testing"
	"time"

	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/wasm/internal/files"
)

// instantBroker answers each call at once, with the same reply.
type instantBroker Reply

func (b instantBroker) Call(context.Context, Request) Reply { return Reply(b) }
func (instantBroker) Denied(*files.Denial)                  {}

func TestALateReplyEndsTheGuest(t *testing.T) {
	module, err := os.ReadFile("../../testdata/proxy.wasm")
	if err != nil {
		t.Fatal(err)
	}
	run := func(late bool, timeout time.Duration) *Error {
		job := Job{Input: []byte(`{"method":"kv_get","params":{}}`), Limits: policy.Default().Wasm()}
		job.Limits.Timeout = timeout
		program, failure := Prepare(module, job)
		if failure == nil {
			failure = program.Compile(t.Context(), nil)
		}
		if failure != nil {
			t.Fatal(failure)
		}
		defer program.Close()
		broker := instantBroker{Body: []byte(`{"ok":1}`), Late: late}
		return program.Run(t.Context(), Host{Policy: policy.Default(), Broker: broker, Stdout: io.Discard, Stderr: io.Discard}).Error
	}
	if failure := run(false, time.Hour); failure != nil {
		t.Errorf("a reply in time: %v", failure)
	}
	if failure := run(true, 200*time.Millisecond); failure == nil || failure.Failure != Timeout {
		t.Errorf("a late reply: got %v, want a timeout", failure)
	}
}
