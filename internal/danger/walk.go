package danger

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Functions, variables and nested shells can multiply the text. The budget is
// in bytes handled, and makes the cost linear whatever they do.
const (
	workBudget = 24 * MaxSize
	stepCost   = 16
)

const (
	tooLarge = "the script is over 1 MiB"
	tooDeep  = "the script is nested over 100 deep"
	tooMuch  = "the script expands to more than can be scanned"
	whyBomb  = "it starts copies of itself without end"
)

// finding is a match, before the mode and the allowlists have had their say.
type finding struct {
	category string // empty for a path outside the sandbox
	target   string
	why      string // for a path, the flag that would mount it
	file     string // the script file that it is in
	sudo     bool
	grave    bool // blocks even in a script file
	// contained says that the harm is no more than the loss of victims.
	contained bool
	victims   []word
	dirs      []string
	later     bool // it may run after a cd that follows it
}

// context is what holds for one part of a script, and is put back after it.
type context struct {
	source, target string
	stdin          string
	params         []word // $1 and on; nil if unknown
	shell          int    // which shell's variables these are
	conditional    bool   // this may not run, or runs in a subshell
	repeated       bool   // this may run again, or later
	guarded        bool   // within if, case or a loop of the current function
	forked         bool
	remote         bool // on another machine or in a container
	loose          bool // scanning by words
	checkPaths     bool
}

type function struct {
	body   *syntax.Stmt
	source string
}

// scan follows a script as a shell would, without running anything.
type scan struct {
	context
	view          View
	home, workdir string
	readFiles     bool
	observe       func([]word)

	dirs      []string // every folder that the shell may be in; nil if unknown
	entered   []string // the same, given that the last cd succeeded
	vars      map[string]*variable
	functions map[string]function
	aliases   map[string]string
	files     map[string]string // what the script itself has written
	made      []string          // what it has made in the throw-away home
	active    []string          // the functions being followed
	opened    map[string]bool
	lastRead  word // the last file given to cat or to <
	shells    int

	murky     bool // paths may not mean what they seem to
	murkyVars bool
	murkyDirs bool
	moved     bool        // it has a cd
	dirVars   []*variable // what its cds depend on

	depth, budget int
	findings      []finding
}

func (s *scan) flag(f finding) {
	if f.target == "" {
		f.target = s.target
	}
	f.dirs, f.later = s.dirs, s.repeated
	f.contained = f.contained && !s.remote && !s.loose
	if n := len(s.findings); n > 0 && len(f.victims) == 0 && !f.contained {
		if last := s.findings[n-1]; last.why == f.why && last.target == f.target && !last.contained && last.file == "" && last.grave == f.grave {
			return
		}
	}
	s.spend(32 * stepCost)
	s.findings = append(s.findings, f)
}

func (s *scan) giveUp(why string) {
	if s.budget >= 0 {
		s.budget = -1
		s.findings = append(s.findings, finding{category: TooComplex, target: s.target, why: why})
	}
}

func (s *scan) spend(cost int) bool {
	if cost > s.budget {
		s.giveUp(tooMuch)
		return false
	}
	s.budget -= cost
	return true
}

// nested runs scanPart one level down, and then puts the context back.
func (s *scan) nested(scanPart func() string) string {
	if s.depth >= MaxDepth {
		s.giveUp(tooDeep)
	}
	if !s.spend(stepCost) {
		return unknown
	}
	saved := s.context
	s.depth++
	out := scanPart()
	s.depth--
	s.context = saved
	return out
}

func (s *scan) subshell(scanPart func() string) string {
	dirs := s.dirs
	out := s.nested(func() string {
		s.conditional = true
		return scanPart()
	})
	s.dirs = dirs
	return out
}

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
		s.forked, s.conditional = true, true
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
		if s.stdin = ""; r.Hdoc != nil && strings.ContainsAny(s.text(r.Word), `'"\`) {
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
		return s.subshell(func() string { s.forked = true; return s.stmt(c.Stmt) })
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

func (s *scan) control(cmd syntax.Command) string {
	s.conditional, s.guarded, s.forked = true, true, false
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
			value := word{text: blur(joined(items))}
			if len(items) == 1 {
				value = items[0]
			}
			s.assign(each.Name.Value, value, true)
		} else if loop, ok := c.Loop.(*syntax.CStyleLoop); ok {
			if s.substitutions(loop); loop.Cond == nil {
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
	s.forked, s.conditional = true, true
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
		if s.forked && (len(words) == 1 || !s.guarded && name != self) {
			s.flag(finding{category: ForkBomb, why: whyBomb, grave: true})
		}
	} else if f, ok := s.functions[name]; ok && len(f.source) < 64<<10 {
		// In a long script, each body is scanned only where it is declared.
		return s.callFunction(name, words[1:]) + blur(s.run(words))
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
			s.guarded, s.forked = false, false
		}
		body := f.body
		if block, ok := body.Cmd.(*syntax.Block); ok && len(body.Redirs) == 0 {
			return s.stmts(block.Stmts) // the braces are no second level
		}
		return s.stmt(body)
	})
}

// set makes a map only when a script needs it.
func set[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}
