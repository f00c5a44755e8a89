package gitmeta

import (
	"path/filepath"
	"slices"
	"strings"
)

// Personal is what a sandbox gets of the user's git settings.
type Personal struct {
	// Config has the name, the e-mail address, harmless preferences, aliases and filters.
	Config string
	// Included has the text of each file that Config includes, by its name in the same folder.
	Included map[string]string
	// IgnoreFile is the host's file of global ignore rules. It need not exist.
	IgnoreFile string
	// OnCommit is what the user's settings have git do with each commit.
	OnCommit CommitSteps
}

// CommitSteps are the steps of a commit that the user's own config asks for, and that the
// repository's config leaves as they are.
type CommitSteps struct {
	// Hooks is the absolute path of a folder of hooks that exists, or empty.
	Hooks string
	// Filters are the names of the required filters.
	Filters []string
	Sign    bool
}

// ReadPersonal returns the user's settings as they apply in dir. Config names ignoreInside as
// the file of ignore rules. It names a folder of hooks only if visible says that commands see it.
func ReadPersonal(dir string, environ []string, ignoreInside string, visible func(path string) bool) Personal {
	u := user{environ}
	r, _ := enclosingRepo(dir)
	all := u.settings(r)
	p := Personal{IgnoreFile: u.ignoreFile(all), OnCommit: u.commitSteps(all, r)}
	c := copier{user: u, visible: visible, repo: r, dir: dir, included: map[string]string{}, budget: 100}
	// A gc in the background would die with the sandbox, and start again at each commit.
	settings := []entry{{section: "gc", key: "autodetach", value: "false"}, {section: "maintenance", key: "autodetach", value: "false"}}
	for _, file := range u.configFiles() {
		settings = append(settings, c.copy(file, 0)...)
	}
	settings = append(settings, c.copyOfRepository()...)
	if hooks := u.hooksFolder(all); filepath.IsLocal(hooks) || filepath.IsAbs(hooks) && visible(hooks) {
		settings = append(settings, entry{section: "core", key: "hookspath", value: hooks})
	}
	if exists(p.IgnoreFile) {
		settings = append(settings, entry{section: "core", key: "excludesfile", value: ignoreInside})
	}
	p.Config, p.Included = formatConfig("The harmless part of the user's git config, from isolate.", settings), c.included
	return p
}

// hooksFolder returns core.hooksPath, relative to the work tree or without symlinks. It is empty
// if that is not set, or is absolute and leads nowhere.
func (u user) hooksFolder(settings []entry) string {
	hooks := lastValue(settings, "core", "hookspath")
	if strings.HasPrefix(hooks, "~/") {
		hooks = u.expand("/", hooks)
	}
	if filepath.IsAbs(hooks) {
		return realPath(hooks)
	}
	return hooks
}

func (u user) commitSteps(settings []entry, r repo) (steps CommitSteps) {
	required := map[string]bool{}
	for _, e := range settings {
		switch e.name() {
		case "commit.gpgsign":
			steps.Sign = e.isTrue()
		case "filter.*.required":
			required[e.subsection] = e.isTrue()
		}
	}
	if hooks := u.hooksFolder(settings); filepath.IsAbs(hooks) && isFolder(hooks) {
		steps.Hooks = hooks
	}
	if r.common == "" || !steps.Sign && steps.Hooks == "" && len(required) == 0 {
		return CommitSteps{}
	}
	// Git inside obeys the repository's config.
	own, _ := readConfig(r.common + "/config")
	for _, e := range own {
		switch e.name() {
		case "commit.gpgsign":
			steps.Sign = false
		case "core.hookspath":
			steps.Hooks = ""
		case "filter.*.clean", "filter.*.process":
			delete(required, e.subsection)
		}
	}
	for name, isRequired := range required {
		if isRequired {
			steps.Filters = append(steps.Filters, name)
		}
	}
	slices.Sort(steps.Filters)
	return steps
}

func (e entry) isTrue() bool {
	return e.bare || !slices.Contains([]string{"", "false", "no", "off", "0"}, strings.ToLower(e.value))
}

// filterInside returns what a sandbox gets for one setting of a filter. A command with free
// text in it may hold a secret, such as the password that it takes out of a file. In its
// place comes one that fails and says why, so git stops if the filter is required.
func (u user) filterInside(e entry) []entry {
	switch {
	case e.key == "required" || e.subsection == "lfs":
	case e.key != "clean" && e.key != "smudge" && e.key != "process":
		return nil
	case !onlyNamesProgram(e.value):
		e.value = strings.ReplaceAll(u.refusal("the filter "+e.subsection), "%", "%%") // git turns %% into %
	}
	return []entry{e}
}

// refusal returns a shell command that fails, and says that what of the user's config is left out.
func (u user) refusal(what string) string {
	file := u.home() + "/.gitconfig"
	for _, other := range u.configFiles() {
		if exists(other) {
			file = other
		}
	}
	message := "isolate: " + what + " of your git config does not run inside, since its command may hold a secret\n" +
		"  show the config with: --ro " + file
	return "printf '%s\\n' '" + strings.ReplaceAll(message, "'", `'\''`) + "' >&2; exit 1"
}

// filterWords are the arguments that filters commonly take.
var filterWords = [...]string{"%f", "--", "-", "clean", "smudge", "filter", "process", "filter-process"}

// onlyNamesProgram reports whether a command is a program with nothing but long options
// without values, common words, a Python module, or the paths of files that exist.
func onlyNamesProgram(command string) bool {
	words := strings.Fields(command)
	for i, word := range words {
		word = strings.Trim(word, `"'`)
		switch {
		case strings.ContainsAny(word, "=$`;|&<>(:"):
			return false
		case i == 0, slices.Contains(filterWords[:], word), strings.HasPrefix(word, "--"), filepath.IsAbs(word) && exists(word):
		case i <= 2 && len(words) > 2 && words[1] == "-m" && strings.Contains(words[0], "python"):
		default:
			return false
		}
	}
	return true
}
