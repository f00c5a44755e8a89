package main

import (
	"os"
	"strings"

	"github.com/isolate/isolate/report"
)

// say writes a message of our own to stderr. Every line after the first is
// indented, so that no text from a command can pass for the start of a message.
func say(text string) {
	var out strings.Builder
	prefix := "isolate: "
	for line := range strings.SplitSeq(strings.TrimRight(text, "\n"), "\n") {
		out.WriteString(prefix + report.Printable(strings.TrimPrefix(strings.ReplaceAll(line, "\t", "  "), "  ")) + "\n")
		prefix = "  "
	}
	_, _ = os.Stderr.WriteString(out.String()) // there is nowhere else to say it
}

// sayOutcome tells the user what the report holds beyond the exit code.
func sayOutcome(r *report.Report) {
	for _, v := range r.Violations {
		text := report.Printable(v.Detail)
		switch denied := strings.HasPrefix(text, "denied: "); {
		case r.Status == report.Denied && !denied:
			text = "denied: " + text
		case v.Kind == report.KindDangerousCommand && !denied:
			continue // found in a script file, and only for the report
		}
		if v.Hint != "" {
			text += "\n" + report.Printable(v.Hint)
		}
		say(text)
	}
	if r.Error != "" {
		say(r.Error)
	}
	sayRemedies(r)
}
