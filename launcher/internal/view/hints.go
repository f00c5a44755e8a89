package view

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/report"
)

// FailureHints returns what a command that has failed may have missed: the masked paths and
// those beside the workspace that it names, and the rest of its program's installation. script
// is the text that it gave to a shell, if any. The paths of the known hints are left out.
func (v View) FailureHints(argv []string, script string, known []report.Violation) (hints []report.Violation) {
	if v.Plan.Policy.Sandbox().Explain {
		return nil // what was really denied is known
	}
	name := argv[0]
	if script != "" {
		name = firstProgram(script)
	}
	if prefix := v.partlyShown(name); prefix != "" {
		hints = append(hints, report.Violation{
			Kind: report.KindPath, Target: prefix, Detail: "the sandbox has " + name + ", but not the rest of " + prefix,
			Hint: "if it needs that, show it with: --ro " + danger.Quote(prefix),
		})
	}
	if v.needsNamespaces(name, argv) {
		hints = append(hints, report.Violation{
			Kind: report.KindCapability, Target: name, Detail: name + " makes a sandbox of its own, which the default seccomp profile forbids",
			Hint: "give it --no-sandbox, or allow that with: --seccomp nested",
		})
	}
	hints = append(hints, v.tracingHints(argv, script)...)
	hints = append(hints, v.remoteHints(argv)...)
	hints = append(hints, v.sharedFolderHints(argv)...)
	for _, path := range v.NamedBeside(argv) {
		if v.Has(path) || slices.ContainsFunc(known, func(old report.Violation) bool { return old.Target == path }) {
			continue
		}
		hints = append(hints, report.Violation{
			Kind: report.KindPath, Target: path, Detail: path + " is outside the sandbox",
			Hint: "to read it, add: --ro " + danger.Quote(path) + "; to write there: --rw " + danger.Quote(v.FolderToGrant(path)),
		})
	}
	return append(hints, v.maskHints(argv, script)...)
}

// browsers do not start unless they can make namespaces, or are told to do without.
var browsers = [...]string{"chromium", "chromium-browser", "chrome", "google-chrome", "google-chrome-stable"}

// needsNamespaces is false for root, for whom the browsers refuse that on the host too.
func (v View) needsNamespaces(name string, argv []string) bool {
	return slices.Contains(browsers[:], filepath.Base(name)) && v.Plan.Policy.Sandbox().Seccomp == "default" && v.Plan.Caller.UID != 0 &&
		!slices.Contains(strings.Fields(strings.Join(argv, " ")), "--no-sandbox")
}
