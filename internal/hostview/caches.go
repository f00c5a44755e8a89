package hostview

import (
	"bytes"
	"cmp"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
)

// cacheRow is one folder of downloads or build results. None holds a tool's file of logins.
type cacheRow struct {
	// name is that of its layer on disk, and is for good.
	name   string
	places []string
	// marks are files of a project that would fill it.
	marks []string
}

func cacheRows() []cacheRow {
	goMarks, python, gradle := words("go.mod go.work"), words("pyproject.toml requirements.txt"), words("settings.gradle settings.gradle.kts build.gradle")
	return []cacheRow{
		{"go-build", words("$GOCACHE $XDG_CACHE_HOME/go-build ~/.cache/go-build"), goMarks},
		{"go-mod", words("$GOMODCACHE $GOPATH/pkg/mod ~/go/pkg/mod"), goMarks},
		{"cargo-registry", words("$CARGO_HOME/registry ~/.cargo/registry"), words("Cargo.toml")},
		{"cargo-git", words("$CARGO_HOME/git ~/.cargo/git"), words("Cargo.toml")},
		{"npm", words("$npm_config_cache/_cacache $NPM_CONFIG_CACHE/_cacache ~/.npm/_cacache"), words("package.json")},
		{"pip", words("$PIP_CACHE_DIR $XDG_CACHE_HOME/pip ~/.cache/pip"), python},
		{"uv", words("$UV_CACHE_DIR $XDG_CACHE_HOME/uv ~/.cache/uv"), python},
		{"maven", words("$maven.repo.local ~/.m2/repository"), words("pom.xml")},
		{"maven-wrapper", words("~/.m2/wrapper"), words("mvnw")},
		{"gradle", words("$GRADLE_USER_HOME/caches ~/.gradle/caches"), gradle},
		{"gradle-wrapper", words("$GRADLE_USER_HOME/wrapper ~/.gradle/wrapper"), words("gradlew")},
		{"pre-commit", words("$PRE_COMMIT_HOME $XDG_CACHE_HOME/pre-commit ~/.cache/pre-commit"), words(".pre-commit-config.yaml")},
		// Conda and mamba take the first of these that they can write.
		{"conda-named", words("$CONDA_PKGS_DIRS"), nil},
		{"conda-mamba", words("$MAMBA_ROOT_PREFIX/pkgs ~/micromamba/pkgs"), nil},
		{"conda-mamba-data", words("$XDG_DATA_HOME/mamba/pkgs ~/.local/share/mamba/pkgs"), nil},
		{"conda-miniconda", words("~/miniconda3/pkgs"), nil},
		{"conda-miniforge", words("~/miniforge3/pkgs"), nil},
		{"conda-anaconda", words("~/anaconda3/pkgs"), nil},
		{"conda-user", words("~/.conda/pkgs"), words("environment.yml")},
		{"conda-mamba-user", words("~/.mamba/pkgs"), words("environment.yml")},
	}
}

// userSiteRows returns a row for what `pip install --user` has filled, for each Python.
// They are shown as caches are, so that the same command works inside.
func (h Host) userSiteRows() (rows []cacheRow) {
	lib := h.locate("$PYTHONUSERBASE/lib", "~/.local/lib")
	for _, python := range matching(lib, words("python[23].*")) {
		rows = append(rows, cacheRow{name: "site-" + python, places: []string{lib + "/" + python + "/site-packages"}})
	}
	return rows
}

// family returns "conda" or "site" for the rows of those, and any other name as it is.
func family(name string) string {
	if first, _, _ := strings.Cut(name, "-"); first == "conda" || first == "site" {
		return first
	}
	return name
}

// privateFiles are records that are shown empty, by their names at the top of a cache.
// pre-commit saves there the unstaged changes of every project, and its last error.
var privateFiles = [...]string{"patch[0-9]*", "pre-commit.log"}

// condaIndexes is the folder of a conda cache that holds each channel's list of packages.
const condaIndexes = "cache"

// privateFolder returns the cache's subfolder that must start empty, since its files
// remember URLs with logins, and are too large to copy. It returns "" if there is none.
func (c Cache) privateFolder() string {
	switch vcs, indexes := c.Path+"/cache/vcs", c.Path+"/"+condaIndexes; {
	case c.Name == "go-mod" && isFolder(vcs):
		return vcs
	case family(c.Name) == "conda" && !arePublicIndexes(indexes):
		return indexes
	}
	return ""
}

// arePublicIndexes reports whether each list of packages in dir has a note of its URL
// beside it, and that has no login. Old versions of conda keep the URL in the list itself.
func arePublicIndexes(dir string) bool {
	return !slices.ContainsFunc(hostpath.List(dir), func(e fs.DirEntry) bool {
		id, kind, _ := strings.Cut(e.Name(), ".")
		if kind != "json" && kind != "solv" && kind != "q" {
			return false
		}
		note := slices.Concat(readRecord(dir+"/"+id+".state.json"), readRecord(dir+"/"+id+".info.json"))
		return len(note) == 0 || !bytes.Equal(withoutLogins(note), note)
	})
}

// cacheRecords returns the patterns of the files in which a cache's tool notes URLs, with
// any login in them. See [search.glob].
func cacheRecords(name string) []string {
	clone := func(dir string) string {
		return dir + "/config " + dir + "/FETCH_HEAD " + dir + "/logs/**/* " + dir + "/modules/**/config,FETCH_HEAD,HEAD,main,master "
	}
	switch family(name) {
	case "site":
		return words("*.dist-info/direct_url.json")
	case "conda":
		return words("urls urls.txt http*/{channel}/urls.txt {channel}/*/info/repodata_record.json")
	case "pre-commit":
		return append(words("db.db "+clone("repo*/.git")+"repo*/*/lib/python*/site-packages/*.dist-info/direct_url.json "+
			"repo*/*/lib/node_modules/.package-lock.json repo*/*/conda-meta/*.json repo*/*/conda-meta/history"), privateFiles[:]...)
	case "cargo-registry":
		return words("index/*/config.json " + clone("index/*/.git"))
	case "cargo-git":
		return words(clone("db/*") + clone("checkouts/*/*/.git"))
	case "npm":
		return words(npmIndex + "/**/*")
	case "pip":
		return words("wheels/**/origin.json")
	case "uv":
		return words(clone("git-v*/db/*/.git") + clone("git-v*/checkouts/*/*/.git") +
			"environments-v*/*/lib/python*/site-packages/*.dist-info/direct_url.json")
	case "maven":
		return words("**/*.lastUpdated,resolver-status.properties,m2e-lastUpdated.properties")
	case "gradle":
		return words("modules-*/metadata-*/resource-at-url.bin")
	}
	return nil
}

// Cache is a folder that tools look for packages or build results in.
type Cache struct {
	Name string
	// Path holds no symlinks, and Links lead to it.
	Path  string
	Links []hostpath.Link
	// OnHost is false for a cache that the project will fill from nothing.
	OnHost bool
	// Installs is set where tools install and do not only download. What a kept home
	// has installed there must not be covered.
	Installs bool
	// Scratch are folders above or within it that must be private and writable.
	Scratch []string
	records []string
}

// HasRecords reports whether the host's cache may be shown only beneath its [PublicLayer].
func (c Cache) HasRecords() bool { return len(c.records) > 0 }

// Screens reports whether the cache itself keeps the logins at path from commands, as it
// does for conda's lists of packages, and for a record with a fixed name.
func (c Cache) Screens(path string) bool {
	rel, ok := strings.CutPrefix(path, c.Path+"/")
	return ok && (slices.Contains(c.records, rel) || family(c.Name) == "conda" && rel == condaIndexes)
}

// Caches returns those that the host has, and those that the projects in the
// given folders would make. A project has no say in which host folder is shown.
func (h Host) Caches(projects ...string) []Cache {
	h = h.withBounds()
	h.Environ = h.withConfiguredCaches()
	var caches []Cache
	for _, row := range append(cacheRows(), h.userSiteRows()...) {
		place := h.locate(row.places...)
		c := Cache{Name: row.name, OnHost: isFolder(place), Installs: slices.Contains(words("site conda pre-commit"), family(row.name))}
		if place == "" || !c.OnHost && !hasMark(projects, row.marks) {
			continue
		}
		r, err := hostpath.Resolve(place)
		if err != nil || r.Touches(h.Hostile) || !h.fit(r.Path) || !c.OnHost && (r.Missing == "" || h.Visible(r.Path)) {
			continue
		}
		c.Path, c.Links, c.records = r.Path, r.Links, cacheRecords(row.name)
		// Tools keep locks, logs and checksums beside their caches.
		if parent := filepath.Dir(r.Path); row.name != "go-build" && !hostpath.Within(parent, h.Home) && !hostpath.Within(h.Home, parent) && !h.Visible(parent) && fitForScratch(parent) {
			c.Scratch = append(c.Scratch, parent)
		}
		if private := c.privateFolder(); private != "" {
			c.Scratch = append(c.Scratch, private)
		}
		if !slices.ContainsFunc(caches, func(old Cache) bool { return old.Path == c.Path }) {
			caches = append(caches, c)
		}
	}
	return caches
}

// fitForScratch leaves alone the folders that the sandbox makes for itself.
func fitForScratch(dir string) bool {
	return !slices.Contains([]string{"/", "/tmp", "/var", "/var/tmp", "/dev/shm", "/run"}, dir)
}

func hasMark(projects, marks []string) bool {
	return slices.ContainsFunc(projects, func(dir string) bool {
		return slices.ContainsFunc(marks, func(mark string) bool { return exists(dir + "/" + mark) })
	})
}

// withConfiguredCaches adds to the environment what tools' own files say. The
// first of two values wins.
func (h Host) withConfiguredCaches() []string {
	h.Environ = slices.DeleteFunc(slices.Clone(h.Environ), func(pair string) bool { return strings.HasSuffix(pair, "=") })
	h.Environ = append(h.Environ, strings.Split(h.goEnvFile(), "\n")...)
	if first, _, many := strings.Cut(h.getenv("GOPATH"), ":"); many {
		h.Environ = slices.Insert(h.Environ, 0, "GOPATH="+first)
	}
	for line := range strings.Lines(publicNpmrc(h.Read(h.Home + "/.npmrc"))) {
		if dir, ok := strings.CutPrefix(strings.TrimSpace(line), "cache="); ok && h.getenv("NPM_CONFIG_CACHE") == "" {
			h.Environ = append(h.Environ, "npm_config_cache="+strings.Replace(dir, "~/", h.Home+"/", 1))
		}
	}
	if text := h.Read(h.Home + "/.m2/settings.xml"); strings.Contains(text, "<localRepository>") {
		dir := cmp.Or(readMavenSettings(text).LocalRepository, h.Home+"/.m2/repository")
		h.Environ = append(h.Environ, "maven.repo.local="+strings.Replace(strings.TrimSpace(dir), "${user.home}", h.Home, 1))
	}
	return h.Environ
}
