package masking

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/masks"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// To git inside, a masked file looks emptied, and `git add -A` would record that. So git is
// given a longer info/exclude, which has the untracked masks, and a longer info/attributes,
// which passes each tracked one through this filter. The filter answers with what is staged.
// Since `git diff` passes no empty file through a filter, its driver makes both sides empty.
// All worktrees share the attributes, so the filter says when it meets a file that is not masked.
//
// Setting skip-worktree would be simpler, but the index is the host's, and git on the host
// would then overlook real changes.
const keepStaged = `[filter "isolate-mask"]
	clean = "cat >/dev/null; test ! -s %f || git cat-file blob :0:%f | cmp -s - %f || printf 'isolate: git passes over the change to %%s, which is masked in another worktree\\n' %f >&2; git cat-file blob :0:%f"
	smudge = cat
	required = true
[diff "isolate-mask"]
	textconv = true
`

// planGit adds those settings.
func (m *Masks) planGit(l *plan.Plan) error {
	byTree := map[string][]laid{}
	for _, mask := range m.laid {
		if mask.Tree != "" && !mask.isDir {
			byTree[mask.Tree] = append(byTree[mask.Tree], mask)
		}
	}
	for top, files := range byTree {
		if tree, ok := gitmeta.OpenWorkTree(top); ok && l.Visible(tree.Objects()) {
			if err := m.planTree(l, top, tree, files); err != nil {
				return err
			}
		}
	}
	for i, mask := range m.laid {
		if mask.Tree == "" && hostpath.Within(mask.Path, l.Root) {
			m.laid[i].Tree = l.Root // a command may run git init
			m.git.watch(l.Root + "/.git/index")
		}
	}
	if tracked := m.names(l, func(mask laid) bool { return mask.Blob != nil }); tracked != "" {
		l.AddGitConfig(keepStaged)
		l.Noticef("git tracks what is masked: %s\n  the history shows what was committed\n  git inside records no change, but diff --stat counts one, and stash and reset --hard fail to rewrite the file", tracked)
	}
	return nil
}

func (m *Masks) planTree(l *plan.Plan, top string, tree gitmeta.WorkTree, files []laid) error {
	var exclude, attributes strings.Builder
	tracked, ignore := map[string]bool{}, gitmeta.NewIgnore(top, l.Caller.Environ)
	for _, mask := range files {
		file := mask.Path[len(top)+1:]
		if mask.Blob != nil {
			tracked[file] = true
			fmt.Fprintf(&attributes, "%s filter=isolate-mask diff=isolate-mask -text -ident -working-tree-encoding\n", quote("/"+literal(file)))
		} else if !ignore.Excludes(file) {
			fmt.Fprintln(&exclude, excludeLine(file, mask.Pattern))
		}
	}
	m.git.watch(tree.Index())
	if err := extend(l, tree.Info("exclude"), exclude.String()); err != nil {
		return err
	}
	if mode := l.Policy.Sandbox().Writes; len(tracked) > 0 && l.Writable(tree.Index()) && mode != policy.WritesKeep && mode != policy.WritesDiscard {
		// If this fails, git status lists the files, and still git records nothing.
		_ = tree.ForgetSizes(tracked)
	}
	return extend(l, tree.Info("attributes"), attributes.String())
}

// excludeLine returns the line that has git pass over a file. Where the mask's pattern applies
// at any depth, so does the line, which then holds after the folders above are renamed.
func excludeLine(file, pattern string) string {
	names := strings.Split(file, "/")
	for i, name := range names {
		if matches, _ := path.Match(pattern, name); matches { // a pattern that it cannot read matches nothing
			return "**/" + literal(strings.Join(names[i:], "/"))
		}
	}
	return "/" + literal(file)
}

// extend shows commands one of git's files with lines added. A missing one is made, empty,
// for the mount to lie on.
func extend(l *plan.Plan, file, lines string) error {
	if lines == "" || !l.Visible(file) {
		return nil
	}
	text, err := gitmeta.ReadOrCreate(file)
	if err != nil {
		if !l.Writable(filepath.Dir(filepath.Dir(file)) + "/index") {
			return nil // git inside can record nothing
		}
		return fmt.Errorf("cannot keep git from recording masked files: %s", report.Printable(err.Error()))
	}
	l.Add(nsinit.Mount{Kind: nsinit.Mask, Target: file, Source: text + "\n" + lines})
	return nil
}

// literal returns a pattern of git's that matches just the path. No line can hold a newline,
// so that stands as a wildcard.
func literal(path string) string {
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, ` `, `\ `, "\n", "?", "\r", "?").Replace(path)
}

// quote writes a pattern for an attributes file.
func quote(pattern string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(pattern) + `"`
}

// gitCheck finds what git has recorded in spite of those settings, as after `git add --force`.
type gitCheck struct {
	mu sync.Mutex
	// indexes has the state of each index file at the last check.
	indexes  map[string]unix.Stat_t
	reported map[string]bool
}

func (c *gitCheck) watch(index string) {
	if c.indexes == nil {
		c.indexes, c.reported = map[string]unix.Stat_t{}, map[string]bool{}
	}
	c.indexes[index] = stateOf(index)
}

func (c *gitCheck) anyChanged() (changed bool) {
	for index, before := range c.indexes {
		c.indexes[index] = stateOf(index)
		changed = changed || c.indexes[index] != before
	}
	return changed
}

func stateOf(file string) (st unix.Stat_t) {
	_ = unix.Lstat(file, &st) // a missing file has the zero state
	st.Atim = unix.Timespec{}
	return st
}

// CheckGit reports each masked file that git's index has newly as empty, though it is not.
func (m *Masks) CheckGit() {
	if m == nil {
		return
	}
	m.git.mu.Lock()
	defer m.git.mu.Unlock()
	if !m.git.anyChanged() {
		return
	}
	byTree := map[string]map[string]bool{}
	for _, mask := range m.laid {
		file := m.now(mask)
		info, err := os.Lstat(file)
		if err != nil || mask.isDir || info.Size() == 0 || mask.Blob != nil && isEmpty(*mask.Blob) || m.git.reported[file] || mask.Tree == "" || !hostpath.Within(file, mask.Tree) {
			continue
		}
		if byTree[mask.Tree] == nil {
			byTree[mask.Tree] = map[string]bool{}
		}
		byTree[mask.Tree][file[len(mask.Tree)+1:]] = true
	}
	for top, files := range byTree {
		for file, blob := range masks.Staged(top, func(file string) bool { return files[file] }) {
			if isEmpty(blob) {
				m.git.reported[top+"/"+file] = true
				m.recorder.Violated(report.Violation{
					Kind: report.KindProtectedFile, Category: "git_masked", Target: top + "/" + file,
					Detail: "git has recorded " + file + " as empty, because it is masked",
					Hint:   "the file is whole on the host; correct the index there, and any commit that was made",
				})
			}
		}
	}
}

func isEmpty(blob gitmeta.Blob) bool { return blob.Is(strings.NewReader(""), 0) }
