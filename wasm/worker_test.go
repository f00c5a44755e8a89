package wasm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/wasm/internal/engine"
	"github.com/isolate/isolate/wasm/internal/files"
	"github.com/isolate/isolate/wasm/internal/guest"
	"github.com/isolate/isolate/wasm/internal/store"
)

// impostor lets a test speak as a worker that its guest has taken over. It returns
// when the host has stopped listening, with why the worker was killed.
func impostor(t *testing.T, code []byte, speak func(*guest.Conn)) (*session, error) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	r := &run{options: options{dir: t.TempDir()}, base: policy.Default(), guest: Guest{Module: []byte("module")}}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err = errors.Join(err, r.prepare()); err != nil {
		t.Fatal(err)
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), ""), &guest.Conn{Stream: os.NewFile(uintptr(ends[1]), "")}
	defer ours.Close()
	ctx, kill := context.WithCancelCause(t.Context())
	defer kill(nil)
	s := &session{run: r, conn: guest.Conn{Stream: ours}, broker: &broker{run: r}, kill: kill}
	go func() {
		defer theirs.Stream.Close()
		_, _ = theirs.Receive(new(guest.Order), guest.MaxAttachment)
		_, _ = theirs.ReceiveFile()
		_ = theirs.Send(guest.Message{Compiled: true}, code)
		speak(theirs)
	}()
	s.serve(ctx, guest.Order{})
	return s, context.Cause(ctx)
}

func TestAWorkerCannotCacheAfterItsGuestRan(t *testing.T) {
	if _, err := impostor(t, []byte("code"), func(*guest.Conn) {}); err != nil || store.CodeFor([]byte("module")).Open().Close() != nil {
		t.Errorf("nothing was cached before the guest ran: %v", err)
	}
	for _, attachment := range [][]byte{nil, []byte("poison")} {
		_, killed := impostor(t, nil, func(c *guest.Conn) { _ = c.Send(guest.Message{Compiled: true}, attachment) })
		if !errors.Is(killed, errProtocol) || store.CodeFor([]byte("module")).Open() != nil {
			t.Errorf("killed for %v", killed)
		}
	}
}

func TestTheBrokerJudgesAgain(t *testing.T) {
	replies := make(chan string, 4)
	s, _ := impostor(t, nil, func(c *guest.Conn) {
		defer close(replies)
		params := []byte(`{"key":"k","value":1,"command":"true","url":"http://example.test","manifest":""}`)
		for _, method := range []string{"kv_set", "shell_exec", "net_fetch", "agent_spawn"} {
			_ = c.Send(guest.Message{Call: &engine.Request{Method: method, Params: params}}, nil)
			body, _ := c.Receive(new(engine.Reply), guest.MaxAttachment)
			replies <- string(body)
		}
		for i := range 2 * record.MaxEvents {
			path := fmt.Sprint("/", i)
			if i == 0 {
				path += strings.Repeat("x", 100*maxTarget)
			}
			_ = c.Send(guest.Message{Denied: &files.Denial{Request: policy.Capability{Kind: policy.FileRead, Value: path}}}, nil)
		}
	})
	for reply := range replies {
		if !strings.HasPrefix(reply, `{"error":"Capability denied: `) {
			t.Error(reply)
		}
	}
	if last := s.broker.events.Violations[len(s.broker.events.Violations)-1]; last.Category != "violations" || len(s.broker.events.Violations) > record.MaxEvents+5 {
		t.Errorf("%d violations, and the last is %+v", len(s.broker.events.Violations), last)
	}
	for _, v := range s.broker.events.Violations {
		if len(v.Target)+len(v.Detail)+len(v.Hint) > 4*maxTarget {
			t.Fatalf("a violation of %d bytes", len(v.Detail))
		}
	}
}
