package gitmeta

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/aside"
	"github.com/isolate/isolate/internal/hostpath"
)

// Scope says where commands can write. Its paths hold no symlinks.
type Scope struct {
	// Root is the workspace, or empty.
	Root string
	// Others are the other folders that commands see, and Writable those of them
	// that they can change.
	Others, Writable []string
	// Lifted are the paths that the user has made writable by name.
	Lifted []string
	// Environ is the host's.
	Environ []string
	// Memos, unless empty, is a folder of isolate's own, which spares later surveys
	// reading a large index again.
	Memos string
}

// A Guard knows how things stood before commands ran.
type Guard struct {
	// Protected are the paths to make read-only, as git names them: there may be
	// symlinks on the way, and some do not exist.
	Protected []string
	// Redacted are the config files that hold credentials.
	Redacted []Redacted
	// Freed are those of Scope.Lifted that would otherwise be protected.
	Freed []string

	facts
	user  user
	memos string
	// resolved are the protected paths without symlinks, and passed the symlinks.
	resolved, passed []string
	// configs holds each file that was read, with its includes.
	configs map[string][]entry
	// ended, unless 0, is when the sandbox of a killed launcher was gone.
	ended int64
	// checked has the folders that the last check visited.
	checked map[string]bool
	// remotes are for [Guard.Remotes].
	remotes []string
}

// Redacted is a file, and the text to show in its place.
type Redacted struct{ Path, Text string }

// Survey finds what git on the host would run or obey in the scope.
func Survey(scope Scope) *Guard {
	g := &Guard{facts: make(facts), user: user{scope.Environ}, memos: scope.Memos, configs: make(map[string][]entry)}
	g.set(factStart, "", fmt.Sprint(fileClock()))
	for _, dir := range scope.Writable {
		g.set(factWritable, dir, "")
	}
	if scope.Root != "" {
		g.set(factWritable, scope.Root, "")
		g.set(factRoot, "", scope.Root)
	}
	for _, path := range scope.Lifted {
		g.set(factExplicit, path, "")
	}

	for _, file := range g.user.configFiles() {
		for _, e := range g.guardConfig(file, 0) {
			for _, path := range namedPaths(e) {
				g.noteRelative(path, "user")
			}
		}
	}
	if scope.Root != "" {
		if r, ok := enclosingRepo(scope.Root); ok {
			g.surveyRepo(r)
			g.surveyEnclosing(r.tree)
		}
		g.surveyNested(scope.Root)
		if looksLikeGitFolder(scope.Root) && !exists(scope.Root+"/.git") {
			g.surveyRepo(repoAt(scope.Root, ""))
		}
	}
	for _, dir := range slices.Concat(scope.Writable, scope.Others) {
		if r, ok := openRepo(dir); ok {
			g.surveyRepo(r)
		} else if looksLikeGitFolder(dir) {
			g.surveyRepo(repoAt(dir, ""))
		}
	}
	return g
}

// IsProtected reports whether a path relative to the root, which need not exist,
// is one that commands may not create, change or remove. It is false for the
// folders above such a path, though removing one would remove that too.
func (g *Guard) IsProtected(rel string) bool { return g.Covers(filepath.Join(g.root(), rel)) }

// Covers is [Guard.IsProtected] for an absolute path without symlinks.
func (g *Guard) Covers(path string) bool {
	return !g.explicitlyWritable(path) && hostpath.WithinAny(path, g.resolved) || slices.Contains(g.passed, path)
}

// HoldsProtected reports whether a protected path lies beneath rel, which may
// then be neither removed nor replaced by anything but a folder.
func (g *Guard) HoldsProtected(rel string) bool {
	dir := filepath.Join(g.root(), rel)
	return slices.ContainsFunc(slices.Concat(g.resolved, g.passed), func(path string) bool { return path != dir && hostpath.Within(path, dir) })
}

func (g *Guard) surveyRepo(r repo) {
	if r.tree != "" && !g.has(factTree, r.tree) {
		g.set(factTree, r.tree, "")
		if st, _ := lstat(r.tree + "/.git"); st.Mode&unix.S_IFMT != unix.S_IFDIR {
			if isFolder(r.tree + "/.git") {
				g.protect(r.tree + "/.git/config") // which holds the symlink in place
			} else {
				g.protect(r.tree + "/.git")
				// The pointer's own text may lead through symlinks.
				g.protect(readPath(r.tree+"/.git", "gitdir: ") + "/commondir")
			}
		}
		defer g.surveyGitlinks(r)
	} else if g.has(factGitFolder, r.dir) {
		return
	}
	g.set(factGitFolder, r.dir, "")
	g.surveySteps(r.dir)
	g.noteAlternates(r.dir)
	g.protect(r.dir + "/commondir")
	if r.isLinked() {
		g.protect(r.dir + "/gitdir")
	}
	g.surveySettings(r)
	if r.common != r.dir {
		g.surveyRepo(repo{dir: r.common, common: r.common})
	}
	g.surveyTwins(r.dir)
}

// surveyEnclosing protects what the repositories around tree would run from the scope.
func (g *Guard) surveyEnclosing(tree string) {
	for dir := tree; filepath.Dir(dir) != dir; {
		dir = filepath.Dir(dir)
		if r, ok := openRepo(dir); ok {
			g.surveySettings(r)
		}
	}
}

func (g *Guard) surveySettings(r repo) {
	var config []entry
	for _, file := range append(g.user.configFiles(), r.common+"/config", r.dir+"/config.worktree") {
		config = append(config, g.guardConfig(file, 0)...)
	}
	g.protectHooks(r.common + "/hooks")
	for _, e := range config {
		g.protectNamed(e, r)
	}
}

// namedPaths returns what a setting has git run: a folder of hooks, or a program
// or the script after its interpreter.
func namedPaths(e entry) (paths []string) {
	switch {
	case e.value == "":
	case e.name() == "core.hookspath":
		dir := strings.TrimRight(e.value, "/")
		// Husky's hooks in .husky/_ only call those in .husky.
		if parent := filepath.Dir(dir); filepath.Base(parent) == ".husky" {
			return []string{parent, dir}
		}
		return []string{dir}
	case runsProgram(e):
		words := strings.Fields(strings.TrimPrefix(e.value, "!"))
		for _, word := range words[:min(2, len(words))] {
			if strings.Contains(word, "/") {
				paths = append(paths, strings.Trim(word, `"'`))
			}
		}
	}
	return paths
}

func (g *Guard) protectNamed(e entry, r repo) {
	for _, named := range namedPaths(e) {
		g.noteRelative(named, "")
		switch path := g.user.expand(cmp.Or(r.tree, r.dir), named); {
		case e.name() == "core.hookspath":
			g.protectHooks(path)
		case exists(path) && !isFolder(path):
			g.protect(path)
		}
	}
}

func (g *Guard) noteRelative(path, by string) {
	if filepath.IsLocal(path) && path[0] != '~' && !g.has(factRelative, path) {
		g.set(factRelative, path, by)
	}
}

// runsProgram reports whether everyday git commands run a setting's value.
func runsProgram(e entry) bool {
	switch e.name() {
	case "core.fsmonitor", "core.sshcommand", "core.editor", "core.pager", "diff.external", "gpg.program", "credential.helper",
		"filter.*.clean", "filter.*.smudge", "filter.*.process", "diff.*.textconv", "diff.*.command", "merge.*.driver", "hook.*.command":
		return true
	}
	return false
}

func (g *Guard) surveyGitlinks(r repo) {
	if !g.writable(r.tree) && !hostpath.Within(g.root(), r.tree) {
		return
	}
	stamp, memo := stampOf(r.dir+"/index"), g.memoFor(r.dir+"/index")
	if known, err := readText(memo); err == nil && known == stamp {
		g.set(factPlainIndex, r.dir, stamp)
		return
	}
	links, split, err := r.gitlinks()
	if err == nil && len(links) == 0 && !split {
		g.set(factPlainIndex, r.dir, stamp)
		if memo != "" && os.MkdirAll(g.memos, 0o700) == nil {
			_ = os.WriteFile(memo, []byte(stamp), 0o600) // without it, the next run reads the index again
		}
	}
	for _, link := range links {
		if tree := realPath(r.tree + "/" + link); g.writable(tree) {
			if sub, ok := openRepo(tree); ok {
				g.surveyRepo(sub)
			}
		}
	}
}

// memoFor returns the file that remembers that an index has no gitlink, or "". An
// index that was just written could change again within the clock's tick.
func (g *Guard) memoFor(index string) string {
	const worthwhile = 256 << 10 // reading this much takes 0.2 ms
	st, _ := lstat(index)
	if g.memos == "" || st.Size < worthwhile || time.Since(time.Unix(st.Ctim.Unix())) < 50*time.Millisecond {
		return ""
	}
	return g.memos + "/" + digest(index)
}

// surveyTwins covers the git folders of submodules and linked worktrees.
func (g *Guard) surveyTwins(dir string) {
	for _, module := range moduleFolders(dir+"/modules", subfolders, 0) {
		g.surveyTwin(module, configuredTree(module))
	}
	for _, linked := range subfolders(dir + "/worktrees") {
		if noted := g.noteRemovable(linked); noted {
			continue
		}
		tree := realPath(filepath.Dir(readPath(linked+"/gitdir", "")))
		if g.has(factGitFolder, linked) || g.writable(tree) {
			g.surveyTwin(linked, tree)
			continue
		}
		// Its work tree is out of sight, so git inside would prune it.
		g.set(factGitFolder, linked, "")
		g.protect(linked)
		g.guardConfig(linked+"/config.worktree", 0)
	}
}

func (g *Guard) surveyTwin(dir, tree string) {
	if r, ok := openRepo(tree); tree != "" && ok && r.dir == dir {
		g.surveyRepo(r)
	} else {
		g.surveyRepo(repoAt(dir, ""))
	}
}

// guardConfig protects a config file and all that it includes, whatever the
// conditions, since commands can change the branch. It returns their entries.
func (g *Guard) guardConfig(file string, depth int) []entry {
	if all, seen := g.configs[file]; seen || depth > maxIncludeDepth {
		return all
	}
	g.configs[file] = nil
	path := g.protect(file)
	text, err := readText(file)
	if err != nil {
		return nil
	}
	entries, err := parseConfig(text)
	if path != "" && !g.explicitlyWritable(path) {
		// What follows a syntax error is unread, and could hold anything.
		if clean, changed := withoutSecrets(entries); changed || err != nil || commentsHoldLogin(text) {
			g.redact(path, formatConfig("isolate has left out the credentials.", clean))
		}
		if g.writable(path) {
			g.set(factConfig, path, riskyDigests(entries))
		}
	}
	all := slices.Clone(entries)
	for _, e := range entries {
		if e.includes() {
			all = append(all, g.guardConfig(g.user.expand(filepath.Dir(file), e.value), depth+1)...)
		}
	}
	g.configs[file] = all
	return all
}

// redact also covers the file's earlier versions that a check has moved aside.
func (g *Guard) redact(path, text string) {
	g.Redacted = append(g.Redacted, Redacted{path, text})
	for _, e := range hostpath.List(filepath.Dir(path)) {
		if old := filepath.Join(filepath.Dir(path), e.Name()); strings.HasPrefix(old, path+aside.Mark) && e.Type().IsRegular() {
			g.Redacted = append(g.Redacted, Redacted{old, text})
		}
	}
}

// commentsHoldLogin finds a remote that was commented out with its token.
func commentsHoldLogin(text string) bool { return withoutLogins(text) != text }

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

func (e entry) digest() string {
	return digest(e.section + "\x00" + e.subsection + "\x00" + e.key + "\x00" + e.value)
}

// riskyDigests lets a record know the user's own settings without holding them.
func riskyDigests(entries []entry) string {
	var digests []string
	for _, e := range entries {
		if !e.inert() {
			digests = append(digests, e.digest())
		}
	}
	return strings.Join(digests, " ")
}

// protectHooks also covers scripts elsewhere that the hooks are symlinks to.
func (g *Guard) protectHooks(dir string) {
	if path := g.protect(dir); path == "" || g.explicitlyWritable(path) {
		return
	}
	for _, e := range hostpath.List(dir) {
		if e.Type()&^0o777 != 0 && !e.IsDir() {
			g.protect(dir + "/" + e.Name())
		}
	}
}

// protect returns the path without symlinks, or "" if nothing is there.
func (g *Guard) protect(path string) string {
	r, err := hostpath.Resolve(path)
	reached := g.writable(r.Path)
	for _, link := range r.Links {
		if g.writable(link.Path) && !g.explicitlyWritable(r.Path) {
			reached, g.passed = true, append(g.passed, link.Path)
		}
	}
	switch {
	case !reached:
	case err != nil:
		// A command could open the locked folder or mend the loop. Mounting it fails,
		// which stops the run.
		g.Protected = append(g.Protected, path)
	case g.has(factExplicit, r.Path):
		g.Freed = append(g.Freed, r.Path)
	case g.has(factInode, r.Path) && len(r.Links) == 0, g.has(factAbsent, r.Path):
	default:
		g.Protected, g.resolved = append(g.Protected, path), append(g.resolved, r.Path)
		if st, _ := lstat(r.Path); r.Missing != "" {
			g.set(factAbsent, r.Path, r.Missing)
		} else if g.writable(r.Path) {
			g.set(factInode, r.Path, fmt.Sprint(st.Ino))
		}
	}
	if err != nil || r.Missing != "" {
		return ""
	}
	return r.Path
}

// stampOf changes whenever the file does.
func stampOf(path string) string {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return ""
	}
	return fmt.Sprint(st.Ino, st.Size, st.Ctim.Nano())
}
