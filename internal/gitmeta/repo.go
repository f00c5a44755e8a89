package gitmeta

import (
	"fmt"
	"path/filepath"

	"github.com/isolate/isolate/internal/hostpath"
)

// repo is a repository as git would find it. Its paths hold no symlinks.
type repo struct {
	// tree is empty where no work tree is known.
	tree string
	// dir has HEAD and the index. common has the config and the hooks, and is
	// another folder only for a linked worktree.
	dir, common string
}

// openRepo believes what tree's .git says, which will do for reading but not for
// mounting.
func openRepo(tree string) (repo, bool) {
	dir := tree + "/.git"
	if !exists(dir) {
		return repo{}, false
	}
	if !isFolder(dir) {
		dir = readPath(dir, "gitdir: ")
	}
	if dir = realPath(dir); dir == "" {
		return repo{}, false
	}
	return repoAt(dir, tree), true
}

func repoAt(dir, tree string) repo {
	r := repo{tree: tree, dir: dir, common: realPath(readPath(dir+"/commondir", ""))}
	if r.common == "" {
		r.common = dir
	}
	return r
}

// enclosingRepo returns the repository that git would use in dir.
func enclosingRepo(dir string) (repo, bool) {
	for ; filepath.IsAbs(dir); dir = filepath.Dir(dir) {
		if r, ok := openRepo(dir); ok || dir == "/" {
			return r, ok
		}
	}
	return repo{}, false
}

// isLinked reports whether r has the layout that `git worktree add` makes.
func (r repo) isLinked() bool { return filepath.Dir(r.dir) == r.common+"/worktrees" }

// configuredTree returns the core.worktree of a git folder, as a submodule has.
func configuredTree(dir string) string {
	config, _ := readConfig(dir + "/config")
	own, _ := readConfig(dir + "/config.worktree")
	if tree := lastValue(append(config, own...), "core", "worktree"); tree != "" {
		return realPath(from(dir, tree))
	}
	return ""
}

// looksLikeGitFolder is a little more willing than git is.
func looksLikeGitFolder(dir string) bool {
	return exists(dir+"/HEAD") && (exists(dir+"/commondir") || exists(dir+"/objects") && exists(dir+"/refs"))
}

// moduleFolders returns the git folders beneath a "modules" folder. A submodule's
// name may hold slashes.
func moduleFolders(modules string, list func(string) []string, depth int) (found []string) {
	for _, dir := range list(modules) {
		if exists(dir+"/HEAD") || exists(dir+"/config") && !isFolder(dir+"/config") {
			found = append(found, dir)
		}
		if depth < 32 && !looksLikeGitFolder(dir) {
			found = append(found, moduleFolders(dir, list, depth+1)...)
		}
	}
	return found
}

// subfolders returns the real paths of the folders in dir.
func subfolders(dir string) (paths []string) {
	for _, e := range hostpath.List(dir) {
		if path := realPath(dir + "/" + e.Name()); isFolder(path) && (e.IsDir() || looksLikeGitFolder(path)) {
			paths = append(paths, path)
		}
	}
	return paths
}

// Outside is the git folder of a linked worktree or a submodule.
type Outside struct {
	// Path is empty if the workspace needs no folder but itself.
	Path string
	// Links are the symlinks on the way.
	Links []hostpath.Link
}

// FindOutside returns the folder beyond root that git needs there. The pointer in
// root is only a claim. It is believed if that folder points back, and lies in
// none of the hostile folders, where commands could have written the answer.
func FindOutside(root string, hostile []string) (Outside, error) {
	r, ok := openRepo(root)
	if !ok || hostpath.Within(r.dir, root) {
		return Outside{}, nil
	}
	way, _ := hostpath.Resolve(readPath(root+"/.git", "gitdir: "))
	var back string
	switch {
	case hostpath.WithinAny(r.dir, hostile) || hostpath.WithinAny(r.common, hostile):
		return Outside{Path: r.common}, fmt.Errorf("%s/.git leads to %s, where a sandboxed command could have written", root, r.dir)
	case way.Path != r.dir:
	case !looksLikeGitFolder(r.common) || exists(r.common+"/.git"):
	case r.isLinked():
		if pointer := readPath(r.dir+"/gitdir", ""); filepath.Base(pointer) == ".git" {
			back = realPath(pointer[:len(pointer)-len(".git")])
		}
	case r.dir == r.common:
		back = configuredTree(r.dir)
	}
	if back != root {
		return Outside{Path: r.common}, fmt.Errorf("%s/.git leads to %s, which does not point back", root, r.dir)
	}
	return Outside{Path: r.common, Links: way.Links}, nil
}
