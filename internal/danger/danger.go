// Package danger finds destructive commands before they run.
//
// Fill in a [Scanner], and call [Scanner.Script] for shell text, [Scanner.Argv]
// for a command that no shell reads, or [Scanner.Exec] for one execve. Refuse
// the command if the [Result] has anything in Blocking.
//
// It stops mistakes. A program that means harm can hide it from any scanner,
// and the mounts are the boundary.
package danger

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/isolate/isolate/report"
)

// Mode says how strict the scanner is. Any other value counts as [Manual].
type Mode string

// The modes.
const (
	Off    Mode = "off"    // refuse sudo alone
	Manual Mode = "manual" // refuse every match
	Smart  Mode = "smart"  // also let through what can do no lasting harm
)

// The categories of dangerous command.
const (
	FilesystemDeletion     = "filesystem_deletion"
	PrivilegeEscalation    = "privilege_escalation"
	DiskOperations         = "disk_operations"
	SQLDrop                = "sql_drop"
	SystemFileOverwrite    = "system_file_overwrite"
	ServiceManagement      = "service_management"
	ProcessKill            = "process_kill"
	ForkBomb               = "fork_bomb"
	ArbitraryCodeExecution = "arbitrary_code_execution"
	DestructiveFind        = "destructive_find"
	DestructiveGit         = "destructive_git"
)

// TooComplex is the category of a command beyond the scanner's limits. Nothing
// allows it, since it could hide sudo.
const TooComplex = "too_complex"

// The limits on a command.
const (
	MaxSize  = 1 << 20 // bytes
	MaxDepth = 100     // levels of nesting
)

// View is what the scanner knows of the sandbox. Paths are absolute, clean and
// as the command sees them. Only Workdir and Home are called for every command.
type View interface {
	// Workdir is the folder in which the command starts, and Home its $HOME.
	Workdir() string
	Home() string
	// Visible reports whether path is in a mount, in a private folder such as
	// /tmp, /dev or /proc, or a folder on the way to one. It is false for the
	// made-up /etc/passwd, and for what a new throw-away home does not hold.
	// Decide by the policy alone, never by looking at the host's files.
	Visible(path string) bool
	// Disposable reports whether path and all beneath it are temporary, or
	// git-ignored and untracked. Follow symlinks, the last one too. A path
	// that does not exist is judged as a folder. In doubt, say no.
	Disposable(path string) bool
	// List returns the names in a folder, to expand a glob for [Smart].
	List(dir string) ([]string, error)
	// Open opens a script. It must fail for what is not a regular file, and
	// for what the command could not read: pieces of it go into the report.
	Open(path string) (io.ReadCloser, error)
}

// Scanner holds the settings. It keeps no state, and is safe for concurrent
// use if its View is.
type Scanner struct {
	Mode Mode
	// AllowCommands are whole commands, each permitted exactly as written.
	AllowCommands   []string
	AllowCategories []string
	// View may be nil. Then no path is outside or disposable, and no script
	// file is read.
	View View
	// AnyPath lets a command name paths that are outside the sandbox.
	AnyPath bool
	// HintCategory has hints name the category instead of repeating the command.
	HintCategory bool
	// Redacted is set for a command that holds a secret. It stands in for each dangerous
	// part of the command, and hints name the category.
	Redacted string
}

// Result is the verdict on one command.
type Result struct {
	// Blocking are the reasons to refuse it, with exit code 126.
	Blocking []report.Violation
	// Reported go to the report and the log, and do not stop it.
	Reported []report.Violation
	// Hints are shown only if it fails: paths outside the sandbox in [Smart].
	Hints []report.Violation
}

// Script judges text that a shell will run.
func (sc Scanner) Script(text string) Result {
	s := sc.begin("")
	s.target = text
	if len(text) > MaxSize {
		s.giveUp(tooLarge)
	} else {
		s.script(text)
	}
	return sc.judge(s, text, sc.allowsScript(text))
}

// Argv judges a command that is started through no shell.
func (sc Scanner) Argv(argv []string) Result {
	s := sc.begin("")
	text := s.argv("", argv)
	return sc.judge(s, text, len(s.findings) > 0 && sc.allowsArgv(argv, false))
}

// Exec judges an execve of file, made in the folder dir ("" if unknown). It
// makes no path check. Each command within an allowed script is allowed here,
// or --watch-exec would take back what --allow-command gave. The caller must judge
// every later execve too: [Smart] leaves to those what a script does not make clear.
func (sc Scanner) Exec(file string, argv []string, dir string) Result {
	if !strings.HasPrefix(dir, "/") {
		dir = unknown
	}
	if len(argv) == 0 {
		argv = []string{file}
	}
	s := sc.begin(dir)
	s.checkPaths, s.watched = false, true
	text := s.argv(file, argv)
	return sc.judge(s, text, len(s.findings) > 0 && sc.allowsArgv(argv, true))
}

func (sc Scanner) begin(dir string) *scan {
	s := &scan{view: sc.View, budget: workBudget, home: "/home/" + unknown}
	s.readFiles, s.stdin = sc.View != nil && sc.Mode != Off, unknown
	s.checkPaths = s.readFiles && !sc.AnyPath
	if sc.View != nil {
		s.home, s.workdir = sc.View.Home(), sc.View.Workdir()
	}
	if dir == "" {
		dir = s.workdir
	}
	if strings.HasPrefix(dir, "/") {
		s.dirs = []string{dir}
	}
	return s
}

// argv scans a command, and returns it as shell text.
func (s *scan) argv(file string, argv []string) string {
	size := 0
	words := make([]word, len(argv))
	for i, arg := range argv {
		words[i].text = arg
		size += len(arg)
	}
	// Long argument lists are ordinary, and a script among them has its own limit.
	s.budget += 8 * (size + stepCost*len(argv))
	s.target = ShellText(argv)
	if len(argv) == 0 {
		return ""
	}
	s.run(words)
	// The caller chooses argv[0], and a multi-call program goes by it: try both.
	if file != "" && baseName(file) != baseName(argv[0]) {
		s.run(append([]word{{text: file}}, words[1:]...))
	}
	return s.target
}

func (sc Scanner) allowsScript(text string) bool {
	return slices.ContainsFunc(sc.AllowCommands, func(allowed string) bool {
		return strings.Trim(allowed, " \t\n") == strings.Trim(text, " \t\n")
	})
}

func (sc Scanner) allowsArgv(argv []string, within bool) bool {
	if len(argv) == 3 && argv[1] == "-c" && listed(shells, baseName(argv[0])) && sc.allowsScript(argv[2]) {
		return true
	}
	return slices.ContainsFunc(sc.AllowCommands, func(allowed string) bool {
		if !within {
			return slices.Equal(literalCommand(allowed), argv)
		}
		found := false
		s := Scanner{Mode: Off, View: sc.View}.begin("")
		s.observe = func(words []word) {
			found = found || baseName(words[0].text) == baseName(argv[0]) && slices.Equal(texts(words[1:]), argv[1:])
		}
		s.script(allowed)
		return found
	})
}

const (
	maxViolations = 20 // of each sort, in one Result
	sudoAdvice    = "do without sudo: nothing in the sandbox can gain privilege. Install into the workspace or $HOME " +
		"(a virtualenv, npm without -g, --prefix), or install on the host first"
)

func (sc Scanner) judge(s *scan, text string, allowed bool) Result {
	var r Result
	var paths []finding
	for _, f := range s.findings {
		v := report.Violation{Kind: report.KindDangerousCommand, Category: f.category, Target: cmp.Or(sc.Redacted, excerpt(f.target)), Detail: f.why}
		switch {
		case f.category == TooComplex:
			v.Hint = "split it up, or put it in a script file"
		case f.sudo:
			v.Hint = sudoAdvice
		case sc.Mode == Off, allowed, slices.Contains(sc.AllowCategories, f.category), s.watched && f.inScript && sc.allowsWithinScript(f):
			continue
		case f.category == "":
			paths = append(paths, f)
			continue
		case sc.Mode == Smart && s.harmless(f):
			continue
		case f.file == "" || f.grave:
			v.Hint = sc.hint(s, f, text)
		}
		v.Detail = f.category + ": " + v.Detail
		if f.file != "" {
			v.Detail += ", in the script " + f.file
		}
		if f.file == "" || f.grave {
			r.Blocking = add(r.Blocking, v)
		} else if !slices.ContainsFunc(r.Reported, func(o report.Violation) bool { return o.Detail == v.Detail }) {
			v.Hint = ""
			r.Reported = add(r.Reported, v)
		}
	}
	if len(r.Blocking) > 0 {
		return r // advice to mount what a dangerous command aims at would be bad advice
	}
	for _, f := range paths {
		v := report.Violation{
			Kind: report.KindPath, Target: excerpt(f.target),
			Detail: fmt.Sprintf("%s is outside the sandbox", excerpt(f.target)), Hint: "allow it with: " + f.why,
		}
		if sc.Mode == Smart {
			r.Hints = add(r.Hints, v)
		} else {
			r.Blocking = add(r.Blocking, v)
		}
	}
	return r
}

// add keeps the list short without letting one category crowd out another.
func add(list []report.Violation, v report.Violation) []report.Violation {
	if slices.Contains(list, v) ||
		len(list) >= maxViolations && slices.ContainsFunc(list, func(o report.Violation) bool { return o.Detail == v.Detail || v.Category == "" }) {
		return list
	}
	return append(list, v)
}
