package danger

import (
	"errors"
	"runtime"
	"strings"
	"sync"

	"mvdan.cc/sh/v3/syntax"
)

var (
	errTooDeep = errors.New("nested too deeply")
	parsers    sync.Pool
)

// The parser recurses without limit, and takes up to some 25 frames a level.
const maxFrames = 50 * MaxDepth

// shallowReader stops the parser when its stack grows too deep. The parser
// reads a kilobyte at a time, so it cannot get far between checks; and unlike
// a count of brackets, this needs no second grammar.
type shallowReader struct {
	text string
	read int
}

func (r *shallowReader) Read(p []byte) (int, error) {
	var pc [1]uintptr
	if r.read > 1024 && runtime.Callers(maxFrames, pc[:]) > 0 {
		return 0, errTooDeep
	}
	n, err := strings.NewReader(r.text[r.read:]).Read(p)
	r.read += n
	return n, err
}

// parse returns the statements before the first error.
func parse(text string) (stmts []*syntax.Stmt, err error) {
	p, ok := parsers.Get().(*syntax.Parser)
	if !ok {
		p = syntax.NewParser()
	}
	defer func() {
		// The text is hostile, and a server must outlive a bug in the parser.
		if recover() != nil {
			stmts, err = nil, errors.New("the parser failed")
		}
	}()
	for stmt, failure := range p.StmtsSeq(&shallowReader{text: text}) {
		if failure != nil {
			err = failure
		} else if err == nil {
			stmts = append(stmts, stmt)
		}
	}
	parsers.Put(p)
	return stmts, err
}

// script scans shell text in the current shell, and returns its output.
func (s *scan) script(text string) string {
	if len(text) > MaxSize {
		s.giveUp(tooLarge)
	}
	if !s.spend(len(text)) {
		return unknown
	}
	text = strings.ReplaceAll(text, "\x00", "") // as shells do
	stmts, err := parse(text)
	if errors.Is(err, errTooDeep) {
		s.giveUp(tooDeep)
		return unknown
	}
	outer := s.source
	s.source = text
	out := s.stmts(stmts)
	s.source = outer
	if err != nil {
		rest := text
		if len(stmts) > 0 {
			rest = text[min(int(stmts[len(stmts)-1].End().Offset()), len(text)):]
		}
		s.byWords(text, rest)
	}
	return out
}

// byWords scans the rest of text, which does not parse. With no grammar to say
// what is data, any word may start a command.
func (s *scan) byWords(text, rest string) {
	const window = 24 // arguments looked at, which keeps this linear
	saved := s.context
	defer func() { s.context = saved }()
	s.unsurePaths, s.checkPaths, s.loose = true, false, true
	s.target = text
	if looksLikeBomb(text) {
		s.flag(finding{category: ForkBomb, why: whyBomb, grave: true})
	}
	bare := strings.NewReplacer(`"`, "", `'`, "", `\`, "", ">", " > ")
	for line := range strings.Lines(rest) {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "#") {
			continue
		}
		s.target, s.stdin = line, unknown
		if strings.Count(line, "(")-strings.Count(line, ")") > MaxDepth {
			s.giveUp(tooDeep)
		}
		line = bare.Replace(line)
		for part := range strings.FieldsFuncSeq(line, func(r rune) bool { return strings.ContainsRune(";&|()`", r) }) {
			words := fields(word{text: part})
			out := unknownFrom(s.stdin)
			for i, w := range words {
				if !s.spend(16 * stepCost) {
					return
				}
				if w.text == ">" && i+1 < len(words) {
					s.write(words[i+1], unknown)
				} else if lookup(baseName(w.text)) != nil && (i == 0 || words[i-1].text != ">") {
					out += unknownFrom(s.run(words[i:min(i+window, len(words))]))
				}
			}
			s.stdin = unknownFrom(out)
		}
	}
}

// looksLikeBomb finds NAME(){NAME|NAME or NAME(){NAME&, however it is spaced.
func looksLikeBomb(text string) bool {
	text = strings.Join(strings.Fields(text), "")
	for {
		before, after, ok := strings.Cut(text, "(){")
		if !ok {
			return false
		}
		if end := strings.IndexAny(after[:min(len(after), 64)], "|&"); end > 0 && strings.HasSuffix(before, after[:end]) {
			return true
		}
		text = after
	}
}

// literalCommand returns the words of text if it is one command with nothing
// to expand or redirect.
func literalCommand(text string) []string {
	stmts, err := parse(text)
	if err != nil || len(stmts) != 1 || len(stmts[0].Redirs) > 0 {
		return nil
	}
	call, ok := stmts[0].Cmd.(*syntax.CallExpr)
	if !ok || len(call.Assigns) > 0 {
		return nil
	}
	s := Scanner{}.begin("")
	s.source = text
	argv := texts(s.words(call.Args))
	if len(s.findings) > 0 || !known(strings.Join(argv, "")) {
		return nil
	}
	return argv
}
