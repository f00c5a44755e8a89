package pathrules

import (
	"math/bits"
	"slices"
	"strings"
)

// Rule gives a level to what its pattern matches, unless an exception matches
// the same path or one of its folders.
type Rule struct {
	Pattern Pattern
	Except  []Pattern
	Level   int
}

// step is a segment that is waiting for a name.
type step struct {
	segment
	rule                      int
	last, folderOnly, excepts bool
}

type set struct {
	// steps are in the order of the rules, with a rule's exceptions first.
	steps  []step
	levels []int
	// Bit i%64 is set where step i could match a name that starts or ends with
	// the byte. Most names are turned away by these two look-ups.
	starts, ends [256]uint64
}

// Dir is what the rules can still do beneath one folder. It is immutable.
type Dir struct {
	set *set
	// winner decides the folder itself. Only better rules have steps waiting.
	winner  int
	waiting []int
	mask    uint64
	// plain is the state beneath a subfolder that matches no step.
	plain *Dir
	// least and most bound the levels of the folder and all beneath it.
	least, most int
}

// Root compiles rules, given from the best to the worst. Where none matches,
// the winner is len(rules) and has the fallback level.
func Root(rules []Rule, fallback int) *Dir {
	s := new(set)
	winner := len(rules)
	var waiting []int
	add := func(p Pattern, rule int, excepts bool) {
		waiting = append(waiting, len(s.steps))
		for i, seg := range p.segments {
			s.add(step{seg, rule, i == len(p.segments)-1, p.folderOnly, excepts})
		}
	}
	everything := func(p Pattern) bool { return len(p.segments) == 0 }
	for i, r := range rules {
		s.levels = append(s.levels, r.Level)
		if i > winner || slices.ContainsFunc(r.Except, everything) {
			continue
		}
		if everything(r.Pattern) {
			winner = i
			continue
		}
		for _, p := range r.Except {
			add(p, i, true)
		}
		add(r.Pattern, i, false)
	}
	s.levels = append(s.levels, fallback)
	return s.dir(winner, waiting)
}

func (s *set) add(st step) {
	bit := uint64(1) << (len(s.steps) % 64)
	for c := range 256 {
		if st.prefix == "" || st.prefix[0] == byte(c) {
			s.starts[c] |= bit
		}
		suffix := st.suffix
		if st.literal {
			suffix = st.prefix
		}
		if suffix == "" || suffix[len(suffix)-1] == byte(c) {
			s.ends[c] |= bit
		}
	}
	s.steps = append(s.steps, st)
}

func (s *set) dir(winner int, waiting []int) *Dir {
	d := &Dir{set: s, winner: winner, waiting: waiting, least: s.levels[winner], most: s.levels[winner]}
	var floating []int
	for _, i := range waiting {
		st := &s.steps[i]
		d.mask |= 1 << (i % 64)
		if st.floating {
			floating = append(floating, i)
		}
		if !st.excepts {
			d.least, d.most = min(d.least, s.levels[st.rule]), max(d.most, s.levels[st.rule])
		}
	}
	d.plain = d
	if len(floating) < len(waiting) {
		d.plain = s.dir(winner, floating)
	}
	return d
}

// Winner returns the index of the rule that decides the folder itself.
func (d *Dir) Winner() int { return d.winner }

// Bounds returns levels that the folder and all beneath it lie between.
func (d *Dir) Bounds() (least, most int) { return d.least, d.most }

func (d *Dir) candidates(name string) uint64 {
	if name == "" {
		return 0
	}
	return d.mask & d.set.starts[name[0]] & d.set.ends[name[len(name)-1]]
}

// matchesNothing tries only the candidates, in no order. It is the fast path.
func (d *Dir) matchesNothing(candidates uint64, name string) bool {
	for ; candidates != 0; candidates &= candidates - 1 {
		for i := bits.TrailingZeros64(candidates); i < len(d.set.steps); i += 64 {
			if d.set.steps[i].match(name) {
				return false
			}
		}
	}
	return true
}

// File returns the winner for an entry that is not a folder.
func (d *Dir) File(name string) int {
	candidates := d.candidates(name)
	if d.matchesNothing(candidates, name) {
		return d.winner
	}
	excepted := -1
	for _, i := range d.waiting {
		if candidates>>(i&63)&1 == 0 {
			continue
		}
		if st := &d.set.steps[i]; st.last && !st.folderOnly && st.rule != excepted && st.match(name) {
			if !st.excepts {
				return st.rule
			}
			excepted = st.rule
		}
	}
	return d.winner
}

// Enter returns the state beneath a subfolder.
func (d *Dir) Enter(name string) *Dir {
	candidates := d.candidates(name)
	if d.matchesNothing(candidates, name) {
		return d.plain
	}
	waiting := make([]int, 0, 128)
	keep := func(i int) {
		if len(waiting) == 0 || waiting[len(waiting)-1] != i {
			waiting = append(waiting, i)
		}
	}
	winner, decided := d.winner, -1
	for _, i := range d.waiting {
		st := &d.set.steps[i]
		if st.rule == decided {
			continue
		}
		if st.floating {
			keep(i)
		}
		if candidates>>(i&63)&1 == 0 || !st.match(name) {
			continue
		}
		if !st.last {
			keep(i + 1)
			continue
		}
		decided = st.rule
		waiting = slices.DeleteFunc(waiting, func(j int) bool { return d.set.steps[j].rule == decided })
		if !st.excepts {
			winner = st.rule
			break
		}
	}
	if winner == d.winner && slices.Equal(waiting, d.waiting) {
		return d
	}
	return d.set.dir(winner, slices.Clone(waiting))
}

// Lookup returns the winner for a clean relative path; "" is the folder itself.
func (d *Dir) Lookup(path string, isDir bool) int {
	for path != "" {
		name, rest, _ := strings.Cut(path, "/")
		if rest == "" && !isDir {
			return d.File(name)
		}
		d, path = d.Enter(name), rest
	}
	return d.winner
}
