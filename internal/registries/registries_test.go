package registries

import (
	"archive/zip"
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/isolate/isolate/internal/hostview"
)

// machine makes a host of files, beneath which "home" is the home, "tools/bin" is on PATH
// and "ws" is the workspace. The real machine's settings count as untrusted.
func machine(t *testing.T, files map[string]string, environ ...string) (h hostview.Host, root string) {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range files {
		put(t, root+"/"+name, text)
	}
	for _, pair := range append(environ, "HOME=ROOT/home", "PATH=ROOT/ws/bin:bin:ROOT/tools/bin") {
		h.Environ = append(h.Environ, strings.ReplaceAll(pair, "ROOT/", root+"/"))
	}
	h.Home, h.Hostile = root+"/home", []string{root + "/ws", "/etc", "/usr/etc"}
	return h, root
}

// put makes a file, or a symlink if the text starts with "->".
func put(t *testing.T, path, text string) {
	t.Helper()
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	if target, isLink := strings.CutPrefix(text, "->"); err == nil && isLink {
		err = os.Symlink(target, path)
	} else if err == nil {
		err = os.WriteFile(path, []byte(text), 0o755)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// want compares with a list in which "!" marks what the user has chosen.
func want(t *testing.T, s *Set, list string) {
	t.Helper()
	var got []string
	for _, r := range s.All() {
		got = append(got, strings.TrimSuffix(r.String(), ":443")+map[bool]string{true: "!"}[r.Chosen])
	}
	if strings.Join(got, " ") != list {
		t.Errorf("got  %s\nwant %s", strings.Join(got, " "), list)
	}
}

func zipped(t *testing.T, name, text string) string {
	t.Helper()
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	member, _ := archive.Create(name)
	_, _ = io.WriteString(member, text)
	if err := archive.Close(); err != nil {
		t.Fatal(err)
	}
	return data.String()
}

func installed(t *testing.T) map[string]string {
	t.Helper()
	jar := zipped(t, "org/apache/maven/model/pom-4.0.0.xml", "<id>central</id>\n<name>C</name>\n<url>https://maven.test/m2</url>")
	const npm = "tools/lib/node_modules/npm/"
	return map[string]string{
		"tools/bin/go": "", "tools/go.env": "GOPROXY=https://go.test,direct\nGOSUMDB=sum.test\n",
		"tools/bin/npm": "->../lib/node_modules/npm/bin/npm-cli.js", npm + "bin/npm-cli.js": "",
		npm + "node_modules/@npmcli/config/lib/definitions/definitions.js": "new Definition('registry', {\n  default: 'https://npm.test/',",
		"tools/bin/pip3": "", "tools/lib/python3.9/site-packages/pip/_internal/models/index.py": "\nPyPI = Index(\"https://py.test/\", file_storage_domain=\"files.test\")",
		"tools/bin/uv":    "\x00The default package index (by default: <https://py.test/simple>)",
		"tools/bin/cargo": "sparse+https://ixyz\x00sparse+https://index.rust.test/more-text",
		"tools/bin/mvn":   "", "tools/lib/maven-model-builder-3.jar": jar,
		"tools/bin/micromamba": "https://docs.test\x00https://repo.test/pkgs/main\x00https://conda.snake.test\x00",
	}
}

func TestDefaultsAreReadFromTheInstalledTools(t *testing.T) {
	h, _ := machine(t, installed(t))
	s := Learn(h)
	want(t, s, "go.test sum.test npm.test py.test files.test index.rust.test maven.test conda.snake.test repo.test")
	if len(s.Gaps) > 0 {
		t.Error(s.Gaps)
	}
}

func TestAPythonWithoutPipKnowsTheDefaultsToo(t *testing.T) {
	wheel := zipped(t, "pip/_internal/models/index.py", "\nPyPI = Index('https://py.test/', file_storage_domain='files.test')")
	h, _ := machine(t, map[string]string{"ws/bin/pip": "", "tools/bin/python3": "", "tools/share/python-wheels/pip-1.whl": wheel})
	want(t, Learn(h), "py.test files.test")
}

func TestTheRealToolsGiveUpTheirDefaults(t *testing.T) {
	h, _ := machine(t, nil)
	h.Environ = []string{"PATH=/usr/bin:" + os.Getenv("PATH")}
	s := Learn(h)
	for tool, count := range map[string]int{"go": 2, "npm": 1, "pip": 2, "cargo": 1} {
		if got := slices.DeleteFunc(s.All(), func(r Registry) bool { return r.Tool != tool }); len(got) != count {
			t.Errorf("%s has %v, want %d hosts; %v", tool, got, count, s.Gaps)
		}
	}
}

func TestAMirrorTakesThePlaceOfTheDefault(t *testing.T) {
	files := installed(t)
	files["home/.config/go/env"] = "GOPROXY=https://old.test\nGOSUMDB=db.test+key https://sums.test:8443\n"
	files["tools/etc/npmrc"] = "registry=https://old.test\n@all:registry=https://all.test\n"
	files["home/.npmrc"] = "registry=http://user:12/34@localhost:4873/\n@my:registry=https://scope.test\n//auth.test/:_authToken=x\nproxy=http://proxy.test\n"
	files["home/.config/pip/pip.conf"] = "[global]\nindex_url = https://pip.test/simple\nextra-index-url =\n  https://x.test\n  http://[::1]:81/s\n"
	files["home/.config/uv/uv.toml"] = "[[index]]\nurl = 'https://uv.test'\ndefault = true\n"
	files["home/.cargo/config.toml"] = "[source.crates-io]\nreplace-with = 'm'\n[source.m]\nregistry = 'sparse+https://m.test/'\n[registries.g]\nindex = 'ssh://git@g.test/i'\n"
	files["home/.cargo/registry/index/m.test-1234/config.json"] = `{"dl": "https://dl.test/crates"}`
	files["home/.m2/settings.xml"] = `<settings><mirrors><mirror><mirrorOf>*</mirrorOf><url>http://10.0.0.1:8081/r</url></mirror>
		<mirror><mirrorOf>external:http:*</mirrorOf><url>http://0.0.0.0/</url><blocked>true</blocked></mirror></mirrors></settings>`
	files["home/.condarc"] = "channels:\n- forge\n- https://chan.test/c\nchannel_alias: https://alias.test\ncustom_channels:\n  a: https://custom.test\n"
	h, _ := machine(t, files, "GOPROXY=gomirror.test|direct", "UV_INDEX=name=https://named.test", "CARGO_REGISTRIES_A_INDEX=sparse+https://a.test/")
	want(t, Learn(h), "gomirror.test! sums.test:8443! localhost:4873! all.test! scope.test! pip.test! x.test! [::1]:81! uv.test! named.test! "+
		"m.test! a.test! dl.test 10.0.0.1:8081! custom.test! chan.test! alias.test!")
}

func TestNothingInAnUntrustedFolderCounts(t *testing.T) {
	files := map[string]string{
		"ws/bin/go": "", "ws/go.env": "GOPROXY=https://go.test\nGOSUMDB=sum.test\n",
		"ws/npmrc": "registry=https://npm.test", "home/.npmrc": "->../ws/npmrc",
		"ws/pip.conf": "[global]\nindex-url=https://pip.test",
		"ws/cargo":    "sparse+https://index.rust.test/", "tools/bin/cargo": "->../../ws/cargo",
	}
	h, root := machine(t, files, "PIP_CONFIG_FILE=ROOT/ws/pip.conf", "XDG_CACHE_HOME=ROOT/ws/cache")
	s := Learn(h)
	want(t, s, "")
	if len(s.Gaps) != 2 || !strings.Contains(s.Gaps[0], "commands can write\n  name it with: --allow-host") {
		t.Errorf("the gaps are %q", s.Gaps)
	}
	if _, err := os.Stat(root + "/ws/cache"); err == nil {
		t.Error("the memory was kept in the workspace")
	}
	h.Hostile = h.Hostile[1:]
	want(t, Learn(h), "go.test sum.test npm.test! pip.test! index.rust.test")
}

func TestWhatWasLearntIsRememberedUntilTheToolChanges(t *testing.T) {
	h, root := machine(t, map[string]string{"tools/bin/cargo": "sparse+https://one.test/"})
	want(t, Learn(h), "one.test")
	cache := root + "/home/.cache/isolate/registries.json"
	put(t, cache, strings.ReplaceAll(h.Read(cache), "one.test", "remembered.test"))
	want(t, Learn(h), "remembered.test")
	distrusting := h
	distrusting.Hostile = append(slices.Clone(h.Hostile), root+"/home/.cache")
	want(t, Learn(distrusting), "one.test")
	put(t, root+"/tools/bin/cargo", "sparse+https://another.test/")
	want(t, Learn(h), "another.test")
	put(t, cache, "{damaged")
	want(t, Learn(h), "another.test")
}

// pages answers each URL with its text, and notes the requests.
type pages struct {
	text  map[string]string
	asked []string
}

func (p *pages) RoundTrip(r *http.Request) (*http.Response, error) {
	p.asked = append(p.asked, r.URL.String())
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(p.text[r.URL.String()]))}, nil
}

func TestAnIndexInUseIsAskedWhereItsFilesAre(t *testing.T) {
	h, _ := machine(t, nil, "PIP_INDEX_URL=https://py.test/simple", "CARGO_REGISTRIES_A_INDEX=sparse+https://index.rust.test/")
	web := &pages{text: map[string]string{
		"https://index.rust.test/config.json": `{"dl":"https://static.rust.test/crates","api":"https://api.test"}`,
		"https://py.test/simple/pip/": `<a href="https://ad.test/">x</a><a href="https://files.test/p/pip-1.whl#sha256=0">` +
			`<a href="http://127.0.0.1:22/pip-2.tar.gz"><a href="../pip-3.whl">`,
	}}
	s := Learn(h)
	discover := func(host string) { s.Discover(t.Context(), host, func(Registry) http.RoundTripper { return web }) }
	if discover("files.test"); len(web.asked) > 0 {
		t.Errorf("%v was asked, though no command has used it", web.asked)
	}
	discover("static.rust.test")
	s.Reached("py.test", 443)
	discover("files.test")
	discover("other.rust.test")
	const all = "py.test! index.rust.test! static.rust.test files.test"
	if want(t, s, all); len(web.asked) != 2 {
		t.Errorf("the requests were %v", web.asked)
	}
	s.PrivateDefaults = true
	if listed, private := s.Lists("files.test", 443); !listed || private {
		t.Errorf("the host of the files is listed: %v, and may be private: %v", listed, private)
	}
	want(t, Learn(h), "py.test! files.test index.rust.test! static.rust.test")
}

func TestAClueIsFoundWhereverThePiecesEnd(t *testing.T) {
	for at := 256<<10 - maxClue - 20; at < 256<<10+10; at += 7 {
		text := strings.Repeat("x", at) + "K=https://host.test/path " + strings.Repeat("x", 5000)
		if got := (clue{start: "K=", rest: webURL}).in(strings.NewReader(text)); !slices.Equal(got, []string{"https://host.test/path"}) {
			t.Fatalf("at %d: %q", at, got)
		}
	}
}

func FuzzSettings(f *testing.F) {
	f.Add("[global]\nindex-url = https://a.test\n  http://[::1]:1\nchannels: [a, 'https://*.test']\n- b\n@a:registry=x")
	f.Fuzz(func(t *testing.T, text string) {
		for _, values := range readSettings([]string{text}) {
			for _, value := range values {
				if r, ok := parse(value); ok && (r.Host == "" || strings.ContainsAny(r.Host, "*@/ ") || r.Port < 1 || r.Port > 65535) {
					t.Errorf("%q gives %+v", value, r)
				}
			}
		}
	})
}

func TestADefaultMayBePrivateOnlyOnRequest(t *testing.T) {
	h, _ := machine(t, map[string]string{"tools/bin/cargo": "sparse+https://one.test/"})
	s := Learn(h)
	for _, s.PrivateDefaults = range []bool{false, true} {
		if listed, private := s.Lists("one.test", 443); !listed || private != s.PrivateDefaults {
			t.Errorf("asked for: %v, listed: %v, may be private: %v", s.PrivateDefaults, listed, private)
		}
	}
}
