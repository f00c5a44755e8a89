package github

import (
	"bytes"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/isolate/isolate/internal/message"
	"github.com/isolate/isolate/report"
)

// harmless are the workflow commands that change nothing but the job's log.
var harmless = [...]string{"debug", "notice", "warning", "error", "group", "endgroup", "add-mask"}

// reported are the others that the runner knows. Unknown ones are made inert too,
// but are more likely to be text such as ::std::vector.
var reported = [...]struct{ name, hint string }{
	{"set-env", "write to $GITHUB_ENV instead"},
	{"add-path", "write to $GITHUB_PATH instead"},
	{"set-output", "write to $GITHUB_OUTPUT instead"},
	{"save-state", ""}, {"stop-commands", ""}, {"add-matcher", ""}, {"remove-matcher", ""}, {"echo", ""},
}

// maxLine bounds what is held back while a line's end is awaited.
const maxLine = 1 << 20

// log is the way to the runner's stdout and stderr. It writes whole lines, one
// stream at a time, so that two halves never join into a command.
type log struct {
	stdout, stderr *stream

	mu      sync.Mutex
	defused [len(reported)]bool
}

// stream filters one of the step's outputs.
type stream struct {
	*log
	to      io.Writer
	pending []byte
	began   bool
}

func newLog(stdout, stderr *os.File) *log {
	l := new(log)
	l.stdout, l.stderr = &stream{log: l, to: stdout}, &stream{log: l, to: stderr}
	out, _ := stdout.Stat()
	if err, _ := stderr.Stat(); os.SameFile(out, err) {
		l.stderr = l.stdout // one pipe keeps the two in order
	}
	return l
}

func (s *stream) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var out []byte
	for rest := data; len(rest) > 0; {
		// The runner ends a line at CR as well as at LF.
		part := rest[:min(len(rest), maxLine-len(s.pending))]
		end := bytes.IndexAny(part, "\r\n")
		if end >= 0 {
			part = part[:end+1]
		}
		s.pending, rest = append(s.pending, part...), rest[len(part):]
		if end >= 0 {
			out = s.release(out)
		} else if len(s.pending) == maxLine {
			out = append(s.release(out), '\n')
		}
	}
	if len(out) == 0 {
		return len(data), nil
	}
	_, err := s.to.Write(out)
	return len(data), err
}

// release appends the pending line to out, made inert.
func (s *stream) release(out []byte) []byte {
	// A byte order mark would have the runner read the rest as UTF-16 or UTF-32.
	if !s.began && slices.Contains([]byte{0, 0xfe, 0xff}, s.pending[0]) {
		out = append(out, ' ')
	}
	out = append(out, s.defuse(string(s.pending))...)
	s.pending, s.began = s.pending[:0], true
	return out
}

// defuse puts a space into the marker of each command in a line that is not
// harmless. "::NAME::" counts after blanks, and "##[NAME]" anywhere.
func (l *log) defuse(line string) string {
	text := strings.TrimLeftFunc(line, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) })
	if rest, ok := strings.CutPrefix(text, "::"); ok && !l.allows(rest, "::") {
		line = line[:len(line)-len(text)] + ": :" + rest
	}
	if !strings.Contains(line, "##[") {
		return line
	}
	var out strings.Builder
	for closed := strings.LastIndexByte(line, ']'); ; {
		before, rest, found := strings.Cut(line, "##[")
		out.WriteString(before)
		if !found {
			return out.String()
		}
		// No name is long, so a line full of markers takes no quadratic time.
		if closed -= len(line) - len(rest); closed < 0 || l.allows(rest[:min(len(rest), 32)]+"]", "]") {
			out.WriteString("##[")
		} else {
			out.WriteString("## [")
		}
		line = rest
	}
}

// allows judges what follows a marker, and notes a known command that it refuses.
func (l *log) allows(rest, end string) bool {
	head, _, closed := strings.Cut(rest, end)
	name, _, _ := strings.Cut(head, " ")
	if slices.Contains(harmless[:], name) {
		return true
	}
	// The runner looks for the closing "::" by the rules of a language, which may skip a
	// character of no width between the two. So a known name counts without it.
	word := name[:len(name)-len(strings.TrimLeftFunc(name, func(r rune) bool { return r == '-' || unicode.IsLetter(r) && r < unicode.MaxASCII }))]
	for i, command := range reported {
		if strings.EqualFold(command.name, word) {
			l.defused[i] = true
			return false
		}
	}
	return !closed
}

// finish ends each stream's last line, and returns what was made inert.
func (l *log) finish() (found []report.Violation) {
	for _, s := range [...]*stream{l.stdout, l.stderr} {
		if len(s.pending) > 0 {
			_, _ = s.Write([]byte{'\n'}) // with the log gone, there is nobody to tell
		}
	}
	for i, command := range reported {
		if l.defused[i] {
			found = append(found, report.Violation{
				Kind: report.KindCapability, Category: heldCommand, Target: command.name,
				Detail: "the workflow command " + command.name + " was made inert", Hint: command.hint,
			})
		}
	}
	return found
}

// say writes a message of ours, which may hold names that the step chose.
func (l *log) say(text string) {
	for _, line := range message.Lines(text) {
		l.print(l.stderr, line)
	}
}

// print writes a line past whatever the step has left unfinished.
func (l *log) print(s *stream, line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = io.WriteString(s.to, l.defuse(line)+"\n") // with the log gone, there is nobody to tell
}
