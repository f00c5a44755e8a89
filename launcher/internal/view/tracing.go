package view

import (
	"slices"
	"strings"

	"github.com/isolate/isolate/launcher/internal/signs"
	"github.com/isolate/isolate/report"
)

// tracers are programs that cannot work without ptrace or its kin.
var tracers = [...]string{"gdb", "gdbserver", "rust-gdb", "lldb", "rust-lldb", "strace", "ltrace", "dlv", "py-spy"}

// leakLibraries check for leaks when a program exits, and stop its threads with ptrace to do so.
var leakLibraries = [...]string{"libasan.so", "liblsan.so"}

// tracingHints explain a failure of a command that shows a sign of needing ptrace, which
// the default seccomp profile refuses. Only --explain sees the call itself.
func (v View) tracingHints(argv []string, script string) []report.Violation {
	// The Landlock back end has no debug profile.
	if v.Plan.Policy.Sandbox().Seccomp != "default" || v.Plan.WithoutMounts {
		return nil
	}
	text := strings.Join(argv, " ") + " " + script
	if !signs.HasWord(text, tracers[:]) && !buildsWithLeakCheck(text) && !signs.InFiles(v.Plan, v.Dir, argv, hasLeakCheck) {
		return nil
	}
	return []report.Violation{{
		Kind: report.KindCapability, Category: "tracing", Target: "ptrace",
		Detail: "if the command ran a debugger or a sanitizer's check for leaks, that failed: the seccomp profile default refuses ptrace",
		Hint:   "allow it with: --seccomp debug",
	}}
}

// hasLeakCheck reports whether a file is a program that checks for leaks, or builds one.
func hasLeakCheck(start string) bool {
	if !signs.IsProgram(start) {
		return buildsWithLeakCheck(start)
	}
	return slices.ContainsFunc(leakLibraries[:], func(name string) bool { return strings.Contains(start, name) })
}

// buildsWithLeakCheck reports whether text has a compiler flag such as -fsanitize=undefined,address.
func buildsWithLeakCheck(text string) bool {
	return slices.ContainsFunc(strings.Split(text, "-fsanitize=")[1:], func(rest string) bool {
		list, _, _ := strings.Cut(rest, " ")
		return signs.HasWord(list, []string{"address", "leak"})
	})
}
