package github

import (
	"fmt"
	"slices"
	"strings"

	"github.com/isolate/isolate/report"
)

const (
	maxSummary = 1 << 20 // the runner drops a larger one whole
	maxShown   = 50      // annotations, and rows of the table
	maxExcerpt = 500     // characters
)

// The categories of what was kept from the runner, which never fails a step.
const (
	heldEnv     = "github_env"
	heldPath    = "github_path"
	heldCommand = "workflow_command"
)

// annotate prints the violations and the error of r as annotations.
func (l *log) annotate(r *report.Report) {
	for _, v := range r.Violations[:min(len(r.Violations), maxShown)] {
		level := "warning"
		if r.ExitCode != 0 && !slices.Contains([]string{heldEnv, heldPath, heldCommand}, v.Category) {
			level = "error"
		}
		l.print(l.stdout, annotation(level, "isolate: "+kindOf(v), excerpt(v.Detail), excerpt(v.Hint)))
	}
	if more := len(r.Violations) - maxShown; more > 0 {
		l.print(l.stdout, annotation("warning", "isolate", fmt.Sprint(more, " more violations are not shown")))
	}
	if r.Error != "" {
		l.print(l.stdout, annotation("error", "isolate", strings.Split(r.Error, "\n")...))
	}
}

func annotation(level, title string, lines ...string) string {
	var escaped []string
	for _, line := range lines {
		if line != "" {
			escaped = append(escaped, strings.ReplaceAll(report.Printable(line), "%", "%25"))
		}
	}
	title = strings.NewReplacer("%", "%25", ":", "%3A", ",", "%2C").Replace(report.Printable(title))
	return "::" + level + " title=" + title + "::" + strings.Join(escaped, "%0A")
}

func kindOf(v report.Violation) string {
	if v.Category == "" {
		return string(v.Kind)
	}
	return string(v.Kind) + " (" + v.Category + ")"
}

func excerpt(text string) string {
	if runes := []rune(text); len(runes) > maxExcerpt {
		return string(runes[:maxExcerpt]) + "…"
	}
	return text
}

func summaryTable(violations []report.Violation) string {
	if len(violations) == 0 {
		return ""
	}
	var out strings.Builder
	out.WriteString("### isolate: violations\n\n| Kind | Target | Detail | Hint |\n|---|---|---|---|\n")
	for _, v := range violations[:min(len(violations), maxShown)] {
		fmt.Fprintf(&out, "| %s | %s | %s | %s |\n", cell(kindOf(v)), cell(v.Target), cell(v.Detail), cell(v.Hint))
	}
	if more := len(violations) - maxShown; more > 0 {
		fmt.Fprintf(&out, "\n%d more are not shown.\n", more)
	}
	return out.String() + "\n"
}

// cell returns text as a code span, in which Markdown makes no link, image, mention
// or HTML. Unlike escapes, that leaves a secret in a form that the runner masks.
func cell(text string) string {
	if text == "" {
		return ""
	}
	// Parsers differ on a backslash before a bar, so the bar is spelt out.
	text = strings.ReplaceAll(report.Printable(excerpt(text)), "|", `\x7c`)
	return "`" + strings.ReplaceAll(text, "`", `\x60`) + "`"
}
