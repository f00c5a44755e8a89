package danger

import (
	"io"
	"path"
	"slices"
	"strings"
)

const shells = "sh bash dash zsh ksh mksh ash fish csh tcsh yash rbash posh"

// builtin follows the commands that change the shell itself.
func (s *scan) builtin(c *call) (out string, ok bool) {
	switch c.name {
	case "cd", "pushd", "popd":
		s.changeDir(c)
	case "eval":
		code := joined(c.args)
		if !s.flagForeign(code, true) && len(c.args) > 0 && c.args[0].subst && strings.Trim(code, setup) != "" && !assigns(code) {
			s.flag(finding{category: ArbitraryCodeExecution, why: "it evaluates another command's output"})
		}
		s.unsurePaths = s.unsurePaths || !known(code)
		return s.nested(func() string { return s.script(code) }), true
	case "source", ".":
		// Agents start each script with source and shopt. Watching corrects a wrong guess.
		s.unsureVars, s.unsureDirs = true, s.unsureDirs || !s.watched
		if len(c.args) > 0 {
			s.checkPath(c.args[0], false)
			s.runFile(c.args[0], c.args[1:], true)
		}
	case "trap":
		s.subshell(func() string { s.repeated = true; return s.script(c.operand(0)) })
	case "alias":
		for _, w := range c.operands {
			if name, value, ok := strings.Cut(w.text, "="); ok {
				set(&s.aliases, name, value)
			}
		}
	case "read", "mapfile", "readarray", "getopts", "unset", "let", "declare", "export", "typeset", "local":
		s.unsureVars = true
		for _, w := range c.operands {
			s.assign(w.text, word{text: unknownFrom(s.stdin)}, true)
		}
	case "set":
		if c.dashes >= 0 {
			s.params = append([]word{}, c.operands[c.dashes:]...)
		}
	case "shift":
		if len(s.params) > 0 {
			s.params = s.params[1:]
		}
	case "shopt":
		s.unsurePaths = s.unsurePaths || !s.watched || !c.has("-u")
	case "enable":
		s.unsurePaths = true
	default:
		return "", false
	}
	return "", true
}

// assigns reports whether code starts NAME=.
func assigns(code string) bool {
	name, _, ok := strings.Cut(code, "=")
	return ok && known(name) && !strings.ContainsAny(name, " ;\n")
}

func (s *scan) runShell(c *call) string {
	args := slices.Clone(c.args)
	for i, w := range args {
		if len(w.text) < 5 && strings.HasPrefix(w.text, "+") {
			args[i].text = "-" + w.text[1:]
		}
	}
	parseOnly := len(args) == 2 && c.args[0].text == "-n" && !strings.HasPrefix(args[1].text, "-")
	c.sort(args, "-o -O --rcfile --init-file", true)
	if c.operand(0) == "-" {
		c.operands = c.operands[1:]
	}
	switch {
	case parseOnly:
		return ""
	case c.has("-c --command") && len(c.operands) > 0:
		return s.childShell(c.operand(0), c.operands[1:])
	case len(c.operands) == 0 || c.has("-s"):
		code, outer := s.stdin, s.stdin
		if s.flagForeign(code, true) {
			return unknown
		}
		if code == unknown && s.lastRead.text != "" {
			s.runFile(s.lastRead, nil, true)
		}
		s.stdin = unknown
		defer func() { s.stdin = outer }()
		return s.childShell(code, append([]word{{text: self}}, c.operands...))
	}
	s.checkPath(c.operands[0], false)
	s.runFile(c.operands[0], c.operands[1:], true)
	return unknown
}

// childShell scans code in a new shell, whose args start with $0.
func (s *scan) childShell(code string, args []word) string {
	if code == unknown {
		return unknown
	}
	return s.subshell(func() string {
		s.shells++
		s.shell, s.conditional, s.params = s.shells, false, nil
		if len(args) > 0 {
			s.params = args[1:]
			s.assign("0", args[0], true)
			defer delete(s.vars, "0")
		}
		return s.script(code)
	})
}

// runFile scans a file that is run, byShell or by its #! line.
func (s *scan) runFile(file word, args []word, byShell bool) {
	if code := s.content(file.text); code != unknown {
		if !s.flagForeign(code, byShell) && (byShell || isShellScript(code)) {
			written, ok := s.files[path.Clean(file.text)]
			delete(s.files, path.Clean(file.text)) // it may run itself
			s.subshell(func() string { s.stdin = unknown; return s.childShell(code, append([]word{{text: self}}, args...)) })
			if ok {
				set(&s.files, path.Clean(file.text), written)
			}
		}
		if !strings.Contains(code, unknown) {
			return // else it may only have been added to
		}
	}
	const maxFiles = 16
	if !s.readFiles || s.remote || !known(file.text) {
		return
	}
	for _, name := range s.resolve(file.text) {
		if s.opened[name] || len(s.opened) >= maxFiles || !byShell && s.isSystem(name) {
			continue
		}
		set(&s.opened, name, true)
		if code := s.readScript(name, byShell); code != "" {
			s.scanFile(name, code)
		}
	}
}

func (s *scan) readScript(name string, byShell bool) string {
	f, err := s.view.Open(name)
	if err != nil {
		return "" // the command will meet the same error, and say so
	}
	defer func() { _ = f.Close() }()
	var code strings.Builder
	if _, err := io.CopyN(&code, f, 256); err == nil && (byShell || isShellScript(code.String())) {
		_, _ = io.CopyN(&code, f, MaxSize)
	}
	if !byShell && !isShellScript(code.String()) {
		return ""
	}
	return code.String()
}

func isShellScript(code string) bool {
	first, _, _ := strings.Cut(code, "\n")
	line, ok := strings.CutPrefix(first, "#!")
	if !ok {
		return !strings.Contains(first, "\x00") && !strings.HasPrefix(first, "\x7fELF")
	}
	return slices.ContainsFunc(strings.Fields(line), func(f string) bool { return listed(shells, baseName(f)) })
}

// scanFile gives a script file a scan of its own: a generated configure script
// can pass the limits, and must not use up those of the command.
func (s *scan) scanFile(name, code string) {
	inner := &scan{
		view: s.view, home: s.home, workdir: s.workdir, dirs: s.dirs, readFiles: true, opened: s.opened,
		budget: workBudget, context: context{stdin: unknown, target: name},
	}
	if len(code) > MaxSize {
		code = code[:strings.LastIndexByte(code[:MaxSize], '\n')+1]
		inner.flag(finding{category: TooComplex, why: "only the first 1 MiB was scanned"})
	}
	inner.script(code)
	for _, f := range inner.findings {
		if f.file == "" {
			f.file, f.contained = name, f.contained && inner.trusts(f)
		}
		s.findings = append(s.findings, f)
	}
}
