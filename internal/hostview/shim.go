package hostview

import (
	"cmp"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/isolate/isolate/internal/hostpath"
)

// Lookup is where and how a program is started.
type Lookup struct {
	// Dir is the current folder, and Environ has PATH and HOME.
	Dir     string
	Environ []string
	// Sees, unless nil, says which of the host's version files can be read.
	Sees func(path string) bool
}

// Find returns the first program of that name on PATH that accept takes, or "". A
// name with a slash is the only candidate.
func (l Lookup) Find(name string, accept func(path string) bool) string {
	dirs := filepath.SplitList(l.host().getenv("PATH"))
	if strings.Contains(name, "/") {
		dirs = []string{""}
	}
	for _, dir := range dirs {
		path := name
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, name)
		}
		if !filepath.IsAbs(path) {
			path = filepath.Join(l.Dir, path)
		}
		if isProgram(path) && (accept == nil || accept(path)) {
			return path
		}
	}
	return ""
}

// ResolveShim returns the program that a shim of pyenv, rbenv, asdf, mise or rustup
// would run, without running it. It returns false for anything but a shim, and
// for one whose version is not installed. Files in the workspace choose among the
// installed versions, and can name no other path.
func (l Lookup) ResolveShim(path string) (string, bool) {
	h, name, dir := l.host(), filepath.Base(path), filepath.Dir(path)
	var program string
	switch root := filepath.Dir(dir); {
	case filepath.Base(dir) != "shims":
		if name != "rustup" && hostpath.SameFile(dir+"/rustup", path) {
			program = l.rustup(h.locate("$RUSTUP_HOME", "~/.rustup"), name)
		}
	case exists(root + "/libexec/pyenv"), root == h.locate("$PYENV_ROOT", "~/.pyenv"):
		program = l.first(path, root+"/versions", l.envVersions(root, "PYENV_VERSION", ".python-version"))
	case exists(root + "/libexec/rbenv"), root == h.locate("$RBENV_ROOT", "~/.rbenv"):
		program = l.first(path, root+"/versions", l.envVersions(root, "RBENV_VERSION", ".ruby-version"))
	default:
		program = l.toolVersions(path, root)
	}
	return program, program != ""
}

func (l Lookup) host() Host {
	h := Host{Environ: l.Environ}
	h.Home = h.getenv("HOME")
	return h
}

// upward calls visit with the text of each of the names, from Dir to the root,
// until it returns true.
func (l Lookup) upward(visit func(dir, name, text string) bool, names ...string) {
	for dir := l.Dir; filepath.IsAbs(dir); dir = filepath.Dir(dir) {
		for _, name := range names {
			var text string
			if path := filepath.Join(dir, name); l.Sees == nil || l.Sees(path) {
				text = readText(path)
			}
			if visit(dir, name, text) {
				return
			}
		}
		if dir == "/" {
			return
		}
	}
}

func uncommented(text string) (lines [][]string) {
	for line := range strings.Lines(text) {
		if line, _, _ = strings.Cut(line, "#"); strings.TrimSpace(line) != "" {
			lines = append(lines, words(line))
		}
	}
	return lines
}

func (l Lookup) envVersions(root, variable, file string) (versions []string) {
	if value := l.host().getenv(variable); value != "" {
		return strings.Split(value, ":")
	}
	l.upward(func(_, _, text string) bool {
		versions = slices.Concat(uncommented(text)...)
		return len(versions) > 0
	}, file)
	if len(versions) == 0 {
		versions = slices.Concat(uncommented(readText(root + "/version"))...)
	}
	if len(versions) == 0 || variable == "PYENV_VERSION" {
		versions = append(versions, "system")
	}
	return versions
}

// first returns the shim's program in the first of the versions that has it.
func (l Lookup) first(shim, installs string, versions []string) string {
	name := filepath.Base(shim)
	for _, version := range versions {
		if version == "system" {
			return l.Find(name, func(path string) bool {
				return filepath.Base(filepath.Dir(path)) != "shims" && (l.Sees == nil || l.Sees(path))
			})
		}
		dir := newest(installs, version)
		if dir == "" {
			return ""
		}
		for _, bin := range [...]string{"/bin/", "/go/bin/", "/"} {
			if isProgram(dir + bin + name) {
				return dir + bin + name
			}
		}
	}
	return ""
}

// newest returns the installation of a version, which may be a prefix such as 3.12.
func newest(installs, version string) string {
	if version == "" || version[0] == '.' || strings.Contains(version, "/") {
		return ""
	}
	if isFolder(installs + "/" + version) {
		return installs + "/" + version
	}
	var best []int
	found := ""
	for _, e := range hostpath.List(installs) {
		rest, ok := strings.CutPrefix(e.Name(), version+".")
		var numbers []int
		for part := range strings.SplitSeq(rest, ".") {
			n, err := strconv.Atoi(part)
			numbers, ok = append(numbers, n), ok && err == nil
		}
		if ok && slices.Compare(numbers, best) > 0 {
			best, found = numbers, installs+"/"+e.Name()
		}
	}
	return found
}

// toolVersions serves asdf and mise, which keep installs/TOOL/VERSION.
func (l Lookup) toolVersions(shim, root string) string {
	h := l.host()
	isMise := root == h.locate("$MISE_DATA_DIR", "$XDG_DATA_HOME/mise", "~/.local/share/mise")
	prefix, files := "ASDF_", []string{".tool-versions"}
	if isMise {
		prefix, files = "MISE_", words("mise.local.toml .mise.local.toml mise.toml .mise.toml .config/mise.toml .config/mise/config.toml .tool-versions")
	}
	for _, tool := range hostpath.List(root + "/installs") {
		versions := words(h.getenv(prefix + strings.ToUpper(strings.ReplaceAll(tool.Name(), "-", "_")) + "_VERSION"))
		visit := func(_, file, text string) bool {
			if len(versions) == 0 {
				versions = versionsOf(tool.Name(), file, text)
			}
			return len(versions) > 0
		}
		l.upward(visit, files...)
		if global := h.locate("$XDG_CONFIG_HOME/mise/config.toml", "~/.config/mise/config.toml"); isMise {
			visit("", global, readText(global))
		}
		visit("", ".tool-versions", readText(h.Home+"/.tool-versions"))
		installs := root + "/installs/" + tool.Name()
		if slices.ContainsFunc(hostpath.List(installs), func(e fs.DirEntry) bool { return l.first(shim, installs, []string{e.Name()}) != "" }) {
			if program := l.first(shim, installs, versions); program != "" {
				return program
			}
		}
	}
	return ""
}

func versionsOf(tool, file, text string) []string {
	if strings.HasSuffix(file, ".toml") {
		var config struct{ Tools map[string]any }
		_ = toml.Unmarshal([]byte(text), &config) // a broken file names no version
		return tomlVersions(config.Tools[tool])
	}
	for _, line := range uncommented(text) {
		// mise reads asdf's names for these two.
		if line[0] == tool || line[0] == "nodejs" && tool == "node" || line[0] == "golang" && tool == "go" {
			return line[1:]
		}
	}
	return nil
}

func tomlVersions(value any) (versions []string) {
	switch value := value.(type) {
	case string:
		return []string{value}
	case map[string]any:
		return tomlVersions(value["version"])
	case []any:
		for _, item := range value {
			versions = append(versions, tomlVersions(item)...)
		}
	}
	return versions
}

func (l Lookup) rustup(home, name string) string {
	var settings struct {
		Default   string `toml:"default_toolchain"`
		Overrides map[string]string
	}
	_ = toml.Unmarshal([]byte(readText(home+"/settings.toml")), &settings) // then there is no default
	channel := l.host().getenv("RUSTUP_TOOLCHAIN")
	l.upward(func(dir, _, text string) bool {
		var file struct{ Toolchain struct{ Channel string } }
		if text != "" && toml.Unmarshal([]byte(text), &file) != nil {
			file.Toolchain.Channel = strings.TrimSpace(text)
		}
		channel = cmp.Or(channel, settings.Overrides[dir], file.Toolchain.Channel)
		return channel != ""
	}, "rust-toolchain", "rust-toolchain.toml")
	channel = cmp.Or(channel, settings.Default)
	for _, e := range hostpath.List(home + "/toolchains") {
		// What follows the channel is a target, such as x86_64-unknown-linux-gnu, or a date.
		target, ok := strings.CutPrefix(e.Name(), channel+"-")
		if program := home + "/toolchains/" + e.Name() + "/bin/" + name; (e.Name() == channel || ok && target > "9~") && isProgram(program) {
			return program
		}
	}
	return ""
}
