package danger

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

func (s *scan) control(cmd syntax.Command) string {
	s.conditional, s.guarded, s.forked = true, true, 0
	var out strings.Builder
	// A branch may be skipped, so it only ever adds to where the shell may be.
	branch := func(list []*syntax.Stmt) {
		dirs := s.dirs
		out.WriteString(s.stmts(list))
		s.dirs = union(dirs, s.dirs)
	}
	switch c := cmd.(type) {
	case *syntax.IfClause:
		for ; c != nil; c = c.Else {
			branch(c.Cond)
			branch(c.Then)
		}
	case *syntax.CaseClause:
		s.word(c.Word)
		for _, item := range c.Items {
			s.words(item.Patterns)
			branch(item.Stmts)
		}
	case *syntax.WhileClause:
		s.repeated = true
		branch(c.Cond)
		branch(c.Do)
		if len(c.Cond) == 1 {
			cond := strings.TrimRight(s.text(c.Cond[0]), "; ")
			if c.Until && cond == "false" || !c.Until && slices.Contains([]string{"true", ":", "[ 1 ]", "((1))"}, cond) {
				s.endlessLoop(c, c.Do)
			}
		}
	case *syntax.ForClause:
		s.repeated = true
		if each, ok := c.Loop.(*syntax.WordIter); ok {
			items := s.words(each.Items)
			value := word{text: unknownFrom(joined(items))}
			if len(items) == 1 {
				value = items[0]
			} else if len(items) <= 16 {
				value.choices = items
			}
			s.assign(each.Name.Value, value, true)
		} else if loop, ok := c.Loop.(*syntax.CStyleLoop); ok {
			s.substitutions(loop)
			if loop.Cond == nil {
				s.endlessLoop(c, c.Do)
			}
		}
		branch(c.Do)
	}
	return out.String()
}

func (s *scan) endlessLoop(loop syntax.Node, body []*syntax.Stmt) {
	if text := s.text(loop); slices.ContainsFunc(body, func(st *syntax.Stmt) bool { return st.Background }) &&
		s.spend(len(text)) && !mentions(text, "wait sleep break exit return read accept") {
		s.flag(finding{category: ForkBomb, target: text, why: "it starts processes without end", grave: true})
	}
}

// flatten lists a chain's statements and the operators between them, so that a
// long chain costs no stack and counts as no nesting.
func flatten(c *syntax.BinaryCmd) (list []*syntax.Stmt, ops []syntax.BinCmdOperator) {
	isPipe := func(op syntax.BinCmdOperator) bool { return op == syntax.Pipe || op == syntax.PipeAll }
	for {
		list, ops = append(list, c.Y), append(ops, c.Op)
		left, ok := c.X.Cmd.(*syntax.BinaryCmd)
		if !ok || isPipe(left.Op) != isPipe(c.Op) || len(c.X.Redirs) > 0 {
			break
		}
		c = left
	}
	list = append(list, c.X)
	slices.Reverse(list)
	slices.Reverse(ops)
	return list, ops
}

func (s *scan) pipeline(c *syntax.BinaryCmd) string {
	list, _ := flatten(c)
	s.fork()
	dirs, first := s.dirs, len(s.findings)
	for _, stmt := range list {
		s.dirs = dirs
		s.stdin = s.stmt(stmt)
	}
	s.dirs = union(dirs, s.dirs) // some shells run the last stage themselves
	for i := first; i < len(s.findings) && s.spend(1); i++ {
		if f := &s.findings[i]; f.file == "" && (f.category == ArbitraryCodeExecution || f.category == SQLDrop || f.category == DestructiveFind) {
			f.target = s.text(c) // "sh" alone would explain nothing
		}
	}
	return s.stdin
}

// andOr follows && and ||. A cd can fail, so only what depends on its success
// is known to run in the new folder.
func (s *scan) andOr(c *syntax.BinaryCmd) string {
	list, ops := flatten(c)
	var out strings.Builder
	seen := s.dirs
	for i, stmt := range list {
		if i > 0 && ops[i-1] == syntax.OrStmt {
			s.dirs = seen
		}
		out.WriteString(s.stmt(stmt))
		s.conditional = true
		seen = union(seen, s.dirs)
		switch {
		case i > 0 && ops[i-1] == syntax.OrStmt:
			s.dirs = seen
		case !s.calls(stmt, "cd"):
		case i < len(ops) && ops[i] == syntax.AndStmt:
			s.dirs = s.entered
		case len(list) == 2 && i == 0 && s.calls(list[1], "exit") && len(list[1].Redirs) == 0:
			entered := s.entered
			s.stmt(list[1])
			s.dirs = entered
			return ""
		}
	}
	s.dirs = seen
	return out.String()
}

// calls reports whether stmt is plainly a call of the builtin name.
func (s *scan) calls(stmt *syntax.Stmt, name string) bool {
	call, ok := stmt.Cmd.(*syntax.CallExpr)
	_, isFunction := s.functions[name]
	_, isAlias := s.aliases[name]
	return ok && !isFunction && !isAlias && !stmt.Negated && len(call.Args) > 0 && call.Args[0].Lit() == name
}
