package hostview

import (
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
)

// Settings returns a package manager's files of settings as a sandbox sees them, and so
// without credentials. The first is the weakest. ofInstallation are further files in the
// tool's format, which are weaker still.
func (h Host) Settings(tool string, ofInstallation ...string) (texts []string) {
	rows := slices.DeleteFunc(append(rarerSettings(), settings()...), func(s setting) bool { return s.tool != tool })
	paths := slices.Clone(ofInstallation)
	for _, s := range rows {
		paths = append(paths, h.locate(append(s.from, s.places...)...))
	}
	for _, path := range paths {
		if text := h.Read(path); text != "" && len(rows) > 0 {
			texts = append(texts, rows[0].public(text))
		}
	}
	return texts
}

// RarerSettings returns the copies that [Host.Settings] reads and [Host.Toolchains]
// leaves out.
func (h Host) RarerSettings() []File {
	b := &builder{Host: h}
	b.copySettings(rarerSettings())
	return b.Files
}

// RegistryVariables returns the variables that name registries, as a sandbox gets them.
// Those that `go env -w` wrote are among them.
func (h Host) RegistryVariables() map[string]string {
	variables := map[string]string{}
	for _, pair := range append(strings.Split(h.goEnvFile(), "\n"), h.Environ...) {
		if name, value, _ := strings.Cut(strings.TrimSpace(pair), "="); value != "" && namesRegistry(name) {
			variables[name] = publicURLs(value)
		}
	}
	return variables
}

// Locate returns the first of the places that has a name. A place is an absolute path, or
// starts with "~" or with a $VARIABLE that holds one.
func (h Host) Locate(places ...string) string { return h.locate(places...) }

// Trusted resolves an absolute path, which need not exist. It returns false if a command
// may have had a say in what is there.
func (h Host) Trusted(path string) (resolved string, ok bool) {
	r, err := hostpath.Resolve(path)
	return r.Path, err == nil && strings.HasPrefix(path, "/") && !r.Touches(h.Hostile)
}
