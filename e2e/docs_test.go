package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestThreatModelNamesTestsThatExist(t *testing.T) {
	exists := map[string]bool{}
	function := regexp.MustCompile(`(?m)^func (Test\w+)`)
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if script, ok := strings.CutSuffix(filepath.Base(path), ".txtar"); ok {
			exists[script] = true
		}
		if err != nil || !strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		for _, match := range function.FindAllSubmatch(source, -1) {
			exists[string(match[1])] = true
		}
		return err
	})
	page, readErr := os.ReadFile("../docs/threat-model.md")
	if err != nil || readErr != nil {
		t.Fatal(err, readErr)
	}
	rows := regexp.MustCompile("(?m)\\| (`[^|]+) \\|$").FindAllSubmatch(page, -1)
	if len(rows) == 0 {
		t.Fatal("no promises were found")
	}
	for _, row := range rows {
		for _, name := range regexp.MustCompile("`(Test\\w+|[a-z0-9]+_\\w+)`").FindAllSubmatch(row[1], -1) {
			if !exists[string(name[1])] {
				t.Errorf("there is no test %s", name[1])
			}
		}
	}
}
