package hostview

import "strings"

// toolchain is the folder of a version manager or a package manager.
type toolchain struct {
	// places are where it may be; the first that has a name counts. See [Host.locate].
	places []string
	// parts are what is shown of it. With none it is shown whole. They may hold a "*".
	parts []string
	// secrets are covered wherever they would be visible. One "*" stands for any folder.
	secrets []string
	// writes is set if the tool keeps locks or logs beside its parts.
	writes bool
}

func words(text string) []string { return strings.Fields(text) }

const condaSecrets = ".condarc .mambarc condarc condarc.d pip.conf pkgs/urls pkgs/urls.txt pkgs/cache conda-meta/state conda-meta/history " +
	"envs/*/.condarc envs/*/.mambarc envs/*/condarc envs/*/condarc.d envs/*/pip.conf envs/*/conda-meta/state envs/*/conda-meta/history"

// clones are the git folders of a version manager and its plugins. They note the URL that
// they came from, with any login, and running a tool needs none of them.
const clones = ".git plugins/*/.git "

// toolchains are shown where they exist, on PATH or not: a virtual environment in
// the workspace may lead to one, and must not be what decides.
func toolchains() []toolchain {
	return []toolchain{
		{places: words("$PYENV_ROOT ~/.pyenv"), secrets: words(clones + "versions/*/pip.conf versions/*/.condarc versions/*/pkgs/urls.txt versions/*/conda-meta/history")},
		{places: words("$UV_PYTHON_INSTALL_DIR $XDG_DATA_HOME/uv/python ~/.local/share/uv/python")},
		{places: words("$CONDA_PREFIX"), secrets: words(condaSecrets)},
		{places: words("$MAMBA_ROOT_PREFIX ~/micromamba"), secrets: words(condaSecrets)},
		{places: words("$XDG_DATA_HOME/mamba ~/.local/share/mamba"), secrets: words(condaSecrets)},
		{places: words("~/miniconda3"), secrets: words(condaSecrets)},
		{places: words("~/miniforge3"), secrets: words(condaSecrets)},
		{places: words("~/anaconda3"), secrets: words(condaSecrets)},
		{places: words("~/.conda"), parts: words("envs"), secrets: words(condaSecrets)},

		{places: words("$RUSTUP_HOME ~/.rustup"), parts: words("toolchains settings.toml"), writes: true},
		{places: words("$CARGO_HOME ~/.cargo"), parts: words("bin"), secrets: words("credentials credentials.toml"), writes: true},

		{places: words("$NVM_DIR ~/.nvm"), secrets: words(".git versions/node/*/etc/npmrc")},
		{places: words("$FNM_DIR $XDG_DATA_HOME/fnm ~/.local/share/fnm"), secrets: words("node-versions/*/installation/etc/npmrc")},
		{places: words("$VOLTA_HOME ~/.volta"), parts: words("bin tools"), writes: true},

		// Beside its browsers, Playwright keeps profiles with their cookies.
		{
			places: words("$PLAYWRIGHT_BROWSERS_PATH $XDG_CACHE_HOME/ms-playwright ~/.cache/ms-playwright"),
			parts:  words("chromium-[0-9]* chromium_headless_shell-[0-9]* firefox-[0-9]* webkit-[0-9]* ffmpeg-[0-9]*"), writes: true,
		},

		{places: words("$ASDF_DATA_DIR ~/.asdf"), secrets: words(clones + "repository/.git plugin-index/.git installs/nodejs/*/etc/npmrc installs/python/*/pip.conf installs/rust/*/credentials.toml installs/maven/*/conf/settings.xml")},
		{places: words("$ASDF_DIR"), secrets: words(".git")},
		{places: words("$MISE_DATA_DIR $XDG_DATA_HOME/mise ~/.local/share/mise"), secrets: words(clones + "installs/node/*/etc/npmrc installs/python/*/pip.conf")},
		{places: words("$MISE_STATE_DIR $XDG_STATE_HOME/mise ~/.local/state/mise"), parts: words("trusted-configs"), writes: true},

		{places: words("$SDKMAN_DIR ~/.sdkman"), parts: words("candidates"), secrets: words("candidates/maven/*/conf/settings.xml")},
		{places: words("$JAVA_HOME")},
		{places: words("$RBENV_ROOT ~/.rbenv"), secrets: words(clones + "vars")},

		{places: words("$GOROOT"), secrets: words(".git")},
		{places: words("$HOMEBREW_PREFIX /home/linuxbrew/.linuxbrew"), parts: words("bin sbin lib libexec include share opt Cellar")},
	}
}

// placeVariables move toolchains and caches, and are passed on so that tools look there.
var placeVariables = [...]string{"PYTHONUSERBASE", "PRE_COMMIT_HOME", "PLAYWRIGHT_BROWSERS_PATH", "MAMBA_EXE", "CONDA_PKGS_DIRS"}

// installation tells the folder above a "bin" for one whose programs need it all.
type installation struct{ mark, secrets string }

var installations = [...]installation{
	{"conda-meta", condaSecrets},
	{"pyvenv.cfg", "pip.conf"},
	{"pkg/tool", ".git"},                        // Go
	{"lib/node_modules", "etc/npmrc"},           // Node, or npm's prefix
	{"lib/modules", ""},                         // a JDK
	{"lib/rustlib", ""},                         // Rust without rustup
	{"lib/ruby", "etc/gemrc"},                   // Ruby
	{"lib/pkgconfig", "pip.conf etc"},           // what `make install` leaves, as for Python
	{"bin/m2.conf", "conf/settings.xml"},        // Maven
	{"lib/plugins", "gradle.properties init.d"}, // Gradle
}

// systemSecrets lie in what every sandbox shows.
var systemSecrets = [...]string{
	"/usr/etc/npmrc", "/usr/local/etc/npmrc", "/usr/local/etc/gitconfig", "/usr/local/pip.conf", "/opt/conda/.condarc",
	"/etc/chromium.d/apikeys",
	"/opt/hca", // the agent of GitHub's hosted runners keeps its token here
}

// looksSecret judges a file that is in a folder on PATH, and is no program.
func looksSecret(name string) bool {
	name = strings.ToLower(name)
	for _, suffix := range [...]string{".env", ".pem", ".key", ".p12", ".pfx", ".kdbx", "netrc", "npmrc", "pypirc", "pgpass"} {
		if strings.HasSuffix(name, suffix) {
			return true
		}
	}
	for _, word := range [...]string{".env.", "credential", "secret", "token", "password", "id_rsa", "id_ed25519", "id_ecdsa"} {
		if strings.Contains(name, word) {
			return true
		}
	}
	return name == ".git" || name == ".ssh" || name == ".aws" || name == ".envrc"
}
