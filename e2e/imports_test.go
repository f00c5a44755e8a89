package e2e

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// layers lists the folders from the bottom up. A package may import from its own
// folder and from those in earlier rows, and so never from a neighbour in its row.
// A package belongs to the longest folder that is listed.
var layers = [][]string{
	{"internal/filelock", "internal/glob", "internal/hostmounts", "internal/input", "internal/lineage", "internal/longscript", "internal/localsocket", "internal/spelling"},
	{"report", "seccomp", "internal/pathrules", "internal/hostpath", "internal/passfd", "internal/xdg", "internal/diagnose"},
	{"internal/document"},
	{"policy", "nsinit", "cgroups", "internal/capture", "internal/worker", "internal/injection", "internal/rundir", "internal/message", "internal/danger", "internal/aside", "internal/treesearch", "internal/gitstore"},
	{"internal/audit", "internal/ask", "internal/egress", "internal/autorun", "internal/gitmeta", "internal/hostview", "internal/image"},
	{"internal/record", "internal/registries", "internal/workspace"},
	{"internal/ownfiles"},
	{"internal/masks"},
	{"internal/site"},
	{"internal/remembered"},
	{"internal/planted", "internal/githistory", "launcher/internal/intercept"},
	{"internal/kept"},
	{"launcher/internal/plan", "launcher/internal/backend", "launcher/internal/limits", "launcher/internal/execgate", "launcher/internal/program"},
	{"launcher/internal/signs"},
	{"launcher/internal/access", "launcher/internal/gitguard", "launcher/internal/landlock", "launcher/internal/history", "launcher/internal/masking", "launcher/internal/network", "launcher/internal/sshagent", "launcher/internal/writes", "launcher/internal/view", "launcher/internal/stdio", "launcher/internal/remount", "launcher/internal/identity", "launcher/internal/system"},
	{"launcher/internal/asking"},
	{"launcher/internal/judge", "launcher/internal/explain", "launcher/internal/mediate"},
	{"launcher"},
	{"wasm"},
	{"cmd/isolate/internal/early", "cmd/isolate/internal/warm", "cmd/isolate/internal/ci", "cmd/isolate/internal/doctor"},
	{"cmd/isolate/internal/server", "cmd/isolate/internal/mcp"},
	{"cmd", "e2e", "benchmarks", "examples"},
}

// only narrows that for some folders. PID 1 makes no decision, so it knows no policy,
// and a policy is judged without looking at the host.
var only = map[string][]string{
	"policy": {"report", "internal/hostpath", "internal/glob", "internal/pathrules", "internal/document", "internal/lineage", "internal/spelling"},
	"nsinit": {"seccomp", "internal/hostpath"},
}

// folderOf returns the listed folder that a package belongs to, or "".
func folderOf(path string) (folder string, layer int) {
	for i, row := range layers {
		for _, name := range row {
			if (path == name || strings.HasPrefix(path, name+"/")) && len(name) > len(folder) {
				folder, layer = name, i
			}
		}
	}
	return folder, layer
}

// mayImport reports whether the package in the folder from may import the one in to.
func mayImport(from, to string) bool {
	fromFolder, fromLayer := folderOf(from)
	toFolder, toLayer := folderOf(to)
	switch {
	case fromFolder == "" || toFolder == "":
		return false
	case fromFolder == toFolder:
		return true
	}
	return toLayer < fromLayer && (only[fromFolder] == nil || slices.Contains(only[fromFolder], toFolder))
}

func TestImportsKeepToTheLayers(t *testing.T) {
	err := filepath.WalkDir("..", func(file string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(file, ".go") || strings.HasSuffix(file, "_test.go") || strings.Contains(file, "/testdata/") {
			return err
		}
		parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		dir := strings.TrimPrefix(filepath.Dir(file), "../")
		if folder, _ := folderOf(dir); folder == "" {
			t.Errorf("%s is in no layer", dir)
		}
		for _, spec := range parsed.Imports {
			if path, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours && !mayImport(dir, path) {
				t.Errorf("%s imports %s", file, path)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestLayersTellTheLowerPackagesApart(t *testing.T) {
	for _, c := range []struct {
		from, to string
		want     bool
	}{
		{"internal/record", "internal/audit", true},
		{"internal/audit", "internal/record", false},
		{"internal/gitmeta", "internal/hostview", false},
		{"internal/workspace/delta", "internal/workspace", true},
		{"launcher/internal/plan", "launcher/internal/writes", false},
		{"nsinit/internal/pid1", "report", false},
		{"internal/unlisted", "report", false},
	} {
		if got := mayImport(c.from, c.to); got != c.want {
			t.Errorf("%s may import %s: %v, want %v", c.from, c.to, got, c.want)
		}
	}
}
