package gitmeta

import (
	"path/filepath"
	"slices"
	"strings"
)

// A Remote is one URL of a repository's remote.
type Remote struct {
	Name string
	// Path is absolute if the URL is a path on this machine, and otherwise empty.
	Path string
}

// Remotes returns the remotes in the config file of the repository whose work tree is tree.
// That file must be one of shown, since a command can point .git at any repository of the
// host. It follows no include, and does not look at the paths that it returns.
func Remotes(tree string, shown []string) (remotes []Remote) {
	r, ok := openRepo(tree)
	if !ok || !slices.Contains(shown, r.common+"/config") {
		return nil
	}
	entries, _ := readConfig(r.common + "/config") // git itself reports a broken file
	for _, e := range entries {
		if name := e.name(); name == "remote.*.url" || name == "remote.*.pushurl" {
			remotes = append(remotes, Remote{Name: e.subsection, Path: localPath(tree, e.value)})
		}
	}
	return remotes
}

// localPath returns the path that url stands for, or "". To git, a colon before the first
// slash ends a scheme or a host, and a leading tilde is a home.
func localPath(tree, url string) string {
	url = strings.TrimPrefix(url, "file://")
	if first, _, _ := strings.Cut(url, "/"); url == "" || url[0] == '~' || strings.Contains(first, ":") {
		return ""
	}
	return filepath.Clean(from(tree, url))
}
