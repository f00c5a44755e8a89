package gitmeta

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const todo, strategy, options = "/rebase-merge/git-rebase-todo", "/rebase-merge/strategy", "/sequencer/opts"

// surveySteps notes the exec lines of a rebase that the user has under way.
func (g *Guard) surveySteps(dir string) {
	text, _ := readText(dir + todo)
	var digests []string
	for line := range strings.Lines(text) {
		if step := strings.TrimSpace(line); isExec(step) {
			digests = append(digests, digest(step))
		}
	}
	if len(digests) > 0 {
		g.set(factSteps, dir, strings.Join(digests, " "))
	}
}

// sequence looks at what `git rebase --continue` and its kin would run.
func (c *check) sequence(dir string) {
	for _, name := range [...]string{todo, strategy, options} {
		path, folder := dir+name, filepath.Dir(dir+name)
		st, ok := lstat(folder)
		if ok && st.Mode&unix.S_IFMT == unix.S_IFLNK {
			c.moveAside(folder, "git would take the steps of a rebase from there", "")
		}
		c.unlock(folder)
		if !ok || !exists(path) || !c.changed(path) && !c.changed(folder) {
			continue
		}
		text, err := readText(path)
		if file, _ := lstat(path); err != nil || file.Mode&unix.S_IFMT != unix.S_IFREG {
			c.moveAside(path, "it is not a plain file", "")
			continue
		}
		switch name {
		case todo:
			if rest := withoutNewExec(text, strings.Fields(c.get(factSteps, dir))); rest != text {
				c.moveAside(path, "`git rebase --continue` would run its exec lines", rest+"\n")
			}
		case strategy:
			if !builtInStrategy(strings.TrimSpace(text)) {
				c.moveAside(path, "git would run the merge strategy that it names", "")
			}
		case options:
			if entries, err := parseConfig(text); err != nil || !builtInStrategy(lastValue(entries, "options", "strategy")) {
				c.moveAside(path, "git would run the merge strategy that it names", "")
			}
		}
	}
}

func builtInStrategy(name string) bool {
	return slices.Contains([]string{"", "ort", "recursive", "resolve", "octopus", "ours", "subtree"}, name)
}

func isExec(step string) bool { return strings.HasPrefix(step, "x") || strings.HasPrefix(step, "exec") }

func withoutNewExec(steps string, known []string) string {
	var kept strings.Builder
	for line := range strings.Lines(steps) {
		if step := strings.TrimSpace(line); !isExec(step) || slices.Contains(known, digest(step)) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}
