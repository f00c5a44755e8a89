package gitmeta

import (
	"path/filepath"
	"strconv"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
)

// A copier takes from the user's config files what a sandbox gets. It keeps each includeIf, so
// that git decides for the repository and the branch at hand, as it does on the host.
type copier struct {
	user    user
	visible func(path string) bool
	// repo is the one around the workspace dir, if any.
	repo repo
	dir  string
	// included has the text of each file that the copies include, by its path from the first copy.
	included map[string]string
	// budget counts down the includes, since files may include each other.
	budget int
}

// copy returns the harmless settings of a config file and of those that it includes.
func (c *copier) copy(file string, depth int) (settings []entry) {
	entries, _ := readConfig(file)
	for _, e := range entries {
		switch {
		case e.includes():
			settings = append(settings, c.include(e, file, depth)...)
		case e.section == "filter":
			settings = append(settings, c.user.filterInside(e)...)
		case e.section == "alias":
			settings = append(settings, c.user.aliasInside(e))
		case e.isPersonal():
			settings = append(settings, e)
		}
	}
	settings, _ = withoutSecrets(settings)
	return settings
}

// include returns what stands for an include of file.
func (c *copier) include(e entry, file string, depth int) []entry {
	if c.budget--; c.budget <= 0 || depth >= maxIncludeDepth {
		return nil
	}
	target := c.user.expand(filepath.Dir(file), e.value)
	if e.section == "include" {
		return c.copy(target, depth+1)
	}
	condition := e.subsection
	if kind, pattern, _ := strings.Cut(condition, ":"); strings.HasPrefix(kind, "gitdir") {
		pattern = c.user.gitdirPattern(pattern, file)
		if !c.mayMatch(pattern) && !c.user.holds(condition, file, c.repo) {
			return nil // the names that the user goes by elsewhere stay outside
		}
		condition = kind + ":" + pattern
	}
	return c.includeIf(condition, c.copy(target, depth+1))
}

// includeIf returns an include of a new file with the settings, which lies beside the others.
func (c *copier) includeIf(condition string, settings []entry) []entry {
	if len(settings) == 0 || strings.Contains(condition, "\n") {
		return nil
	}
	name := "gitconfig-" + strconv.Itoa(len(c.included)+1)
	c.included[name] = formatEntries(settings)
	return []entry{{section: "includeif", subsection: condition, key: "path", value: name}}
}

// mayMatch reports whether a pattern could match a git folder that commands see.
func (c *copier) mayMatch(pattern string) bool {
	if !filepath.IsAbs(pattern) {
		return true
	}
	if wild := strings.IndexAny(pattern, `*?[\`); wild >= 0 {
		pattern = filepath.Dir(pattern[:wild] + "x")
	}
	top := filepath.Clean(pattern)
	return c.visible(top) || hostpath.Within(c.dir, top)
}

// unseenIncludes returns the settings that a file of the repository's includes from files
// that commands cannot see. Git skips such an include without a word.
func (c *copier) unseenIncludes(file string, depth int) (settings []entry) {
	entries, _ := readConfig(file)
	for _, e := range entries {
		if !e.includes() {
			continue
		}
		switch target := realPath(c.user.expand(filepath.Dir(file), e.value)); {
		case target == "":
		case !c.visible(target):
			settings = append(settings, c.include(e, file, depth)...)
		case e.section == "include" && depth < maxIncludeDepth && c.budget > 0:
			c.budget--
			settings = append(settings, c.unseenIncludes(target, depth+1)...)
		}
	}
	return settings
}

// copyOfRepository returns the unseen includes of the repository, for that repository alone.
func (c *copier) copyOfRepository() []entry {
	if c.repo.common == "" {
		return nil
	}
	literal := c.repo.dir
	for _, special := range [...]string{`\`, "*", "?", "["} {
		literal = strings.ReplaceAll(literal, special, `\`+special)
	}
	return c.includeIf("gitdir:"+literal, c.unseenIncludes(c.repo.common+"/config", 0))
}
