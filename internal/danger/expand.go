package danger

import (
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/isolate/isolate/internal/hostpath"
)

// word is an argument, as far as it can be known before the run.
type word struct {
	text  string
	glob  bool        // it has unquoted wildcards
	subst bool        // it holds a command's output
	vague bool        // text is a guess
	vars  []*variable // what it was made from
	// choices are what a loop's variable takes in turn.
	choices []word
}

type variable struct {
	value word
	list  []word // an array's elements
	shell int
	// unsure says that it may hold something else, which may be learnt late.
	unsure bool
}

func texts(words []word) []string {
	out := make([]string, len(words))
	for i, w := range words {
		out[i] = w.text
	}
	return out
}

func joined(words []word) string { return strings.Join(texts(words), " ") }

// fields splits an unquoted expansion.
func fields(w word) []word {
	var out []word
	for text := range strings.FieldsSeq(w.text) {
		w.text, w.glob = text, strings.ContainsAny(text, "*?[")
		out = append(out, w)
	}
	return out
}

func (w *word) absorb(part word) {
	w.glob, w.subst, w.vague = w.glob || part.glob, w.subst || part.subst, w.vague || part.vague
	w.choices = part.choices
	if len(w.vars)+len(part.vars) > 16 {
		w.vague = true
	} else if len(part.vars) > 0 {
		w.vars = append(w.vars[:len(w.vars):len(w.vars)], part.vars...)
	}
}

// words expands a command's arguments.
func (s *scan) words(list []*syntax.Word) []word {
	out := make([]word, 0, len(list))
	for _, w := range list {
		before := len(out)
		if items, ok := s.array(w); ok {
			out = append(out, items...)
			s.spend(len(joined(items)))
		} else if lit, ok := w.Parts[0].(*syntax.Lit); ok && len(w.Parts) == 1 {
			for _, text := range braces(lit.Value) {
				out = append(out, s.literal(text, true))
			}
		} else {
			out = s.split(out, w)
		}
		if !s.spend(stepCost * (len(out) - before)) {
			return nil
		}
	}
	return out
}

// split appends the fields that w expands to.
func (s *scan) split(out []word, w *syntax.Word) []word {
	var current word
	var text strings.Builder
	quoted := false
	flush := func() {
		current.text = text.String()
		if quoted || current.text != "" {
			out = append(out, current)
		}
		text.Reset()
		quoted = false
	}
	for i, part := range w.Parts {
		value := s.part(part, i == 0)
		current.absorb(value)
		switch part.(type) {
		case *syntax.ParamExp, *syntax.CmdSubst:
			current.glob = current.glob || strings.ContainsAny(value.text, "*?[")
			for end := strings.IndexAny(value.text, " \t\n"); end >= 0; end = strings.IndexAny(value.text, " \t\n") {
				text.WriteString(value.text[:end])
				value.text = value.text[end+1:]
				flush()
			}
		default:
			quoted = true
		}
		text.WriteString(value.text)
	}
	flush()
	return out
}

// array expands a word that is just "$@" or "${name[@]}".
func (s *scan) array(w *syntax.Word) ([]word, bool) {
	parts := w.Parts
	if q, ok := parts[0].(*syntax.DblQuoted); ok && len(parts) == 1 && len(q.Parts) == 1 {
		parts = q.Parts
	}
	p, ok := parts[0].(*syntax.ParamExp)
	if !ok || len(parts) != 1 || p.Param == nil || p.Exp != nil || p.Slice != nil || p.Repl != nil || p.Length {
		return nil, false
	}
	if p.Param.Value == "@" || p.Param.Value == "*" {
		return guesses(s.params), s.params != nil
	}
	if v := s.vars[p.Param.Value]; v != nil && v.list != nil && strings.HasSuffix(s.text(p), "[@]}") {
		return guesses(v.list), true
	}
	return nil, false
}

func guesses(words []word) []word {
	out := append([]word{}, words...)
	for i := range out {
		out[i].vague = true
	}
	return out
}

// braces expands the first {a,b} of a literal word. Any that is left makes the
// word vague.
func braces(text string) []string {
	before, rest, _ := strings.Cut(text, "{")
	inside, after, ok := strings.Cut(rest, "}")
	if !ok || len(text) > 512 || !strings.Contains(inside, ",") || strings.ContainsAny(before+inside, `{\`) {
		return []string{text}
	}
	items := strings.Split(inside, ",")
	for i, item := range items {
		items[i] = before + item + after
	}
	return items
}

// word expands w without splitting it.
func (s *scan) word(w *syntax.Word) word {
	if w == nil {
		return word{}
	}
	return s.join(w.Parts, "")
}

// join expands parts. Within quotes, escapable is what a backslash escapes.
func (s *scan) join(parts []syntax.WordPart, escapable string) word {
	var out word
	var text strings.Builder
	for i, part := range parts {
		if lit, ok := part.(*syntax.Lit); ok && escapable != "" {
			s.spend(len(lit.Value))
			text.WriteString(unquote(lit.Value, escapable))
			continue
		}
		value := s.part(part, i == 0)
		out.absorb(value)
		text.WriteString(value.text)
	}
	out.text, out.glob = text.String(), out.glob && escapable == ""
	return out
}

func (s *scan) literal(text string, first bool) word {
	s.spend(len(text))
	w := word{text: unquote(text, ""), glob: strings.ContainsAny(text, "*?[")}
	w.vague = strings.ContainsAny(text, "{}") && text != "{}" || w.glob && w.text != text
	if first && strings.HasPrefix(text, "~") {
		if text == "~" || text[1] == '/' {
			home := s.variable("HOME")
			w.absorb(home)
			w.text = home.text + w.text[1:]
		} else {
			w.vague = true
			if hostpath.Within(text, "~root") {
				w.text = "/" + w.text[1:]
			}
		}
	}
	return w
}

func (s *scan) part(part syntax.WordPart, first bool) word {
	w := word{text: unknown}
	switch p := part.(type) {
	case *syntax.Lit:
		return s.literal(p.Value, first)
	case *syntax.SglQuoted:
		w.text = p.Value
		if p.Dollar {
			w.text, _, _ = strings.Cut(unescape(p.Value), "\x00")
		}
	case *syntax.DblQuoted:
		return s.join(p.Parts, "$`\"\\")
	case *syntax.ParamExp:
		w = s.parameter(p)
	case *syntax.CmdSubst:
		out := s.subshell(func() string { s.forked = 0; return s.stmts(p.Stmts) })
		w = word{text: strings.TrimRight(out, "\n"), subst: true}
		w.vague = w.text != scratchDir || len(p.Stmts) != 1 || !s.calls(p.Stmts[0], "mktemp")
		if w.text == "" {
			w.text = unknown
		}
	case *syntax.ProcSubst:
		w.text = "/dev/fd/" + strconv.Itoa(63+len(s.files))
		set(&s.files, w.text, s.subshell(func() string { return s.stmts(p.Stmts) }))
	default:
		s.substitutions(part)
	}
	if !s.spend(len(w.text)) {
		return word{text: unknown}
	}
	return w
}

func (s *scan) parameter(p *syntax.ParamExp) word {
	if p.Param == nil {
		s.substitutions(p)
		return word{text: unknown}
	}
	w := s.variable(p.Param.Value)
	switch {
	case p.Excl || p.Length || p.Index != nil || p.Slice != nil || p.Repl != nil:
		s.substitutions(p)
		return word{text: unknownFrom(w.text)}
	case p.Exp == nil:
		return w
	}
	other := s.nested(func() string { return s.word(p.Exp.Word).text })
	switch p.Exp.Op {
	case syntax.ErrorUnset, syntax.ErrorUnsetOrNull:
		return w
	case syntax.AssignUnset, syntax.AssignUnsetOrNull:
		s.assign(p.Param.Value, word{text: other}, true)
		fallthrough
	case syntax.DefaultUnset, syntax.DefaultUnsetOrNull:
		if w.text != unknown && w.text != "" {
			other = w.text
		}
		return word{text: other, vague: true}
	default:
		return word{text: unknownFrom(w.text + other)}
	}
}

func (s *scan) variable(name string) word {
	v := s.vars[name]
	if v == nil && name == "HOME" {
		v = &variable{value: word{text: s.home}}
		set(&s.vars, name, v)
	}
	switch n, err := strconv.Atoi(name); {
	case v != nil:
		w := word{text: v.value.text, vars: []*variable{v}, vague: v.shell != s.shell && name != "HOME"}
		w.absorb(v.value)
		return w
	case name == "0":
		return word{text: self}
	case err == nil && n > 0 && n <= len(s.params):
		return guesses(s.params[n-1 : n])[0]
	case (name == "@" || name == "*") && s.params != nil:
		return word{text: joined(s.params), vague: true}
	case name == "IFS":
		return word{text: " ", vague: true}
	case name == "SHELL" || name == "BASH":
		return word{text: "sh", vague: true}
	case name == "PWD" && len(s.dirs) == 1 && len(s.dirVars) < 16:
		return word{text: s.dirs[0], vague: s.repeated || s.unsureDirs, vars: append([]*variable{{}}, s.dirVars...)}
	}
	return word{text: unknown}
}

// substitutions scans the commands within a node whose value is of no interest.
func (s *scan) substitutions(root syntax.Node) {
	const maxOperators = 10 * MaxDepth
	depth := 0
	s.nested(func() string {
		syntax.Walk(root, func(node syntax.Node) bool {
			switch n := node.(type) {
			case nil:
				depth--
				return true
			case *syntax.Word:
				s.word(n)
				return false
			case *syntax.BinaryArithm, *syntax.UnaryArithm:
				s.unsureVars = true // it may assign
			case *syntax.ParenArithm, *syntax.ParenTest:
				if depth > MaxDepth {
					s.giveUp(tooDeep)
				}
			}
			if depth > maxOperators {
				s.giveUp(tooDeep)
			}
			depth++
			return s.spend(stepCost)
		})
		return ""
	})
}

func (s *scan) assignment(a *syntax.Assign, unsure bool) {
	if a.Index != nil {
		s.substitutions(a.Index)
	}
	value := s.word(a.Value)
	if a.Name == nil {
		s.unsureVars = true // an option such as -n, or a name that is computed
		return
	}
	if a.Naked && !unsure {
		return
	}
	if a.Append {
		value.text = s.variable(a.Name.Value).text + value.text
		s.spend(len(value.text))
	}
	var list []word
	if a.Array != nil {
		value.text = unknown
		for _, e := range a.Array.Elems {
			if e.Value != nil {
				list = append(list, s.words([]*syntax.Word{e.Value})...)
			}
		}
	}
	s.assign(a.Name.Value, value, unsure || a.Append || a.Index != nil).list = list
}

// assign sets a variable. Only one that is set once, and for certain, is
// trusted to name a path.
func (s *scan) assign(name string, value word, unsure bool) *variable {
	if old := s.vars[name]; old != nil {
		old.unsure, unsure = true, true
	}
	if listed("CDPATH PWD TMPDIR BASH_ENV GIT_DIR GIT_WORK_TREE", name) {
		s.unsurePaths = true
	}
	s.unsureVars = s.unsureVars || name == "IFS" || name == "HOME"
	value.glob = false
	v := &variable{value: value, shell: s.shell, unsure: unsure || s.conditional}
	set(&s.vars, name, v)
	return v
}
