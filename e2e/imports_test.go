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
// folder and from those in earlier rows. Folders of internal that are not named
// here are in the row of "internal".
var layers = [][]string{
	{"report", "seccomp", "cgroups"},
	{"policy", "nsinit"},
	{"internal"},
	{"launcher"},
	{"wasm"},
	{"internal/doctor", "internal/server", "internal/ci"},
	{"internal/mcp"},
	{"cmd", "e2e", "benchmarks", "examples"},
}

// only narrows that for some folders.
var only = map[string][]string{
	"policy":   {"report"},
	"nsinit":   {"seccomp"},
	"internal": {"policy", "report"},
}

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
		from, fromLayer := folderOf(dir)
		for _, spec := range parsed.Imports {
			path, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), "github.com/isolate/isolate/")
			to, toLayer := folderOf(path)
			allowed := toLayer < fromLayer && (only[from] == nil || slices.Contains(only[from], to))
			if ours && to != from && !allowed {
				t.Errorf("%s imports %s", file, path)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
