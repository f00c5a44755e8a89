package danger

import (
	"mvdan.cc/sh/v3/syntax"
)

// Functions, variables and nested shells can multiply the text. The budget is
// in bytes handled, and makes the cost linear whatever they do.
const (
	workBudget = 40 * MaxSize
	stepCost   = 16
)

// Each wrapper, such as env, xargs or eval, holds its own copy of the command's words
// while the next is scanned. A long command may have this many copies at once, and
// short ones may nest deeper within the spare words.
const (
	maxCopies  = 8
	spareWords = 10_000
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

	// The rest is for [Scanner.Exec].
	program     string
	command     []word
	repository  string // the folder that git works in
	inScript    bool   // a shell will run it
	inArguments bool   // its own execve will show it too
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
	forked         int    // 1 + the functions that were active at the last fork; else 0
	remote         bool   // on another machine or in a container
	loose          bool   // scanning by words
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
	watched       bool // each execve that follows will be judged too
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

	unsurePaths bool        // paths may not mean what they seem to
	unsureVars  bool        // any variable may have been assigned unseen
	unsureDirs  bool        // the current folder may have changed unseen
	moved       bool        // it has a cd
	dirVars     []*variable // what its cds depend on

	depth, budget int
	held, longest int // words in the commands being scanned, and in the longest so far
	findings      []finding
}

func (s *scan) flag(f finding) {
	if f.target == "" {
		f.target = s.target
	}
	f.dirs, f.later, f.inScript = s.dirs, s.repeated, s.shell > 0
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

func (s *scan) fork() { s.forked, s.conditional = len(s.active)+1, true }

func (s *scan) subshell(scanPart func() string) string {
	dirs := s.dirs
	out := s.nested(func() string {
		s.conditional = true
		return scanPart()
	})
	s.dirs = dirs
	return out
}

// set makes a map only when a script needs it.
func set[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}
