package judge

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/launcher/internal/asking"
	"github.com/isolate/isolate/launcher/internal/execgate"
	"github.com/isolate/isolate/launcher/internal/intercept"
)

// AskWith lets what the scanner blocks be asked for through commands, which may be nil.
// It must come before the first command.
func (j *Judge) AskWith(commands *asking.Commands) { j.commands = commands }

// Askable returns the shell text of a command that is about to start, if the scanner blocks
// it and an answer could change that. Otherwise it returns "".
func (j *Judge) Askable(c Command) string {
	if j.commands == nil || c.Source != "" {
		return ""
	}
	text := cmp.Or(c.Script, danger.ShellText(c.Args))
	if !j.wouldHelp(c, text, append([]string{c.Script}, c.Args...), j.Scan) {
		return ""
	}
	return text
}

// wouldHelp reports whether scan blocks c, whose words are given, and would not with text allowed.
func (j *Judge) wouldHelp(c Command, text string, words []string, scan func(Command) danger.Result) bool {
	// What holds a secret cannot be shown.
	if len(scan(c).Blocking) == 0 || j.scanner(c, words).Redacted != "" || !j.commands.MayAsk(text) {
		return false
	}
	c.Allow = append(slices.Clip(c.Allow), text)
	return len(scan(c).Blocking) == 0
}

// askingHandler holds up a blocked execve until there is an answer. The handler after it
// reads the arguments anew, so a yes does nothing for others that were put in their place.
func (j *Judge) askingHandler(c Command) intercept.Handler {
	return execgate.ExecHandler(func(call *intercept.Call, exec execgate.Exec) intercept.Answer {
		// The question shows the arguments, so they must name the program.
		if len(exec.Argv) == 0 || filepath.Base(exec.File) != filepath.Base(exec.Argv[0]) {
			return intercept.Pass
		}
		text := danger.ShellText(exec.Argv)
		scan := func(c Command) danger.Result { return j.scanner(c, exec.Argv).Exec(exec.File, exec.Argv, exec.Dir) }
		if !j.wouldHelp(c, text, exec.Argv, scan) {
			return intercept.Pass
		}
		return j.commands.Hold(call, text)
	})
}
