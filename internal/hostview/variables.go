package hostview

import (
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
)

// plainVariables say nothing secret, and are passed as they are.
var plainVariables = [...]string{
	"LANGUAGE", "TZ", "CI", "USER", "LOGNAME", "SOURCE_DATE_EPOCH",
	"COLORTERM", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "LS_COLORS", "GCC_COLORS", "CARGO_TERM_COLOR", "PY_COLORS",
	"GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL",

	"CC", "CXX", "PKG_CONFIG_PATH", "LD_LIBRARY_PATH",
	"GOROOT", "GOPATH", "GOBIN", "GOCACHE", "GOMODCACHE", "GOFLAGS", "GOTOOLCHAIN", "GOEXPERIMENT", "GO111MODULE", "CGO_ENABLED",
	"GOOS", "GOARCH", "GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOINSECURE",
	"CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN",
	"PYENV_ROOT", "PYENV_VERSION", "VIRTUAL_ENV", "PIP_CACHE_DIR", "PIP_TRUSTED_HOST", "UV_CACHE_DIR", "UV_PYTHON", "UV_PYTHON_INSTALL_DIR",
	"CONDA_PREFIX", "CONDA_DEFAULT_ENV", "CONDA_EXE", "MAMBA_ROOT_PREFIX",
	"NVM_DIR", "NVM_BIN", "FNM_DIR", "VOLTA_HOME", "npm_config_cache", "NPM_CONFIG_CACHE",
	"ASDF_DIR", "ASDF_DATA_DIR", "MISE_DATA_DIR", "MISE_STATE_DIR",
	"SDKMAN_DIR", "JAVA_HOME", "MAVEN_HOME", "GRADLE_HOME", "GRADLE_USER_HOME",
	"RBENV_ROOT", "RBENV_VERSION", "HOMEBREW_PREFIX",
}

// registryVariables hold URLs, which lose their credentials.
var registryVariables = [...]string{
	"GOPROXY", "GOSUMDB", "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL",
	"npm_config_registry", "NPM_CONFIG_REGISTRY", "YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER", "RUSTUP_DIST_SERVER",
	"PIP_FIND_LINKS", "UV_FIND_LINKS", "CONDA_CHANNELS", "CONDA_CHANNEL_ALIAS", "CONDA_DEFAULT_CHANNELS", "MAMBA_CHANNEL_ALIAS",
}

func namesRegistry(variable string) bool {
	return slices.Contains(registryVariables[:], variable) || strings.HasPrefix(variable, "CARGO_REGISTRIES_") && strings.HasSuffix(variable, "_INDEX")
}

// bundleVariables name certificate authorities, which are shown with them.
var bundleVariables = [...]string{
	"SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO",
}

// folderVariables move tools' files. They are passed if they lead into the home,
// where the sandbox can write.
var folderVariables = [...]string{"XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"}

var localeCategories = [...]string{"CTYPE", "COLLATE", "MESSAGES", "MONETARY", "NUMERIC", "TIME", "PAPER", "NAME", "ADDRESS", "TELEPHONE", "MEASUREMENT", "IDENTIFICATION"}

func (b *builder) addVariables() {
	for _, pair := range b.Environ {
		name, value, _ := strings.Cut(pair, "=")
		if slices.Contains(folderVariables[:], name) {
			if dir, ok := b.trusted(value); ok && !b.Visible(dir.Path) && !hostpath.Within(dir.Path, b.Home) && !hostpath.Within(b.Home, dir.Path) {
				b.Scratch = append(b.Scratch, dir.Path)
			} else if !strings.HasPrefix(value, b.Home+"/") {
				continue
			}
			b.Env = append(b.Env, pair)
			continue
		}
		b.addVariable(name, value)
	}
	// What `go env -w` wrote. The environment wins over it, inside as outside.
	for line := range strings.Lines(b.goEnvFile()) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), "="); b.getenv(name) == "" {
			b.addVariable(name, value)
		}
	}
}

func (b *builder) addVariable(name, value string) {
	between := func(prefix, suffix string) bool {
		return strings.HasPrefix(name, prefix) && strings.HasSuffix(name, suffix)
	}
	category, isLocale := strings.CutPrefix(name, "LC_") // ssh carries any LC_*, so people hide tokens there
	switch {
	case strings.ContainsRune(value, 0):
		return
	case slices.Contains(plainVariables[:], name), isLocale && slices.Contains(localeCategories[:], category),
		between("ASDF_", "_VERSION"), between("MISE_", "_VERSION"):
	case namesRegistry(name):
		value = publicURLs(value)
	case slices.Contains(bundleVariables[:], name) && b.showBundle(value):
	default:
		return
	}
	b.Env = append(b.Env, name+"="+value)
}

func (h Host) goEnvFile() string {
	if h.getenv("GOENV") == "off" {
		return ""
	}
	return h.Read(h.locate("$GOENV", "$XDG_CONFIG_HOME/go/env", "~/.config/go/env"))
}

// showBundle reports whether the sandbox has the certificates. A file that also
// holds a private key stays out.
func (b *builder) showBundle(path string) bool {
	r, ok := b.trusted(path)
	if !ok {
		return b.Visible(path)
	}
	if b.visible(r.Path) {
		return b.show(r)
	}
	text := readText(r.Path)
	if !strings.Contains(text, "CERTIFICATE-----") || strings.Contains(text, "PRIVATE KEY") || len(text) == maxTextFile {
		return false
	}
	// Not show, which keeps out of /etc.
	b.Shown, b.Links = append(b.Shown, r.Path), append(b.Links, r.Links...)
	return true
}
