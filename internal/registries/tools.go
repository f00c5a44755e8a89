package registries

import (
	"encoding/xml"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// A tool is a package manager.
type tool struct {
	name string
	// programs are its names on PATH.
	programs string
	learn    func(*learner)
}

func tools() []tool {
	return []tool{
		{"go", "go", learnGo},
		{"npm", "npm", learnNpm},
		{"pip", "pip pip3 python3", learnPip},
		{"uv", "uv", learnUv},
		{"cargo", "cargo", learnCargo},
		{"maven", "mvn", learnMaven},
		{"conda", "conda mamba micromamba", learnConda},
	}
}

// webURL matches a URL with a dot in its host, up to what may follow one in a tool's files.
const webURL = `(https?://[a-z0-9-]+\.[a-z0-9.:-]+[\w./-]*)`

// goDefault finds the default of a variable in go.env, or before Go 1.21 in the source.
func goDefault(l *learner, name, value string) func(string) []string {
	return func(program string) []string {
		if found := l.search(clue{start: name + "=", rest: value}, prefixOf(program), "go.env"); found != nil {
			return found
		}
		return l.search(clue{start: `envOr("` + name + `", "`, rest: value}, prefixOf(program), "src/cmd/go/internal/cfg/cfg.go")
	}
}

func learnGo(l *learner) {
	var proxies []string
	for proxy := range strings.FieldsFuncSeq(l.variables["GOPROXY"], func(r rune) bool { return r == ',' || r == '|' }) {
		if proxy = strings.TrimSpace(proxy); strings.ContainsAny(proxy, ".:") { // not "direct" or "off"
			proxy = asURL(proxy)
		}
		proxies = append(proxies, proxy)
	}
	l.chooseOrDefault(proxies, goDefault(l, "GOPROXY", webURL))

	// The checksum database is "off", or NAME[+KEY] [URL].
	database := strings.Fields(l.variables["GOSUMDB"])
	if len(database) == 1 && database[0] != "off" {
		name, _, _ := strings.Cut(database[0], "+")
		database = []string{asURL(name)}
	}
	l.chooseOrDefault(database, goDefault(l, "GOSUMDB", `([a-z0-9-]+\.[a-z0-9.-]+)`))
}

func learnNpm(l *learner) {
	// npm is PREFIX/lib/node_modules/npm/bin/npm-cli.js.
	var own []string
	if programs, _ := l.installations(); len(programs) > 0 {
		own = []string{prefixOf(programs[0]) + "/npmrc", filepath.Join(prefixOf(programs[0]), "../../../etc/npmrc")}
	}
	s := readSettings(l.Settings("npm", own...))
	s.override("registry", l.variables["NPM_CONFIG_REGISTRY"], l.variables["npm_config_registry"])
	l.chooseOrDefault(s["registry"], func(program string) []string {
		return l.search(clue{start: "('registry', {", rest: `\s*default: '` + webURL}, prefixOf(program),
			"node_modules/@npmcli/config/lib/definitions/definitions.js", "../@npmcli/config/lib/definitions/definitions.js",
			"lib/utils/config/definitions.js")
	})
	for _, key := range sortedKeys(s) {
		if strings.HasPrefix(key, "@") {
			l.choose(s[key]...)
		}
	}
}

// pipDefault returns pip's index, and the host of that index's files.
func (l *learner) pipDefault(program string) []string {
	const source = "pip/_internal/models/index.py"
	c := clue{start: "\nPyPI = ", rest: `\w+\(\s*["']` + webURL + `["'],\s*file_storage_domain=["']([a-z0-9.-]+)`}
	if found := l.search(c, prefixOf(program), "lib*/python3*/*-packages/"+source); found != nil {
		return found
	}
	// A Python without pip has it as a wheel, which it installs in each virtual environment.
	c.member = source
	return l.search(c, prefixOf(program), "lib*/python3*/ensurepip/_bundled/pip-*.whl", "share/python-wheels/pip-*.whl")
}

func learnPip(l *learner) {
	s := readSettings(l.Settings("pip"))
	s.override("index-url", l.variables["PIP_INDEX_URL"])
	s.override("extra-index-url", l.variables["PIP_EXTRA_INDEX_URL"])
	s.override("find-links", l.variables["PIP_FIND_LINKS"])
	l.chooseOrDefault(s["index-url"], l.pipDefault)
	l.choose(slices.Concat(s["extra-index-url"], s["find-links"])...)
	l.addIndexes(pythonIndex, slices.Concat(s["index-url"], s["extra-index-url"])...)
}

func learnUv(l *learner) {
	type urls struct {
		Default string   `toml:"index-url"`
		Extra   []string `toml:"extra-index-url"`
	}
	s, extra := settings{}, []string(nil)
	for _, text := range l.Settings("uv") {
		var file struct {
			urls
			Pip   urls
			Links []string `toml:"find-links"`
			Index []struct {
				URL     string
				Default bool
			}
		}
		_ = toml.Unmarshal([]byte(text), &file) // uv refuses such a file too
		s.override("default", file.Default, file.Pip.Default)
		extra = slices.Concat(extra, file.Extra, file.Pip.Extra)
		l.choose(file.Links...)
		for _, index := range file.Index {
			if extra = append(extra, index.URL); index.Default {
				s.override("default", index.URL)
			}
		}
	}
	s.override("default", l.variables["UV_INDEX_URL"], l.variables["UV_DEFAULT_INDEX"])
	extra = append(extra, words(l.variables["UV_INDEX"]+" "+l.variables["UV_EXTRA_INDEX_URL"])...)
	first := l.chooseOrDefault(s["default"], func(program string) []string {
		return l.search(clue{start: "package index (by default: <", rest: webURL + ">"}, program, ".")
	})
	l.choose(append(words(l.variables["UV_FIND_LINKS"]), extra...)...)
	l.addIndexes(pythonIndex, slices.Concat(first, extra)...)
}

func learnCargo(l *learner) {
	var named, replacement []string
	for _, text := range l.Settings("cargo") {
		var file struct {
			Registries map[string]struct{ Index string }
			Source     map[string]struct {
				Registry    string
				ReplaceWith string `toml:"replace-with"`
			}
		}
		_ = toml.Unmarshal([]byte(text), &file) // cargo refuses such a file too
		for _, name := range sortedKeys(file.Registries) {
			named = append(named, file.Registries[name].Index)
		}
		for _, name := range sortedKeys(file.Source) {
			if source := file.Source[name]; source.ReplaceWith == "" {
				named = append(named, source.Registry)
			} else if name == "crates-io" {
				replacement = []string{source.ReplaceWith}
			}
		}
	}
	for _, name := range sortedKeys(l.variables) {
		if strings.HasPrefix(name, "CARGO_REGISTRIES_") {
			named = append(named, l.variables[name])
		}
	}
	l.choose(named...)
	if replacement == nil {
		l.addIndexes(cargoIndex, l.chooseOrDefault(nil, func(program string) []string {
			return l.search(clue{start: "sparse+", rest: `(https://[a-z0-9-]+\.[a-z0-9.-]+/)`}, program, ".")
		})...)
	}
	l.addIndexes(cargoIndex, slices.DeleteFunc(named, func(index string) bool { return !strings.HasPrefix(index, "sparse+") })...)
	// An index in git cannot be asked, and cargo does not ask one that it has cached. It
	// keeps what each has said in a folder that is named after the host.
	for _, index := range l.set.All() {
		if index.Tool == l.tool {
			cached := l.search(clue{start: `"dl"`, rest: `\s*:\s*"(https?://[^/"]+)`}, l.Locate("$CARGO_HOME", "~/.cargo"), "registry/index/"+index.Host+"-*/config.json")
			l.set.addFileHosts(l.tool, cached)
		}
	}
}

func learnMaven(l *learner) {
	type repository struct {
		ID       string `xml:"id"`
		MirrorOf string `xml:"mirrorOf"`
		URL      string `xml:"url"`
		Blocked  string `xml:"blocked"`
	}
	var own, central []string
	if programs, _ := l.installations(); len(programs) > 0 {
		own = []string{prefixOf(programs[0]) + "/conf/settings.xml"}
	}
	for _, text := range l.Settings("maven", own...) {
		var file struct {
			Mirrors      []repository `xml:"mirrors>mirror"`
			Repositories []repository `xml:"profiles>profile>repositories>repository"`
			Plugins      []repository `xml:"profiles>profile>pluginRepositories>pluginRepository"`
		}
		_ = xml.Unmarshal([]byte(text), &file) // the copy is well-formed
		for _, r := range slices.Concat(file.Mirrors, file.Repositories, file.Plugins) {
			if strings.TrimSpace(r.Blocked) == "true" {
				continue
			}
			l.choose(strings.TrimSpace(r.URL))
			of := words(r.MirrorOf)
			if !slices.Contains(of, "!central") && slices.ContainsFunc(of, func(id string) bool { return id == "central" || id == "*" || id == "external:*" }) {
				central = append(central, strings.TrimSpace(r.URL))
			}
		}
	}
	l.chooseOrDefault(central, func(program string) []string {
		c := clue{member: "org/apache/maven/model/pom-4.0.0.xml", start: "<id>central</id>", rest: `.*?<url>` + webURL}
		return l.search(c, prefixOf(program), "lib/maven-model-builder*.jar")
	})
}

func learnConda(l *learner) {
	s, channels := settings{}, words(l.variables["CONDA_CHANNELS"])
	for _, text := range l.Settings("conda") {
		file := readSettings([]string{text})
		// The lists of all files add up.
		channels = append(channels, file["channels"]...)
		s["default-channels"] = append(s["default-channels"], file["default-channels"]...)
		s.override("channel-alias", file["channel-alias"]...)
		l.choose(slices.Concat(file["custom-channels"], file["mirrored-channels"])...)
	}
	s.override("channel-alias", l.variables["CONDA_CHANNEL_ALIAS"], l.variables["MAMBA_CHANNEL_ALIAS"])
	s.override("default-channels", l.variables["CONDA_DEFAULT_CHANNELS"])
	l.choose(channels...)
	// conda has the defaults in its source, and micromamba in the program itself.
	find := func(constant string, inProgram clue) func(string) []string {
		return func(program string) []string {
			c := clue{start: "\n" + constant, rest: `[^=\n]*=[\s(]*["']` + webURL}
			if found := l.search(c, prefixOf(program), "lib/python3*/site-packages/conda/base/constants.py"); found != nil {
				return found
			}
			return l.search(inProgram, program, ".")
		}
	}
	// A channel that is given by its name, as with -c, is at the alias.
	l.chooseOrDefault(s["channel-alias"], find("DEFAULT_CHANNEL_ALIAS", clue{start: "https://", rest: `(conda\.[a-z]+\.[a-z]+)\x00`}))
	if len(channels) == 0 || slices.Contains(channels, "defaults") || len(s["default-channels"]) > 0 {
		l.chooseOrDefault(s["default-channels"], find("DEFAULT_CHANNELS_UNIX", clue{start: "https://", rest: `([a-z.]+/pkgs/main)\x00`}))
	}
}
