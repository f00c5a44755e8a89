package judge

import (
	"strings"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/message"
	"github.com/isolate/isolate/launcher/internal/execgate"
	"github.com/isolate/isolate/launcher/internal/intercept"
	"github.com/isolate/isolate/report"
)

// scanExec returns the scanner's reasons to refuse an execve by a descendant of c.
func (j *Judge) scanExec(c Command, call *intercept.Call, exec execgate.Exec) []report.Violation {
	found := j.scanner(c, exec.Argv).Exec(exec.File, exec.Argv, exec.Dir).Blocking
	if len(found) > 0 && danger.IsStepOf(execgate.Caller(call), exec.Argv) {
		return nil
	}
	return found
}

// refusalText returns what a process is told of its refused execve. The reader may be a model
// that sees nothing else of isolate.
func (j *Judge) refusalText(found []report.Violation) string {
	const most = 3
	var lines []string
	for _, v := range found[:min(len(found), most)] {
		v = j.recorder.Secrets.MaskViolation(v)
		text := "the sandbox refused to run: " + report.Printable(v.Target) + "\n" + report.Printable(v.Detail)
		if v.Hint != "" {
			text += "\n" + report.Printable(v.Hint)
		}
		lines = append(lines, message.Lines(text)...)
	}
	return strings.Join(lines, "\n") + "\n"
}
