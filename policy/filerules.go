package policy

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/pathrules"
)

// Level is what a command may do with a path in the workspace. Each level
// includes those before it.
type Level int

// The levels.
const (
	LevelNone  Level = iota // the path does not exist
	LevelView               // name, size and time
	LevelRead               // the content
	LevelWrite              // everything
)

var levelNames = []string{"none", "view", "read", "write"}

// String returns the level as a policy writes it.
func (l Level) String() string {
	if l < LevelNone || l > LevelWrite {
		return fmt.Sprintf("Level(%d)", int(l))
	}
	return levelNames[l]
}

const hidePriority = 1000

// FileRule is one [[files]] table. The zero Pattern marks the rule that applies
// where no other does, which is write.
type FileRule struct {
	// Pattern is anchored as in .gitignore, and covers all beneath a folder
	// that it matches.
	Pattern  string
	Level    Level
	Priority int
	// Except lists patterns for what the rule leaves alone.
	Except []string
	// ExceptSource makes a none or view rule leave a project's own files alone, as
	// the presets' rules do. See [Policy.Sparing].
	ExceptSource bool
}

// String describes the rule for a person.
func (r FileRule) String() string {
	if r.Pattern == "" {
		return "the workspace is write by default"
	}
	return fmt.Sprintf("file rule %s:%s (priority %d)", r.Level, r.Pattern, r.Priority)
}

func (r FileRule) equal(o FileRule) bool {
	return r.Pattern == o.Pattern && r.Level == o.Level && r.Priority == o.Priority &&
		r.ExceptSource == o.ExceptSource && slices.Equal(r.Except, o.Except)
}

// FileRules are a policy's rules for one workspace. They are immutable, and do
// not include the ring: ring 3 writes nothing, whatever they say.
type FileRules struct {
	ranked []rankedRule // the best first, and the default last
	root   *pathrules.Dir
	// spared are the files that lenient judges instead, which lacks the rules with
	// ExceptSource. Both are nil if there are no such files.
	spared  *sparedTree
	lenient *FileRules
}

type rankedRule struct {
	FileRule
	reading string // the pattern, relative to the workspace
	parsed  pathrules.Rule
}

// FileRules returns the rules for the workspace at root, as [Policy.Rooted]
// takes it.
func (p *Policy) FileRules(root string, aliases ...string) (*FileRules, error) {
	q, err := p.Rooted(root, aliases...)
	if err != nil {
		return nil, err
	}
	return q.compileRules(), nil
}

// Rules returns the [[files]] rules as they were written.
func (p *Policy) Rules() []FileRule {
	rules := slices.Clone(p.rules)
	for i := range rules {
		rules[i].Except = slices.Clone(rules[i].Except)
	}
	return rules
}

// RootAliases returns the other names that [Policy.Rooted] was given for the
// workspace, by which a file rule may name a path in it.
func (p *Policy) RootAliases() []string {
	return slices.DeleteFunc(p.rootNames(), func(name string) bool { return name == p.sandbox.Root })
}

// inWorkspace rewrites a pattern that starts with the workspace's host path.
func (p *Policy) inWorkspace(pattern string) (string, bool) {
	for _, root := range p.rootNames() {
		// A user who pastes a path does not escape its brackets.
		for _, prefix := range []string{pathrules.Quote(root), root} {
			if root != "/" && hostpath.Within(pattern, prefix) {
				return cmp.Or(pattern[len(prefix):], "/"), true
			}
		}
	}
	return pattern, false
}

func (p *Policy) compileRules() *FileRules {
	rules := p.rank(p.rules)
	if len(p.spared) > 0 {
		rules.spare(p.spared, p.lenientRules())
	}
	return rules
}

// rank compiles rules for p's workspace.
func (p *Policy) rank(written []FileRule) *FileRules {
	var ranked []rankedRule
	for _, rule := range written {
		parsed := pathrules.Rule{Level: int(rule.Level)}
		for _, except := range rule.Except {
			except, _ = p.inWorkspace(except)
			if pattern, err := pathrules.Parse(except); err == nil {
				parsed.Except = append(parsed.Except, pattern)
			}
		}
		relative, onHost := p.inWorkspace(rule.Pattern)
		readings := []string{relative}
		// In a workspace at /app, "/app/key" could mean key or app/key. A rule
		// that hides takes both; looking at the files would let them decide.
		if onHost && rule.Level <= LevelView {
			readings = append(readings, rule.Pattern)
		}
		for _, reading := range readings {
			var err error
			if parsed.Pattern, err = pathrules.Parse(reading); err != nil {
				// Only a root whose name cuts an escape in two gets here. Fail closed.
				parsed.Pattern, parsed.Level, rule.Level = pathrules.Pattern{}, int(LevelNone), LevelNone
			}
			ranked = append(ranked, rankedRule{rule, reading, parsed})
		}
	}
	slices.SortFunc(ranked, func(a, b rankedRule) int {
		return cmp.Or(
			cmp.Compare(b.Priority, a.Priority),
			cmp.Compare(b.parsed.Pattern.Class, a.parsed.Pattern.Class),
			cmp.Compare(b.parsed.Pattern.Literals, a.parsed.Pattern.Literals),
			cmp.Compare(a.Level, b.Level),
			strings.Compare(a.Pattern, b.Pattern),
		)
	})
	rules := make([]pathrules.Rule, len(ranked))
	for i, r := range ranked {
		rules[i] = r.parsed
	}
	fallback := rankedRule{FileRule: FileRule{Level: LevelWrite}}
	return &FileRules{ranked: append(ranked, fallback), root: pathrules.Root(rules, int(LevelWrite))}
}

func (r *FileRules) lookup(rel string, isDir bool) *rankedRule {
	if rel = path.Clean(rel); rel == ".." || strings.HasPrefix(rel, "../") {
		return &rankedRule{FileRule: FileRule{Pattern: "..", Level: LevelNone}}
	}
	if rel == "." {
		rel = ""
	}
	rel = strings.TrimPrefix(rel, "/")
	if r.spared.holds(rel, isDir) {
		return r.lenient.lookup(rel, isDir)
	}
	return &r.ranked[r.root.Lookup(rel, isDir)]
}

// Level returns the level of a path relative to the workspace; "" and "." are
// the workspace itself. A symlink is not a folder. A folder that is none must
// still be shown if something in it is not: see [Dir.Reachable].
func (r *FileRules) Level(rel string, isDir bool) Level { return r.lookup(rel, isDir).Level }

// Winner returns the rule that decides [FileRules.Level].
func (r *FileRules) Winner(rel string, isDir bool) FileRule {
	rule := r.lookup(rel, isDir).FileRule
	rule.Except = slices.Clone(rule.Except)
	return rule
}

// Dir is a position in a walk of the workspace. It is an immutable value, safe
// to hand to other goroutines, and judges a name without its folder's path.
type Dir struct {
	rules *FileRules
	state *pathrules.Dir
	// spared is nil unless the folder leads to a spared file.
	spared *sparedTree
}

// Root returns the position at the top of the workspace.
func (r *FileRules) Root() Dir { return Dir{r, r.root, r.spared} }

// Enter returns the position in a subfolder.
func (d Dir) Enter(name string) Dir {
	return Dir{d.rules, d.state.Enter(name), d.spared.folder(name)}
}

// Level returns the level of the folder itself.
func (d Dir) Level() Level {
	if d.spared != nil {
		return d.spared.lenient.Level()
	}
	return d.rules.ranked[d.state.Winner()].Level
}

// File returns the level of an entry that is not a folder.
func (d Dir) File(name string) Level {
	if d.spared != nil && d.spared.files[name] {
		return d.spared.lenient.File(name)
	}
	return d.rules.ranked[d.state.File(name)].Level
}

// Bounds returns levels between which the folder and all that is or could be
// beneath it lie. They may be wider than needed, never narrower.
func (d Dir) Bounds() (least, most Level) {
	lo, hi := d.state.Bounds()
	if d.spared == nil {
		return Level(lo), Level(hi)
	}
	least, most = d.spared.lenient.Bounds()
	return min(least, Level(lo)), max(most, Level(hi))
}

// Uniform reports whether all beneath the folder has the folder's own level, so
// that a walk can stop here.
func (d Dir) Uniform() bool {
	least, most := d.Bounds()
	return least == most
}

// Reachable reports whether the folder or something beneath it may be visible.
func (d Dir) Reachable() bool {
	_, most := d.Bounds()
	return most > LevelNone
}

// Bind is a path whose level, read or write, differs from its folder's.
type Bind struct {
	// Path is relative to the workspace, which is itself ".". It may not exist.
	Path     string
	Writable bool
	// FolderOnly is set if a plain file at Path keeps its folder's level.
	FolderOnly bool
}

// Binds returns the mounts, parents first, that enforce the rules on a writable
// workspace. It reports false if mounts alone cannot: when a rule hides
// something, or matches in places that only a walk would find.
func (r *FileRules) Binds() (binds []Bind, ok bool) {
	top := r.Root()
	if top.Level() < LevelRead || r.spared != nil {
		return nil, false
	}
	if top.Level() == LevelRead {
		binds = append(binds, Bind{Path: "."})
	}
	if top.Uniform() {
		return binds, true
	}
	var paths []string
	for _, rule := range r.ranked[:r.root.Winner()] {
		rel, fixed := rule.parsed.Pattern.Path()
		if !fixed || rule.Level < LevelRead || len(rule.Except) > 0 {
			return nil, false
		}
		paths = append(paths, rel)
	}
	slices.Sort(paths)
	for _, rel := range slices.Compact(paths) {
		around, folder, file := r.Level(path.Dir(rel), true), r.Level(rel, true), r.Level(rel, false)
		if folder != around {
			binds = append(binds, Bind{Path: rel, Writable: folder == LevelWrite, FolderOnly: file == around})
		} else if file != around {
			return nil, false
		}
	}
	return binds, true
}
