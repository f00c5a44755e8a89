package hostview

import (
	"path/filepath"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
)

// setting is a file of a tool's settings, of which the sandbox gets a copy.
type setting struct {
	// tool is the package manager whose registries the file may name, if any.
	tool string
	// places are where it is on the host. The copy goes to the first that the
	// sandbox's environment leads to, which leaves out those in from.
	from, places []string
	// public returns the harmless part, or "".
	public func(text string) string
}

// rarerSettings are copied only for a sandbox that may reach the registries, which
// spares every other start the work. A tool's rows go from the weakest to the strongest,
// and all are weaker than those in [settings].
func rarerSettings() []setting {
	return []setting{
		{"npm", nil, words("/etc/npmrc"), publicNpmrc},
		{"pip", nil, words("/etc/xdg/pip/pip.conf"), publicPipConfig},
		{"uv", nil, words("/etc/uv/uv.toml"), publicTOML(uvKeys)},
		{"maven", nil, words("/etc/maven/settings.xml"), publicMavenSettings},
		{"conda", nil, words("/etc/conda/.condarc"), publicCondarc},
		{"conda", nil, words("/etc/conda/condarc"), publicCondarc},
		{"conda", nil, words("$XDG_CONFIG_HOME/conda/.condarc ~/.config/conda/.condarc"), publicCondarc},
		{"conda", nil, words("~/.conda/.condarc"), publicCondarc},
		{"conda", words("$MAMBARC"), words("~/.mambarc"), publicCondarc},
	}
}

// settings are copied for every sandbox. A tool's rows go from the weakest to the strongest.
func settings() []setting {
	whole := func(text string) string { return text }
	return []setting{
		{"npm", words("$npm_config_userconfig $NPM_CONFIG_USERCONFIG"), words("~/.npmrc"), publicNpmrc},
		{"", nil, words("~/.yarnrc.yml"), publicYarnrc},
		{"pip", nil, words("/etc/pip.conf"), publicPipConfig},
		{"pip", nil, words("~/.pip/pip.conf"), publicPipConfig},
		{"pip", words("$PIP_CONFIG_FILE"), words("$XDG_CONFIG_HOME/pip/pip.conf ~/.config/pip/pip.conf"), publicPipConfig},
		{"uv", words("$UV_CONFIG_FILE"), words("$XDG_CONFIG_HOME/uv/uv.toml ~/.config/uv/uv.toml"), publicTOML(uvKeys)},
		{"conda", words("$CONDARC"), words("~/.condarc"), publicCondarc},
		{"cargo", nil, words("$CARGO_HOME/config.toml ~/.cargo/config.toml"), publicTOML(cargoKeys)},
		{"cargo", nil, words("$CARGO_HOME/config ~/.cargo/config"), publicTOML(cargoKeys)},
		{"maven", nil, words("~/.m2/settings.xml"), publicMavenSettings},

		// Which version a shim runs.
		{"", nil, words("~/.tool-versions"), whole},
		{"", nil, words("~/.python-version"), whole},
		{"", nil, words("~/.ruby-version"), whole},
		{"", words("$MISE_GLOBAL_CONFIG_FILE"), words("$XDG_CONFIG_HOME/mise/config.toml ~/.config/mise/config.toml"), publicTOML(miseKeys)},
	}
}

func (b *builder) addSettings() { b.copySettings(settings()) }

func (b *builder) copySettings(rows []setting) {
	for _, s := range rows {
		source := b.Read(b.locate(append(s.from, s.places...)...))
		if source == "" {
			continue
		}
		text, path := s.public(source), b.locate(s.places...)
		// The copy goes where the way to its folder leads inside.
		dir, err := hostpath.Resolve(filepath.Dir(path))
		switch {
		case err != nil:
		case b.visible(dir.Path):
			if r, ok := b.trusted(path); ok && b.visible(r.Path) {
				b.Masked = append(b.Masked, File{r.Path, text})
			}
		case text != "":
			b.Files = append(b.Files, File{b.Inside(path), text})
		}
	}
}

// Inside returns where a file must be made for path to lead to it, once the view's
// symlinks are in place.
func (v View) Inside(path string) string {
	r, err := hostpath.Resolve(filepath.Dir(path))
	if err != nil || len(r.Links) == 0 {
		return path
	}
	for _, link := range v.Links {
		if link == r.Links[0] {
			return filepath.Join(r.Path, filepath.Base(path))
		}
	}
	return path
}

// publicURLs takes the credentials out of each URL in a list.
func publicURLs(text string) string {
	before, after, found := strings.Cut(text, "://")
	if !found {
		return text
	}
	// A password may hold the characters that separate URLs, so the login goes first.
	word, _, _ := strings.Cut(after, "://")
	if end := strings.IndexAny(word, " \t\n"); end >= 0 {
		word = word[:end]
	}
	host, _, _ := strings.Cut(word, "/")
	_, port, _ := strings.Cut(host, ":")
	// After a slash, "@" starts an npm scope, unless what looked like a port is none.
	if at := strings.LastIndexByte(word, '@'); at > 0 && word[:at] != "git" && (word[at-1] != '/' || strings.Trim(port, "0123456789") != "") {
		after = after[at+1:]
	}
	url, rest := after, ""
	if end := strings.IndexAny(after, " \t\r\n,|\"'"); end >= 0 {
		url, rest = after[:end], after[end:]
	}
	url, _, _ = strings.Cut(url, "?")
	segments := strings.Split(url, "/")
	for i, segment := range segments[1:] {
		// Left out, the registry would fall back to the public one, where anyone can
		// publish a package of the same name.
		if segments[i] == "t" || looksLikeToken(segment) {
			segments[i+1] = "REDACTED"
		}
	}
	return before + "://" + strings.Join(segments, "/") + publicURLs(rest)
}

// looksLikeToken finds a long unbroken run of letters and digits, or of both cases.
func looksLikeToken(segment string) bool {
	for run := range strings.FieldsFuncSeq(segment, func(r rune) bool { return r == '-' || r == '_' || r == '.' }) {
		if len(run) >= 16 && (strings.ContainsAny(run, "0123456789") || strings.ToLower(run) != run) {
			return true
		}
	}
	return false
}
