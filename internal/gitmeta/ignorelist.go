package gitmeta

import (
	"slices"
	"strings"
)

// IgnoreTexts returns the patterns that start at a folder: those of its .gitignore,
// and, if it is the top of a work tree, those of the user and of the repository.
func IgnoreTexts(dir string, environ []string) (own, general string) {
	own, _ = readText(dir + "/.gitignore") // git too passes over what it cannot read
	if r, ok := openRepo(dir); ok {
		u := user{environ}
		config, _ := readConfig(r.common + "/config")
		users, _ := readText(u.ignoreFile(append(u.settings(r), config...)))
		exclude, _ := readText(r.common + "/info/exclude")
		general = users + "\n" + exclude
	}
	return own, general
}

// IgnoreList is the patterns of one file. Unlike [Ignore], it consults neither the index
// nor other files, so nothing but its own text can take a path out of it.
type IgnoreList struct{ rules []ignoreRule }

// ParseIgnoreList reads the text of a .gitignore.
func ParseIgnoreList(text string) IgnoreList { return IgnoreList{parseIgnore(text)} }

// Covers reports whether the list excludes a file or one of its folders. The path is
// relative to the folder that the patterns start at.
func (l IgnoreList) Covers(file string) bool {
	parts := strings.Split(file, "/")
	for n := range parts {
		rel, folder := strings.Join(parts[:n+1], "/"), n < len(parts)-1
		for _, rule := range slices.Backward(l.rules) {
			if (folder || !rule.folderOnly) && wildmatch(rule.glob, rel) {
				if !rule.negated {
					return true
				}
				break
			}
		}
	}
	return false
}
