package wasm_test

import (
	"errors"
	"io"
	"testing"
	"testing/iotest"
	"time"

	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm"
)

func TestAFailingStdinEndsTheGuestWithItsError(t *testing.T) {
	inBothModes(t, func(b bench) {
		cause := errors.New("made-up failure")
		stdin := iotest.ErrReader(cause)
		if r := b.run(b.Context(), "", wasm.Guest{Module: b.module("unruly"), Stdin: stdin}); !errors.Is(r.err, cause) || r.ExitCode != report.ExitFailure {
			b.Errorf("%+v", r)
		}
	})
}

func TestInputThatComesLateGoesToTheNextGuest(t *testing.T) {
	inBothModes(t, func(b bench) {
		stdin, feed := io.Pipe()
		if r := b.run(b.Context(), "", wasm.Guest{Module: b.module("unruly"), Stdin: stdin, Timeout: 50 * time.Millisecond}); !errors.Is(r.err, wasm.ErrTimeout) {
			b.Errorf("%+v", r)
		}
		go func() { _, err := io.WriteString(feed, "late"); feed.CloseWithError(err) }()
		if r := b.run(b.Context(), "", wasm.Guest{Module: b.module("unruly"), Stdin: stdin}); r.stdout != "late" {
			b.Errorf("%+v", r)
		}
	})
}
