package launcher_test

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/report"
)

func TestAFailingStdinEndsTheCommandWithItsError(t *testing.T) {
	for _, cause := range []error{errors.New("made-up failure"), io.ErrUnexpectedEOF} {
		stdin := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(cause))
		out, err := launcher.Capture(t.Context(), nil, launcher.Command{Script: "cat; echo complete", Stdin: stdin}, launcher.WithDir(t.TempDir()))
		if !errors.Is(err, cause) || out.Status != report.Error || out.ExitCode != report.ExitFailure || strings.Contains(out.Stdout, "complete") {
			t.Errorf("%v: got %v, %q and %+v", cause, err, out.Stdout, out.Report)
		}
	}
}

// failsAfter fails once the command has written to it.
type failsAfter chan struct{}

func (f failsAfter) Write(p []byte) (int, error) { close(f); return len(p), nil }
func (f failsAfter) Read([]byte) (int, error)    { <-f; return 0, io.ErrUnexpectedEOF }

func TestWritesFromAFailingStdinAreNotMerged(t *testing.T) {
	s, stream := start(t, "sandbox.writes", "apply"), make(failsAfter)
	if _, err := s.Run(t.Context(), launcher.Command{Script: "exec 3>upload; echo opened; cat >&3", Stdin: stream, Stdout: stream}); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatal(err)
	}
	err := s.Close()
	if merged, _ := os.ReadDir(s.Root()); err != nil || len(merged) > 0 || !s.Summary().Unmerged {
		t.Errorf("got %v and %+v, and the workspace has %v", err, s.Summary(), merged)
	}
}

func TestCommandsThatShareAReaderLoseNothing(t *testing.T) {
	s := start(t)
	rest := strings.Repeat("0123456789", 30_000) // more than a pipe holds
	text := "first\nsecond\n" + rest
	piped := func() *io.PipeReader {
		r, w := io.Pipe()
		go func() { _, err := io.WriteString(w, text); w.CloseWithError(err) }()
		return r
	}
	for name, stdin := range map[string]io.Reader{
		"seeker": strings.NewReader(text), "buffer": bytes.NewBufferString(text), "buffered": bufio.NewReader(piped()),
		"pipe": piped(), "wrapped": io.NopCloser(piped()), "joined": io.MultiReader(strings.NewReader(text)),
	} {
		var got string
		for _, script := range []string{"read line; echo $line", "true", "read line; echo $line", "cat"} {
			out, _ := run(t, s, launcher.Command{Script: script, Stdin: stdin})
			got += out
		}
		if got != text {
			t.Errorf("%s: got %d of %d bytes, which start %.20q", name, len(got), len(text), got)
		}
	}
}

func TestInputThatComesLateGoesToTheNextCommand(t *testing.T) {
	r, w := io.Pipe()
	// The first command also writes to its own input, which must reach nobody.
	run(t, start(t), launcher.Command{Script: "echo forged >/dev/stdin", Stdin: r})
	go func() { _, err := io.WriteString(w, "late"); w.CloseWithError(err) }()
	if out, _ := run(t, start(t), launcher.Command{Script: "cat", Stdin: r}); out != "late" {
		t.Errorf("got %q", out)
	}
}

func TestALongScriptRunsAndIsScanned(t *testing.T) {
	s := start(t)
	long := strings.Repeat("é", 100_000)
	for name, c := range map[string]launcher.Command{
		"script": {Script: "x='" + long + "'\nread in; echo $# $in; printf %s \"$x\"; exit 7"},
		"sh":     {Args: []string{"sh", "-c", "x='" + long + "'\nread in; echo $# $in; printf %s \"$x\"; exit 7"}},
		"python": {Args: []string{"python3", "-c", "import sys\nx='" + long + "'\nprint(len(sys.argv)-1, input()); print(x, end=''); sys.exit(7)"}},
	} {
		c.Stdin = strings.NewReader("input\n")
		if out, r := run(t, s, c); out != "0 input\n"+long || r.ExitCode != 7 {
			t.Errorf("%s: got %d bytes, %.100q, with exit code %d: %s", name, len(out), out, r.ExitCode, r.Error)
		}
	}
	_, r := run(t, s, launcher.Command{Script: "# " + long + "\nrm -rf made-up-folder"})
	if r.Status != report.Denied || r.Violations[0].Category != "filesystem_deletion" {
		t.Errorf("the end of a long script was not judged: %s, %+v", r.Status, r.Violations)
	}
}
