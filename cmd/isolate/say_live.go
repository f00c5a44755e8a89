package main

import (
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/message"
	"github.com/isolate/isolate/report"
)

// liveDenials tells the user of denials while the command runs. The zero value is ready.
type liveDenials struct {
	mu   sync.Mutex
	told []report.Violation
	// written is closed once all in told have been written. It is nil while there are none.
	written chan struct{}
}

// tell does not wait for stderr, whose reader must not be able to hold up the sandbox.
func (d *liveDenials) tell(v report.Violation) {
	d.mu.Lock()
	defer d.mu.Unlock()
	earlier, written := d.written, make(chan struct{})
	d.told, d.written = append(d.told, v), written
	go func() {
		defer close(written)
		if earlier != nil {
			<-earlier
		}
		sayDuringRun(violationText(v))
	}()
}

// finish waits for the writing, and returns what was told.
func (d *liveDenials) finish() []report.Violation {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.written != nil {
		<-d.written
	}
	return d.told
}

// sayDuringRun is say for a time when the terminal may be raw, and when a closed stderr must
// not end this process, as it would through package os.
func sayDuringRun(text string) {
	newline := "\n"
	if mode, err := unix.IoctlGetTermios(unix.Stderr, unix.TCGETS); err == nil && mode.Oflag&unix.OPOST == 0 {
		newline = "\r\n"
	}
	_, _ = unix.Write(unix.Stderr, []byte(strings.Join(message.Lines(text), newline)+newline)) // the report has it too
}
