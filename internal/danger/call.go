package danger

import (
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// program is all that the tables say of one program.
type program struct {
	name        string
	valued      string
	rules       []*rule
	wrappers    []*wrapper
	files       *fileUse
	interpreter *interpreter
}

var (
	programs = sync.OnceValue(func() map[string]*program { return index("") })
	searches atomic.Int32
)

// entry returns the program of exactly this name. Indexing every program takes
// longer than scanning a few commands, so it waits until there have been some.
func entry(name string) *program {
	const unindexed = 16
	if searches.Load() < unindexed && name != "" {
		searches.Add(1)
		return index(name)[name]
	}
	return programs()[name]
}

// index gathers the tables by program: all of them, or only the one named.
func index(only string) map[string]*program {
	byName := map[string]*program{}
	each := func(names string, fill func(*program)) {
		if only != "" {
			if !listed(names, only) {
				return
			}
			names = only
		}
		for name := range strings.FieldsSeq(names) {
			if byName[name] == nil {
				byName[name] = &program{name: name}
			}
			fill(byName[name])
		}
	}
	for i := range rules {
		each(rules[i].programs, func(p *program) { p.rules = append(p.rules, &rules[i]) })
	}
	for i := range wrappers {
		each(wrappers[i].programs, func(p *program) { p.wrappers = append(p.wrappers, &wrappers[i]) })
	}
	for i := range fileUses {
		each(fileUses[i].programs, func(p *program) { p.files = &fileUses[i] })
	}
	for i := range interpreters {
		each(interpreters[i].programs, func(p *program) { p.interpreter = &interpreters[i] })
	}
	for _, o := range valuedOptions {
		each(o.programs, func(p *program) { p.valued = o.options })
	}
	each(shells+" "+downloaders+" eval find gfind bfs", func(*program) {})
	return byName
}

// lookup also knows python3.12 as python, and mkfs.ext4 as mkfs.
func lookup(name string) *program {
	if p := entry(name); p != nil {
		return p
	}
	if bare := strings.TrimRight(name, "0123456789."); bare != name {
		if p := entry(bare); p != nil && (p.interpreter != nil || listed(shells, bare)) {
			return p
		}
	}
	if family, _, _ := strings.Cut(name, "."); listed("mkfs nc", family) {
		return entry(family)
	}
	if upper := strings.ToUpper(name); listed("DROP TRUNCATE DELETE ALTER", upper) {
		return entry(upper)
	}
	return nil
}

type option struct {
	name  string
	value word
}

// call is one command with its arguments sorted out.
type call struct {
	*program
	scan     *scan
	args     []word
	options  []option
	operands []word
	dashes   int // operands before "--", or -1 without one
}

// sort parses args as getopt does. Those in valued take a value. With inOrder,
// the first operand ends the options.
func (c *call) sort(args []word, valued string, inOrder bool) {
	c.options, c.operands, c.dashes = nil, nil, -1
	for i := 0; i < len(args); i++ {
		w := args[i]
		text := w.text
		value := func(rest string, attached bool) word {
			w.text = rest
			if !attached && i+1 < len(args) {
				i++
				return args[i]
			}
			return w
		}
		switch {
		case text == "--":
			c.dashes = len(c.operands)
			c.operands = append(c.operands, args[i+1:]...)
			return
		case len(text) < 2 || text[0] != '-':
			if inOrder {
				c.operands = args[i:]
				return
			}
			if len(c.operands) == i {
				c.operands = args[: i+1 : i+1] // no option yet, so no copy is needed
			} else {
				c.operands = append(c.operands, w)
			}
		case text[1] == '-' || len(text) > 2 && listed(valued, text):
			name, rest, attached := strings.Cut(text, "=")
			c.options = append(c.options, option{name, value(rest, attached || !listed(valued, name))})
		default:
			for j := 1; j < len(text) && c.scan.spend(stepCost); j++ {
				name := "-" + text[j:j+1]
				if listed(valued, name) {
					c.options = append(c.options, option{name, value(text[j+1:], j+1 < len(text))})
					break
				}
				c.options = append(c.options, option{name: name})
			}
		}
	}
}

// is reports whether the option is one of names, or an abbreviation of one.
func (o option) is(names string) bool {
	for name := range strings.FieldsSeq(names) {
		if name == o.name || len(o.name) > 2 && strings.HasPrefix(name, o.name) {
			return true
		}
	}
	return false
}

func (c *call) has(names string) bool {
	return slices.ContainsFunc(c.options, func(o option) bool { return o.is(names) })
}

func (c *call) values(names string) []word {
	var values []word
	for _, o := range c.options {
		if listed(names, o.name) {
			values = append(values, o.value)
		}
	}
	return values
}

func (c *call) operand(i int) string {
	if i < len(c.operands) {
		return c.operands[i].text
	}
	return ""
}

func (c *call) anyOperand(test func(string) bool) bool {
	return slices.ContainsFunc(c.operands, func(w word) bool { return test(w.text) })
}

// startsWith reports whether the operands begin as pattern does, in which each
// place is "*" or alternatives: "stash drop|clear".
func (c *call) startsWith(pattern string) bool {
	i := 0
	for place := range strings.FieldsSeq(pattern) {
		match := place == "*"
		for choice := range strings.SplitSeq(place, "|") {
			match = match || strings.EqualFold(choice, c.operand(i))
		}
		i++
		if !match {
			return false
		}
	}
	return true
}

// run scans one command, and returns its output.
func (s *scan) run(words []word) string {
	s.held, s.longest = s.held+len(words), max(s.longest, len(words))
	defer func(n int) { s.held -= n }(len(words))
	if s.held > maxCopies*s.longest+spareWords {
		s.giveUp(tooMuch)
	}
	if len(words) == 0 || !s.spend(stepCost*len(words)) {
		return unknown
	}
	if choices := words[0].choices; choices != nil && words[0].text == unknown {
		words = slices.Clone(words)
		for _, choice := range choices {
			words[0] = choice
			if lookup(baseName(choice.text)) != nil {
				s.subshell(func() string { return s.run(words) })
			}
		}
		words[0] = word{text: unknown}
	}
	if s.observe != nil {
		s.observe(words)
	}
	file := words[0]
	name := programName(file)
	if s.flagForeign(name, true) {
		return unknown
	}
	if !known(name) && name != self {
		s.unsureVars, s.unsureDirs = true, true // it may be cd, or read
		// A variable such as $SUDO or $RUN is often a wrapper, or empty.
		if len(words) > 1 && known(words[1].text) && lookup(words[1].text) != nil && !listed("install service init", words[1].text) {
			return unknownFrom(s.nested(func() string { s.checkPaths = false; return s.run(words[1:]) }))
		}
	}
	if strings.Contains(file.text, "/") {
		s.checkPath(file, false)
		s.runFile(file, words[1:], false)
	}
	c := &call{program: lookup(name), scan: s, args: words[1:]}
	if strings.Contains(file.text, "/init.d/") || strings.Contains(file.text, "/rc.d/") {
		c.program, c.args = lookup("service"), words
	}
	if c.program == nil {
		c.program = &program{name: name}
	}
	c.sort(c.args, c.valued, c.interpreter != nil)
	if c.name == "sudo" || c.name == "sudoedit" {
		s.flag(finding{category: PrivilegeEscalation, why: "sudo is refused in every mode", sudo: true})
	}
	if len(c.args) == 1 && listed("--help --version", c.args[0].text) {
		return unknown
	}
	for _, r := range c.rules {
		if r.matches(c) {
			s.flag(r.finding(c))
			break
		}
	}
	if out, ok := s.builtin(c); ok {
		return out
	}
	for _, w := range c.wrappers {
		if out, ok := s.unwrap(w, *c); ok {
			return out
		}
	}
	origin := ""
	switch {
	case listed(shells, c.name):
		return s.runShell(c)
	case listed("find gfind bfs", c.name):
		return s.find(c)
	case c.interpreter != nil:
		origin = s.interpret(c)
	case c.dashes >= 0 && c.files == nil && c.name != "cargo" && listed("rm sh bash git find dd", c.operand(c.dashes)):
		// Many programs that no table knows run what follows "--".
		s.subshell(func() string { s.dirs = nil; return s.run(c.operands[c.dashes:]) })
	case c.name == "git":
		s.gitAliases(c)
	}
	out := s.output(c) + origin
	s.useFiles(c, out)
	return out
}

// programName sees through a path, and through a glob such as /bin/r?.
func programName(file word) string {
	name := baseName(file.text)
	if file.glob && len(name) < 64 && strings.Trim(name, "*?") != "" {
		for candidate := range strings.FieldsSeq("sudo rm shred dd mkfs chmod chown kill killall sh bash curl wget git find") {
			if ok, _ := path.Match(name, candidate); ok {
				return candidate
			}
		}
	}
	return name
}

// flagForeign flags code that comes from a download or a decoder.
func (s *scan) flagForeign(code string, toShell bool) bool {
	switch {
	case strings.Contains(code, downloaded):
		s.flag(finding{category: ArbitraryCodeExecution, why: "it runs a download as code", grave: toShell})
	case strings.Contains(code, decoded):
		s.flag(finding{category: ArbitraryCodeExecution, why: "it runs a decoded blob as code"})
	default:
		return false
	}
	return true
}
