package warm

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/report"
)

// A Process is one that a client has started, and can find again by its ID in [Processes].
type Process struct {
	*launcher.Process
	ID string

	sandbox  *Sandbox
	terminal bool
	started  time.Time
	// memory is about what it holds once it has ended. The mutex of [Processes] guards it.
	memory int64
}

// ProcessInfo is what a client is told of a process. It holds no secret.
type ProcessInfo struct {
	ID         string    `json:"id"`
	Command    []string  `json:"command"`
	Pty        bool      `json:"pty"`
	Running    bool      `json:"running"`
	Started    time.Time `json:"started"`
	StdoutSize int64     `json:"stdout_size"`
	StderrSize int64     `json:"stderr_size"`
	// Report is nil while it runs. It is shared, and must not be changed.
	Report *report.Report `json:"report,omitempty"`
}

// Info describes the process as it is now.
func (p *Process) Info() ProcessInfo {
	info := ProcessInfo{ID: p.ID, Command: p.Command(), Pty: p.terminal, Running: p.Running(), Started: p.started.UTC()}
	if !info.Running {
		info.Report, _ = p.Wait() // the report holds the error
	}
	info.StdoutSize, info.StderrSize = p.Stdout().Size(), p.Stderr().Size()
	return info
}

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.Done():
		return false
	default:
		return true
	}
}

// Denial returns the report of a process that the policy kept from starting, and otherwise nil.
func (p *Process) Denial() *report.Report {
	if r := p.Info().Report; r != nil && r.Status == report.Denied {
		return r
	}
	return nil
}

// estimateMemory is for a process that has ended.
func (p *Process) estimateMemory() int64 {
	const handle, keptOfAStream = 16 << 10, 1 << 20
	info := p.Info()
	text, _ := json.Marshal(info) // it always encodes
	return handle + int64(len(text)) + min(info.StdoutSize, keptOfAStream) + min(info.StderrSize, keptOfAStream)
}

// Chunk is a piece of a process's output.
type Chunk struct {
	Data string `json:"data"`
	// Offset is where Data starts. It is more than was asked for if those bytes are no
	// longer kept. Next is the offset to ask for next.
	Offset int64 `json:"offset"`
	Next   int64 `json:"next"`
	// Ended is set if the process has ended, and nothing follows.
	Ended bool `json:"ended"`
}

// ReadBytes returns at most limit bytes of a log from offset on. If there are none yet, it
// waits for some until ctx ends, and then returns an empty chunk.
func ReadBytes(ctx context.Context, log *launcher.OutputLog, offset int64, limit int) (Chunk, error) {
	if size := log.Size(); offset < 0 || offset > size {
		return Chunk{}, Invalidf("the offset %d is not within the %d bytes of output", offset, size)
	}
	// The wait needs no buffer, so that idle readers hold none.
	if _, _, err := log.Read(ctx, nil, offset); err != nil && !errors.Is(err, io.EOF) {
		return Chunk{Offset: offset, Next: offset}, nil
	}
	data := make([]byte, min(int64(limit), log.Size()-offset))
	n, start, err := log.Read(ctx, data, offset)
	return Chunk{string(data[:n]), start, start + int64(n), errors.Is(err, io.EOF)}, nil
}

// ReadText is [ReadBytes] for a reader of UTF-8. It leaves a character whose end has not come
// for the next chunk. limit must be at least [utf8.UTFMax].
func ReadText(ctx context.Context, log *launcher.OutputLog, offset int64, limit int) (Chunk, error) {
	for {
		chunk, err := ReadBytes(ctx, log, offset, limit)
		if err != nil || chunk.Ended {
			return chunk, err
		}
		written := chunk.Next
		chunk.Data = chunk.Data[:WholeCharacters(chunk.Data)]
		chunk.Next = chunk.Offset + int64(len(chunk.Data))
		if chunk.Data != "" || ctx.Err() != nil {
			return chunk, nil //nolint:nilerr // the context only ends the wait
		}
		_, _, _ = log.Read(ctx, nil, written) // wait for the rest of the character
	}
}

// WholeCharacters returns the length of text without a character at its end that is incomplete.
func WholeCharacters(text string) int {
	end := len(text)
	for i := max(end-utf8.UTFMax+1, 0); i < end; i++ {
		if utf8.RuneStart(text[i]) && !utf8.FullRuneInString(text[i:]) {
			end = i
		}
	}
	return end
}

// ParseSignal reads a signal as kill takes it: "TERM", "SIGTERM", "term" or "15".
func ParseSignal(text string) (syscall.Signal, error) {
	const lastSignal = 64
	if number, err := strconv.Atoi(text); err == nil && number >= 1 && number <= lastSignal {
		return syscall.Signal(number), nil
	}
	if sig := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG")); sig != 0 {
		return sig, nil
	}
	return 0, Invalidf("%.40q is no signal: give a name such as TERM, or a number from 1 to %d", text, lastSignal)
}
