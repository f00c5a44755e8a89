package hostview

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// newHome makes files from "path" or "path=text". All are executable.
func newHome(t *testing.T, files ...string) string {
	t.Helper()
	home, err := filepath.EvalSymlinks(t.TempDir())
	for _, file := range files {
		name, text, _ := strings.Cut(file, "=")
		err = errors.Join(err, os.MkdirAll(filepath.Dir(home+"/"+name), 0o755), os.WriteFile(home+"/"+name, []byte(text), 0o755))
	}
	if err != nil {
		t.Fatal(err)
	}
	return home
}

func hostAt(home string, environ ...string) Host {
	for i := range environ {
		environ[i] = strings.ReplaceAll(environ[i], "~", home)
	}
	return Host{Environ: environ, Home: home, Hostile: []string{home + "/src/project"}, Visible: func(string) bool { return false }}
}

func TestEachManagerIsShownWithoutItsSecrets(t *testing.T) {
	programs := words(`.pyenv/versions/3/bin/python .local/share/uv/python/3/bin/python miniconda3/envs/a/bin/python .conda/envs/a/bin/python
		.rustup/toolchains/stable/bin/rustc .cargo/bin/cargo .nvm/versions/node/v1/bin/node .asdf/installs/a/1/bin/a
		.local/share/mise/installs/a/1/bin/a .sdkman/candidates/java/1/bin/java .rbenv/versions/3/bin/ruby goroot/src/x go/bin/gopls`)
	secrets := words(`miniconda3/.condarc miniconda3/envs/a/conda-meta/state miniconda3/pkgs/urls.txt .conda/tokens .rbenv/vars .cargo/credentials.toml
		.sdkman/candidates/maven/3/conf/settings.xml .local/share/uv/credentials/x go/src/private src/other/x keys/id`)
	home := newHome(t, slices.Concat(programs, secrets)...)
	if err := os.Symlink("keys", home+"/.ssh"); err != nil {
		t.Fatal(err)
	}
	view := hostAt(home, "GOROOT=~/goroot", "PATH=~/go/bin:~/src:~:~/.ssh", "JAVA_HOME=~/.local", "ASDF_DIR=/").Toolchains()
	for _, name := range slices.Concat(programs, secrets) {
		masked := slices.ContainsFunc(view.Masked, func(f File) bool { return f.Path == home+"/"+name })
		if seen := view.Shows(home+"/"+name) && !masked; seen != slices.Contains(programs, name) {
			t.Errorf("%s: visible is %v", name, seen)
		}
	}
}

func TestPublicURLs(t *testing.T) {
	for text, want := range map[string]string{
		"https://u:p@a.test/x,https://t@b.test|direct":       "https://a.test/x,https://b.test|direct",
		"https://a.test,https://u:p@b.test":                  "https://a.test,https://b.test",
		"https://u:p,q/r@s@a.test/simple":                    "https://a.test/simple",
		"https://u:p/@a.test/simple":                         "https://a.test/simple",
		"https://a.test/@scope/x?key=p":                      "https://a.test/@scope/x",
		"https://a.test/t/ab-12/channel":                     "https://a.test/t/REDACTED/channel",
		"https://a.test/Zx81kPq0sLm2Yt7wAb/me/":              "https://a.test/REDACTED/me/",
		"https://a.test/artifactory/api/pypi/pypi-remote-01": "https://a.test/artifactory/api/pypi/pypi-remote-01",
		"ssh://git@a.test/index":                             "ssh://git@a.test/index",
	} {
		if got := publicURLs(text); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestSettingsKeepRegistriesOnly(t *testing.T) {
	for _, c := range []struct {
		public func(string) string
		text   string
	}{
		{publicNpmrc, "registry=https://a.test/ # MADEUP\n_auth=MADEUP\n//a.test/:_password=MADEUP"},
		{publicPipConfig, "[global]\nproxy = MADEUP\nextra_index_url =\n  https://u:MADEUP@a.test/\nclient-cert =\n  MADEUP"},
		{publicPipConfig, "[global]\n  index-url = https://a.test/\n  proxy = MADEUP\n[install]\n    cert =\n      index-url = MADEUP"},
		{publicYarnrc, "npmAuthToken: MADEUP\nnpmRegistryServer: \"https://a.test/\"\nnpmScopes:\n  x:\n    npmAuthToken: MADEUP"},
		{publicCondarc, "channels:\n- https://a.test/t/MADEUP/x\nproxy_servers:\n  http: MADEUP"},
		{publicTOML(uvKeys), "publish-token = 'MADEUP'\n[[index]]\nurl = 'https://MADEUP@a.test/'"},
		{publicTOML(cargoKeys), "[env]\nX = 'MADEUP'\n[registry]\ntoken = 'MADEUP'\n[source.'x/y']\nregistry = 'https://a.test/'"},
		{publicTOML(miseKeys), "[env]\nX = 'MADEUP'\n[tools]\nx = {version = 'https://a.test/', postinstall = 'MADEUP'}"},
		{publicMavenSettings, "<settings><profiles><profile><properties><p>MADEUP</p></properties><repositories><repository><url>https://u:MADEUP@a.test/</url></repository></repositories></profile></profiles></settings>"},
	} {
		if got := c.public(c.text); strings.Contains(got, "MADEUP") || !strings.Contains(got, "https://a.test/") {
			t.Errorf("%q became %q", c.text, got)
		}
	}
}

func TestResolveShim(t *testing.T) {
	home := newHome(t, "system/python", ".pyenv/shims/python", ".pyenv/version=system",
		".pyenv/versions/3.9.2/bin/python", ".pyenv/versions/3.9.10/bin/python", "py/.python-version=3.9", "bad/.python-version=../../system",
		".rbenv/shims/ruby", ".rbenv/version=3.3.0", ".rbenv/versions/3.3.0/bin/ruby",
		".asdf/shims/node", ".asdf/installs/nodejs/20.1.0/bin/node", ".asdf/installs/nodejs/22.0.0/bin/node", ".asdf/installs/a/1/bin/a",
		".tool-versions=a system\nnodejs 20.1.0 # old", "js/mise.toml=[tools]\nnode = '22'",
		".local/share/mise/shims/node", ".local/share/mise/installs/node/22.3.0/bin/node",
		".cargo/bin/rustup", ".cargo/bin/other", ".rustup/settings.toml=default_toolchain = 'stable-x86_64'", ".rustup/toolchains/stable-x86_64/bin/cargo",
		".rustup/toolchains/nightly-2025-01-01-x86_64/bin/cargo", ".rustup/toolchains/nightly-x86_64/bin/cargo", "rs/rust-toolchain.toml=[toolchain]\nchannel = 'nightly'")
	if err := os.Link(home+"/.cargo/bin/rustup", home+"/.cargo/bin/cargo"); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ shim, dir, variable, want string }{
		{".pyenv/shims/python", "", "", "system/python"},
		{".pyenv/shims/python", "py/sub", "", ".pyenv/versions/3.9.10/bin/python"},
		{".pyenv/shims/python", "py", "PYENV_VERSION=3.9.2", ".pyenv/versions/3.9.2/bin/python"},
		{".pyenv/shims/python", "bad", "", ""},
		{".rbenv/shims/ruby", "", "", ".rbenv/versions/3.3.0/bin/ruby"},
		{".asdf/shims/node", "js", "", ".asdf/installs/nodejs/20.1.0/bin/node"},
		{".asdf/shims/node", "js", "ASDF_NODEJS_VERSION=22.0.0", ".asdf/installs/nodejs/22.0.0/bin/node"},
		{".local/share/mise/shims/node", "js", "", ".local/share/mise/installs/node/22.3.0/bin/node"},
		{".cargo/bin/cargo", "", "", ".rustup/toolchains/stable-x86_64/bin/cargo"},
		{".cargo/bin/cargo", "rs", "", ".rustup/toolchains/nightly-x86_64/bin/cargo"},
		{".cargo/bin/other", "", "", ""},
	} {
		l := Lookup{Dir: filepath.Join(home, c.dir), Environ: hostAt(home, "HOME=~", "PATH=~/.pyenv/shims:~/system", c.variable).Environ}
		if got, _ := l.ResolveShim(home + "/" + c.shim); strings.TrimPrefix(got, home+"/") != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
