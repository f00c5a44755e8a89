package private

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/report"
)

// installers has a word that each tool leaves in its hooks or in core.hooksPath, and the
// command that installs them.
var installers = [...]struct{ word, command string }{
	{"husky", "npx husky"},
	{"lefthook", "lefthook install"},
	{"pre-commit.com", "pre-commit install"},
	{"SIMPLE_GIT_HOOKS", "npx simple-git-hooks"},
	{"git lfs", "git lfs install"},
}

// installerOf returns the commands that would install hooks with this text, or "".
func installerOf(text string) string {
	var commands []string
	for _, installer := range installers {
		if strings.Contains(text, installer.word) {
			commands = append(commands, installer.command)
		}
	}
	return strings.Join(commands, "; ")
}

// tellOfConfig gives the notices for one config. They name keys and not values, so that
// nobody pastes a command's value into a shell on isolate's advice.
func (p *Copies) tellOfConfig(path string, result gitmeta.Carried, err error) {
	file, lift := report.Printable(path), "--rw "+report.Printable(danger.Quote(path))
	for _, remote := range result.Remotes {
		p.notify(fmt.Sprintf("a command has added the git remote %s to %s", remote, file))
	}
	if names := p.untold(path, result.Refused); names != "" {
		advice := "if you want them, set them on the host with: git config"
		if installer := installerOf(result.HooksPath); installer != "" {
			advice = "if you trust these hooks, install them on the host with: " + installer
		}
		p.notify(fmt.Sprintf("git settings that were not carried to %s, since they are not known to be harmless: %s\n  %s\n  or let commands write the file, and read its tokens, with: %s",
			file, names, advice, lift))
	}
	if names := p.untold(path, result.Overtaken); names != "" {
		p.notify(fmt.Sprintf("git settings that were not carried to %s, since the host changed them too: %s", file, names))
	}
	switch names := p.untold(path, result.Held); {
	case err != nil && !p.told[path+err.Error()]:
		p.told[path+err.Error()] = true
		p.notify(fmt.Sprintf("git settings that were not carried to %s, because of an error (%s): %s\n  set them on the host with: git config",
			file, report.Printable(err.Error()), cmp.Or(names, "any that commands changed")))
	case names != "":
		p.notify(fmt.Sprintf("git settings that were not carried to %s, since a delta does not hold them: %s\n  if you commit the delta, set them on the host with: git config", file, names))
	}
}

// tellOfHooks gives the notice for a folder of hooks. text is what the changed files hold.
func (p *Copies) tellOfHooks(path string, changed []string, text string) {
	names := p.untold(path, changed)
	if names == "" {
		return
	}
	notice := fmt.Sprintf("changes to git hooks that were not carried to %s: %s\n  ", report.Printable(path), names)
	if installer := installerOf(path + text); installer != "" {
		notice += "if you trust these hooks, install them on the host with: " + installer + "\n  or "
	}
	p.notify(notice + "let commands write them with: --rw " + report.Printable(danger.Quote(path)))
}

// untold lists the first few of the names that the user has not yet been told of for path.
func (p *Copies) untold(path string, names []string) string {
	const most, longest = 12, 120
	names = slices.DeleteFunc(names, func(name string) bool { return p.told[path+"\x00"+name] })
	var shown []string
	for i, name := range names {
		p.told[path+"\x00"+name] = true
		if i < most {
			shown = append(shown, report.Printable(strings.ReplaceAll(name[:min(len(name), longest)], "\n", " ")))
		}
	}
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(shown, ", "), len(names)-most)
	}
	return strings.Join(shown, ", ")
}
