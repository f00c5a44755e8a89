package gitmeta

import (
	"path/filepath"
)

// These serve a sandbox that is running, while git on the host goes on working.

// ConfigFiles returns the config files that the survey read, without symlinks, but for
// those that the user has made writable by name.
func (g *Guard) ConfigFiles() (files []string) {
	for file, entries := range g.configs {
		if entries == nil {
			continue
		}
		if path := realPath(file); path != "" && !g.explicitlyWritable(path) {
			files = append(files, path)
		}
	}
	return files
}

// WithoutCredentials returns the text to show in the place of a config file, and false if
// the file holds none and can be shown as it is.
func WithoutCredentials(file string) (shown string, needed bool) {
	text, err := readText(file)
	if err != nil {
		return "", false
	}
	return redactConfig(text)
}

func redactConfig(text string) (shown string, needed bool) {
	entries, err := parseConfig(text)
	clean, changed := withoutSecrets(entries)
	// What follows a syntax error is unread, and could hold anything.
	if !changed && err == nil && !commentsHoldLogin(text) {
		return "", false
	}
	return formatConfig("isolate has left out the credentials.", clean), true
}

// LinkedWorktree returns the work tree of a folder in a git folder's "worktrees". It is
// believed only if it points back. Otherwise unfinished says whether git may still be
// making it.
func LinkedWorktree(linked string) (tree string, unfinished bool) {
	unfinished = !exists(linked + "/commondir") // which git writes after both pointers
	if pointer := readPath(linked+"/gitdir", ""); pointer != "" {
		if r, ok := openRepo(filepath.Dir(pointer)); ok && r.dir == linked {
			return realPath(r.tree), false
		}
	}
	return "", unfinished
}
