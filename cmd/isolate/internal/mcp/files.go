package mcp

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/capture"
	"github.com/isolate/isolate/report"
)

type readInput struct {
	Path      string `json:"path" jsonschema:"the file, absolute or relative to the working folder"`
	StartLine int    `json:"start_line,omitempty" jsonschema:"the first line to return, counting from 1"`
	EndLine   int    `json:"end_line,omitempty" jsonschema:"the last line to return; by default the file's last"`
}

func (s *session) readFile(_ context.Context, in readInput) (*sdk.CallToolResult, error) {
	first := max(in.StartLine, 1)
	if in.StartLine < 0 || in.EndLine != 0 && in.EndLine < first {
		return nil, warm.Invalid("lines count from 1, and end_line cannot come before start_line")
	}
	file, err := s.ReadFile(in.Path)
	if err != nil {
		return nil, err
	}
	if strings.ContainsRune(file.Content, 0) {
		return nil, warm.Invalidf("%s is not text: it has %d bytes, some of them NUL", file.Path, len(file.Content))
	}
	text, note, err := lineRange(file.Content, first, in.EndLine, s.Policy.Limits().Capture)
	if err != nil {
		return nil, err
	}
	var lossy string
	if !utf8.ValidString(text) {
		lossy = "[bytes that are not UTF-8 were replaced: writing this text back would change them]"
	}
	return textResult(warning(s.Flag(file.Path, text)), text, note, lossy), nil
}

// lineRange returns the lines from first to last (0 for the end) that fit in limit
// characters, and a note if that is not all of them.
func lineRange(content string, first, last, limit int) (text, note string, err error) {
	var kept strings.Builder
	number, room := 0, limit
	for line := range strings.Lines(content) {
		number++
		if number < first {
			continue
		}
		if last > 0 && number > last {
			break
		}
		if room -= utf8.RuneCountInString(line); room >= 0 {
			kept.WriteString(line)
			continue
		}
		if number > first {
			return kept.String(), fmt.Sprintf("[cut at %d characters: go on with start_line %d]", limit, number), nil
		}
		return shortened(line, limit), fmt.Sprintf("[line %d alone is over %d characters: go on with start_line %d]", number, limit, number+1), nil
	}
	if first > max(number, 1) {
		return "", "", warm.Invalidf("start_line is %d, and the file has %d lines", first, number)
	}
	return kept.String(), "", nil
}

// shortened keeps the head and the tail, as for a command's output.
func shortened(text string, limit int) string {
	buffer := capture.NewBuffer(limit)
	_, _ = buffer.Write([]byte(text)) // it never fails
	return buffer.String()
}

type writeInput struct {
	Path    string `json:"path" jsonschema:"the file, absolute or relative to the working folder"`
	Content string `json:"content" jsonschema:"the file's whole new text"`
}

func (s *session) writeFile(_ context.Context, in writeInput) (*sdk.CallToolResult, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.WouldLoseSecret(in.Path, in.Content) {
		return nil, warm.Invalidf("the file holds a secret, which you see as %s, and this would put that mark in its place: use edit_file", capture.Redacted)
	}
	changed, err := s.WriteFile(in.Path, []byte(in.Content))
	if err != nil {
		return nil, err
	}
	return changeResult(fmt.Sprintf("wrote %d bytes to %s", len(in.Content), report.Printable(changed.Path)), changed), nil
}

type editInput struct {
	Path       string `json:"path" jsonschema:"the file, absolute or relative to the working folder"`
	OldText    string `json:"old_text" jsonschema:"the exact text to replace, with enough around it to occur only once"`
	NewText    string `json:"new_text" jsonschema:"the text to put in its place"`
	ReplaceAll bool   `json:"replace_all,omitempty" jsonschema:"replace every occurrence"`
}

func (s *session) editFile(_ context.Context, in editInput) (*sdk.CallToolResult, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	changed, count, err := s.EditFile(in.Path, warm.Edit{Old: in.OldText, New: in.NewText, All: in.ReplaceAll})
	if err != nil {
		return nil, err
	}
	return changeResult(fmt.Sprintf("edited %s; replacements: %d", report.Printable(changed.Path), count), changed), nil
}

// changeResult says what was done, and then what the checks that follow a change have found.
func changeResult(done string, changed warm.Changed) *sdk.CallToolResult {
	lines := []string{done}
	for _, v := range changed.Violations {
		lines = append(lines, "note: "+report.Printable(v.Detail))
	}
	return textResult(lines...)
}

type listInput struct {
	Path string `json:"path,omitempty" jsonschema:"the folder; by default the working folder"`
}

func (s *session) listDir(_ context.Context, in listInput) (*sdk.CallToolResult, error) {
	listing, err := s.List(in.Path)
	if err != nil {
		return nil, err
	}
	lines := make([]string, len(listing.Entries))
	for i, entry := range listing.Entries {
		lines[i] = report.Printable(entry.Name)
		switch entry.Type {
		case "dir":
			lines[i] += "/"
		case "symlink":
			lines[i] += "@"
		case "file":
			lines[i] += fmt.Sprintf("\t%d", entry.Size)
		}
	}
	var note string
	if listing.Truncated {
		note = fmt.Sprintf("[the folder has more than these %d entries]", warm.MaxEntries)
	}
	text := shortened(strings.Join(lines, "\n"), s.Policy.Limits().Capture)
	return textResult(warning(listing.Violations), cmp.Or(text, "[the folder is empty]"), note), nil
}
