package gitmeta

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// user finds the files of the user's own.
type user struct{ environ []string }

func (u user) home() string { return getenv(u.environ, "HOME") }

func (u user) configFolder() string {
	return cmp.Or(getenv(u.environ, "XDG_CONFIG_HOME"), u.home()+"/.config") + "/git"
}

// configFiles are in the order in which git reads them.
func (u user) configFiles() []string {
	var files []string
	if getenv(u.environ, "GIT_CONFIG_NOSYSTEM") == "" {
		files = append(files, cmp.Or(getenv(u.environ, "GIT_CONFIG_SYSTEM"), "/etc/gitconfig"))
	}
	if global := getenv(u.environ, "GIT_CONFIG_GLOBAL"); global != "" {
		files = append(files, global)
	} else {
		files = append(files, u.configFolder()+"/config", u.home()+"/.gitconfig")
	}
	return slices.DeleteFunc(files, func(file string) bool { return !filepath.IsAbs(file) })
}

// expand makes a path from a config file absolute.
func (u user) expand(dir, path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return u.home() + "/" + rest
	}
	return from(dir, path)
}

const maxIncludeDepth = 10 // as in git

func (e entry) includes() bool {
	return e.key == "path" && e.value != "" && (e.section == "include" || e.section == "includeif")
}

// settings returns the user's config as it applies in r.
func (u user) settings(r repo) (all []entry) {
	budget := 100 // files may include each other
	var read func(file string, depth int)
	read = func(file string, depth int) {
		entries, _ := readConfig(file)
		for _, e := range entries {
			if !e.includes() {
				all = append(all, e)
				continue
			}
			budget--
			if budget > 0 && depth < maxIncludeDepth && (e.section == "include" || u.holds(e.subsection, file, r)) {
				read(u.expand(filepath.Dir(file), e.value), depth+1)
			}
		}
	}
	for _, file := range u.configFiles() {
		read(file, 0)
	}
	return all
}

// holds evaluates the condition of an includeIf in file.
func (u user) holds(condition, file string, r repo) bool {
	kind, pattern, _ := strings.Cut(condition, ":")
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	switch {
	case r.dir == "":
	case kind == "gitdir" || kind == "gitdir/i":
		pattern = u.gitdirPattern(pattern, file)
		if kind == "gitdir/i" {
			return wildmatch(strings.ToLower(pattern), strings.ToLower(r.dir))
		}
		return wildmatch(pattern, r.dir)
	case kind == "onbranch":
		head, _ := readText(r.dir + "/HEAD")
		branch, ok := strings.CutPrefix(strings.TrimSpace(head), "ref: refs/heads/")
		return ok && wildmatch(pattern, branch)
	case kind == "hasconfig":
		pattern, ok := strings.CutPrefix(pattern, "remote.*.url:")
		config, _ := readConfig(r.common + "/config")
		return ok && slices.ContainsFunc(config, func(e entry) bool { return e.name() == "remote.*.url" && wildmatch(pattern, e.value) })
	}
	return false
}

// gitdirPattern returns the pattern of a gitdir condition in file, in a form that means the same
// in any file and with any home.
func (u user) gitdirPattern(pattern, file string) string {
	if rest, ok := strings.CutPrefix(pattern, "~/"); ok {
		return realPath(u.home()) + "/" + rest
	}
	if rest, ok := strings.CutPrefix(pattern, "./"); ok {
		return filepath.Dir(realPath(file)) + "/" + rest
	}
	if !filepath.IsAbs(pattern) {
		return "**/" + pattern
	}
	return pattern
}

// wildmatch matches a path against one of git's globs, which have no braces, and
// in which "a/**" does not match "a".
func wildmatch(pattern, path string) bool {
	if strings.HasSuffix(pattern, "/**") {
		pattern += "/*"
	}
	pattern = strings.ReplaceAll(strings.ReplaceAll(pattern, `\{`, "{"), `\}`, "}")
	matched, _ := doublestar.Match(strings.ReplaceAll(strings.ReplaceAll(pattern, "{", `\{`), "}", `\}`), path)
	return matched
}

func (u user) ignoreFile(settings []entry) string {
	return u.expand("/", cmp.Or(lastValue(settings, "core", "excludesfile"), u.configFolder()+"/ignore"))
}
