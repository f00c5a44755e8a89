package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/isolate/isolate/internal/message"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/report"
)

// say writes a message of our own to stderr.
func say(text string) {
	_, _ = os.Stderr.WriteString(strings.Join(message.Lines(text), "\n") + "\n") // there is nowhere else to say it
}

// sayOutcome tells the user what the report holds beyond the exit code.
func sayOutcome(r *report.Report) { sayOutcomeExcept(r, nil) }

// sayOutcomeExcept is sayOutcome without the violations that have been told already.
func sayOutcomeExcept(r *report.Report, told []report.Violation) {
	for _, v := range r.Violations {
		text := violationText(v)
		switch denied := strings.HasPrefix(text, "denied: "); {
		case slices.Contains(told, v) || record.Explained(v):
			continue
		case r.Status == report.Denied && !denied:
			text = "denied: " + text
		case v.Kind == report.KindDangerousCommand && !denied:
			continue // found in a script file, and only for the report
		}
		say(text)
	}
	if list := explainedList(r.Violations); list != "" {
		say(list)
	}
	if r.Error != "" {
		say(r.Error)
	}
	sayRemedies(r)
}

func violationText(v report.Violation) string {
	if v.Hint == "" {
		return report.Printable(v.Detail)
	}
	return report.Printable(v.Detail) + "\n" + report.Printable(v.Hint)
}

// printJSON prints a line of JSON that is safe on a terminal too. The encoder
// leaves DEL, the C1 controls and direction marks as they are.
func printJSON[T any](out io.Writer, value T) error {
	var data strings.Builder
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	var line strings.Builder
	for _, r := range strings.TrimSuffix(data.String(), "\n") {
		if unicode.IsGraphic(r) {
			line.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&line, `\u%04x`, unit)
		}
	}
	_, err := fmt.Fprintln(out, line.String())
	return err
}
