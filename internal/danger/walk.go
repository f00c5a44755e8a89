package danger

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

func (s *scan) stmts(list []*syntax.Stmt) string {
	if len(list) == 1 {
		return s.stmt(list[0])
	}
	var out strings.Builder
	for _, stmt := range list {
		out.WriteString(s.stmt(stmt))
	}
	return out.String()
}

// text returns a node's source.
func (s *scan) text(node syntax.Node) string {
	end := min(int(node.End().Offset()), len(s.source))
	return s.source[min(int(node.Pos().Offset()), end):end]
}

func (s *scan) stmt(stmt *syntax.Stmt) string {
	if stmt == nil || !s.spend(stepCost) {
		return ""
	}
	saved, dirs := s.context, s.dirs
	if _, simple := stmt.Cmd.(*syntax.CallExpr); simple || len(stmt.Redirs) > 0 {
		s.target = strings.TrimRight(s.text(stmt), "; ")
	}
	if stmt.Background {
		s.fork()
	}
	for _, r := range stmt.Redirs {
		s.redirectInput(r)
	}
	out := s.command(stmt.Cmd)
	s.spend(len(out))
	after := s.dirs
	s.dirs = dirs // files are opened before the command runs
	for _, r := range stmt.Redirs {
		out = s.redirectOutput(r, out)
	}
	if !stmt.Background {
		s.dirs = after
	}
	saved.params = s.params
	s.context = saved
	return out
}

func (s *scan) redirectInput(r *syntax.Redirect) {
	switch r.Op {
	case syntax.Hdoc, syntax.DashHdoc:
		s.stdin = ""
		if r.Hdoc != nil && strings.ContainsAny(s.text(r.Word), `'"\`) {
			s.stdin = r.Hdoc.Lit()
		} else if r.Hdoc != nil {
			s.stdin = s.join(r.Hdoc.Parts, "$`\\").text
		}
	case syntax.WordHdoc:
		s.stdin = s.word(r.Word).text + "\n"
	case syntax.RdrIn:
		file := s.word(r.Word)
		s.checkPath(file, false)
		s.stdin, s.lastRead = s.content(file.text), file
	default:
	}
}

// redirectOutput returns what is left of out.
func (s *scan) redirectOutput(r *syntax.Redirect, out string) string {
	switch r.Op {
	case syntax.Hdoc, syntax.DashHdoc, syntax.WordHdoc, syntax.RdrIn:
		return out
	default:
	}
	stdin := s.stdin
	s.stdin = out // for > >(command)
	file := s.word(r.Word)
	s.stdin = stdin
	if r.Op == syntax.DplIn || r.Op == syntax.DplOut && strings.Trim(file.text, "0123456789-") == "" {
		return out
	}
	if r.N != nil && r.N.Value != "1" {
		s.write(file, unknown)
		return out
	}
	if r.Op == syntax.AppOut {
		out = s.content(file.text) + "\n" + out
	}
	if isSocket(file.text) && s.startsShell() {
		s.flag(finding{category: ArbitraryCodeExecution, why: whyRemoteShell})
	}
	s.write(file, out)
	return ""
}

func (s *scan) startsShell() bool {
	first, _, _ := strings.Cut(s.target, " ")
	return listed(shells, baseName(first))
}

func (s *scan) command(cmd syntax.Command) string {
	switch c := cmd.(type) {
	case nil:
		return ""
	case *syntax.CallExpr:
		return s.callExpr(c)
	case *syntax.BinaryCmd:
		if c.Op == syntax.Pipe || c.Op == syntax.PipeAll {
			return s.pipeline(c)
		}
		return s.andOr(c)
	case *syntax.DeclClause:
		for _, a := range c.Args {
			s.assignment(a, c.Variant.Value != "export" && c.Variant.Value != "readonly")
		}
		return ""
	case *syntax.Subshell:
		return s.subshell(func() string { return s.stmts(c.Stmts) })
	case *syntax.Block:
		return s.nested(func() string { return s.stmts(c.Stmts) })
	case *syntax.TimeClause:
		return s.nested(func() string { return s.stmt(c.Stmt) })
	case *syntax.CoprocClause:
		return s.subshell(func() string { s.fork(); return s.stmt(c.Stmt) })
	case *syntax.FuncDecl:
		if c.Name != nil {
			set(&s.functions, c.Name.Value, function{c.Body, s.source})
			s.subshell(func() string { return s.callFunction(c.Name.Value, nil) })
		}
		return ""
	case *syntax.IfClause, *syntax.CaseClause, *syntax.WhileClause, *syntax.ForClause:
		return s.nested(func() string { return s.control(cmd) })
	}
	s.substitutions(cmd)
	return ""
}

func (s *scan) callExpr(c *syntax.CallExpr) string {
	words := s.words(c.Args)
	for _, a := range c.Assigns {
		s.assignment(a, len(c.Args) > 0)
	}
	if len(words) == 0 {
		return ""
	}
	name := words[0].text
	if alias, ok := s.aliases[name]; ok {
		delete(s.aliases, name)
		s.nested(func() string { s.params = words[1:]; return s.script(alias + ` "$@"`) })
		set(&s.aliases, name, alias)
	}
	if name == self || slices.Contains(s.active, name) {
		// Recursion that is guarded and has arguments is likely to end.
		forked := s.forked > slices.Index(s.active, name)+1
		if bare := len(words) == 1; forked && (bare && !s.guarded || name != self && (bare || !s.guarded)) {
			s.flag(finding{category: ForkBomb, why: whyBomb, grave: true})
		}
	} else if f, ok := s.functions[name]; ok && len(f.source) < 64<<10 {
		// In a long script, each body is scanned only where it is declared.
		return s.callFunction(name, words[1:]) + unknownFrom(s.run(words))
	}
	return s.run(words)
}

func (s *scan) callFunction(name string, args []word) string {
	f := s.functions[name]
	s.active = append(s.active, name)
	defer func() { s.active = s.active[:len(s.active)-1] }()
	return s.nested(func() string {
		s.source, s.params, s.conditional, s.repeated = f.source, args, true, true
		if args == nil {
			s.guarded = false
		}
		body := f.body
		if block, ok := body.Cmd.(*syntax.Block); ok && len(body.Redirs) == 0 {
			return s.stmts(block.Stmts) // the braces are no second level
		}
		return s.stmt(body)
	})
}
