package explain

import (
	"bytes"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/launcher/internal/access"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// A program reads its environment without a system call. So a variable counts as missed
// only if the caller has it, the command lacks it, and the command's own text names it.

// These bound the search of a failed command's source files.
const maxSources, maxSourceSize = 200, 256 << 10

// sourceEndings are those of the files that are searched if the command read them.
var sourceEndings = [...]string{
	"akefile", ".mk", ".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php", ".go", ".rs", ".c", ".java", "/package.json",
}

// libraryFolders hold other people's code, which names many variables that it does without.
var libraryFolders = [...]string{"/node_modules/", "/site-packages/", "/vendor/"}

// sessionVariables are patterns for what describes the caller's shell or desktop, and would
// be wrong in the sandbox.
var sessionVariables = [...]string{"_", "OLDPWD", "SHLVL", "PS[0-9]", "HOSTNAME", "BASH*", "XDG_*", "DBUS_*", "SSH_*", "*_PROXY"}

// noteSource remembers a path that the command read or ran, if it is worth a search. The
// caller holds the mutex.
func (w *Watch) noteSource(op access.Op, path string) {
	if _, inWorkspace := w.explainer.view.Plan.Relative(path); !inWorkspace || w.ended || len(w.sources) == maxSources {
		return
	}
	isSource := op == access.Execute || slices.ContainsFunc(sourceEndings[:], func(ending string) bool { return strings.HasSuffix(path, ending) })
	isLibrary := slices.ContainsFunc(libraryFolders[:], func(folder string) bool { return strings.Contains(path, folder) })
	if isSource && !isLibrary && !slices.Contains(w.sources, path) {
		w.sources = append(w.sources, path)
	}
}

// droppedVariables searches the command's words, and if it failed, its source files too.
func (w *Watch) droppedVariables(failed bool) (findings []finding) {
	e := w.explainer
	e.mu.Lock()
	sources := slices.Clone(w.sources)
	e.mu.Unlock()
	if !failed {
		sources = nil
	}
	for i, where := range append([]string{"the command"}, sources...) {
		text := strings.Join(w.spec.Argv, " ")
		if i > 0 {
			text = e.readSource(where)
		}
		for _, name := range variablesIn(text, w.isDropped) {
			verdict := e.view.Plan.Policy.Check(policy.Capability{Kind: policy.EnvRead, Value: name})
			if verdict.Allowed || slices.ContainsFunc(findings, func(f finding) bool { return f.violation.Target == name }) {
				continue
			}
			findings = append(findings, finding{
				report.Violation{
					Kind: report.KindCapability, Category: record.ExplainedPrefix + "variable", Target: name,
					Detail: "read $" + name + ": " + where + " names it, and it is not passed to the sandbox", Hint: hint(verdict.Flag, ""),
				},
				audit.Denied{Path: name, Operation: "read", Level: policy.LevelNone.String(), Cause: "variable"},
			})
		}
	}
	return findings
}

func (w *Watch) isDropped(name string) bool {
	return w.explainer.view.Plan.Caller.Environ.Get(name) != "" && !site.Environ(w.spec.Env).Has(name) &&
		!slices.ContainsFunc(sessionVariables[:], func(pattern string) bool {
			matches, _ := filepath.Match(pattern, strings.ToUpper(name)) // the patterns are well-formed
			return matches
		})
}

// readSource returns the start of a text file as commands see it, or "".
func (e *Explainer) readSource(path string) string {
	f, err := e.view.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, maxSourceSize)) // a part is searched as well as the whole
	if bytes.IndexByte(text, 0) >= 0 {
		return ""
	}
	return string(text)
}

// variablesIn returns the wanted variables that text reads and does not set. It knows the
// ways of shells and make, and those that follow a word such as getenv or process.env.
func variablesIn(text string, wanted func(name string) bool) (names []string) {
	var assigned []string
	for start := 0; start < len(text); start++ {
		end := start
		for end < len(text) && isNameByte(text[end]) {
			end++
		}
		before, name, after := text[max(0, start-32):start], text[start:end], strings.TrimLeft(text[end:min(len(text), end+8)], " :+")
		switch start = end; {
		case name == "":
		case readsVariable(before):
			if !slices.Contains(names, name) && wanted(name) {
				names = append(names, name)
			}
		case strings.HasPrefix(after, "=") && !strings.HasPrefix(after, "==") && !slices.Contains(assigned, name) && wanted(name) && !readsOwnValue(name, text[end:]):
			assigned = append(assigned, name)
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(assigned, name) })
}

// readsOwnValue reports whether the rest of an assignment's line names the variable again,
// as in TOKEN = os.environ["TOKEN"].
func readsOwnValue(name, rest string) bool {
	line, _, _ := strings.Cut(rest[:min(len(rest), 256)], "\n")
	line, _, _ = strings.Cut(line, ";")
	return strings.Contains(line, name)
}

// readsVariable reports whether a name that follows the text before is that of a variable being read.
func readsVariable(before string) bool {
	if strings.HasSuffix(before, "$") || strings.HasSuffix(before, "${") || strings.HasSuffix(before, "$(") || strings.HasSuffix(before, "printenv ") {
		return true
	}
	word := strings.TrimRight(before, `.([{"'`)
	if word == before {
		return false
	}
	word = strings.TrimSuffix(strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(word), ".get"), ".fetch"), "::var")
	return strings.HasSuffix(word, "env") || strings.HasSuffix(word, "environ")
}

func isNameByte(c byte) bool {
	return c == '_' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}
