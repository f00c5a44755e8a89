package autorun

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/treesearch"
	"github.com/isolate/isolate/report"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, text string, files ...string) {
	t.Helper()
	for _, file := range files {
		must(t, os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(text), 0o755))
	}
}

// enter makes a new folder the current one.
func enter(t *testing.T) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	t.Chdir(dir)
	return dir
}

// now returns a time after all that was written so far, and before all that follows.
func now() int64 {
	defer time.Sleep(15 * time.Millisecond)
	return time.Now().UnixNano() + 1
}

func wantTargets(t *testing.T, root string, violations []report.Violation, want ...string) {
	t.Helper()
	var got []string
	for _, v := range violations {
		got = append(got, strings.TrimPrefix(v.Target, root+"/"))
	}
	slices.Sort(want)
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func watchSettings(root string) (check func() []report.Violation) {
	s := NewSettings([]string{root}, now())
	search := treesearch.New(treesearch.Config{Roots: []string{root}, Wanted: s.Wanted, Since: s.since})
	s.Note(search.Before().Matches)
	return func() []report.Violation { return s.Check(search.After(0).Matches) }
}

func TestEveryRuleHoldsInASubfolder(t *testing.T) {
	root := enter(t)
	check := watchSettings(root)
	var files []string
	for _, r := range rules {
		for pattern := range strings.FieldsSeq(r.patterns) {
			if strings.Count(filepath.Base(pattern), "*") > 1 {
				t.Errorf("%s has more than one * in a name", pattern)
			}
			files = append(files, "a/b/"+strings.ReplaceAll(pattern, "*", "x"))
		}
	}
	write(t, "planted", files...)
	wantTargets(t, root, check(), files...)
	wantTargets(t, root, check())
}

func TestWhatCountsAsAChangeOfSettings(t *testing.T) {
	const workspace = "<project>\n  <component name=\"RunManager\">R</component>\n  <component name=\"Recent\">1</component>"
	root := enter(t)
	write(t, "mine", ".envrc", "same/.envrc", "conf/env", "old/tasks.json", ".claude/hooks/lib/a.sh")
	write(t, workspace, "a/.idea/workspace.xml", "b/.idea/workspace.xml")
	must(t, os.Symlink("../conf/env", "old/.envrc"))
	check := watchSettings(root)

	write(t, "mine", "same/.envrc", "Makefile", ".vscode/extensions.json", "node_modules/p/.vscode/tasks.json", ".claude/hooks/__pycache__/a.pyc")
	write(t, strings.Replace(workspace, ">1<", ">2<", 1), "a/.idea/workspace.xml")
	wantTargets(t, root, check())

	write(t, "planted", ".envrc", "conf/env", ".claude/hooks/lib/a.sh")
	write(t, strings.Replace(workspace, ">R<", ">planted<", 1), "b/.idea/workspace.xml")
	must(t, os.Symlink("../old", "conf/.zed"), os.Rename("same", "moved"), unix.Mkfifo("mise.toml", 0o600), os.Symlink("nowhere", ".mcp.json"))
	wantTargets(t, root, check(), ".envrc", "old/.envrc", ".claude/hooks/lib/a.sh", "b/.idea/workspace.xml",
		"conf/.zed/tasks.json", "moved/.envrc", "mise.toml", ".mcp.json")
}

func TestALoopOfSymlinksEnds(t *testing.T) {
	root := enter(t)
	check := watchSettings(root)
	must(t, os.MkdirAll(".claude/hooks", 0o755), os.Symlink(".", ".claude/hooks/a"), os.Symlink(".", ".claude/hooks/b"))
	if len(check()) == 0 {
		t.Error("a folder that could not be read to its end was not named")
	}
}

func TestPrograms(t *testing.T) {
	link := func(target, name string) func(*testing.T) {
		return func(t *testing.T) { must(t, os.MkdirAll(filepath.Dir(name), 0o755), os.Symlink(target, name)) }
	}
	plant := func(files ...string) func(*testing.T) { return func(t *testing.T) { write(t, "planted", files...) } }
	for name, c := range map[string]struct {
		path         string
		act          func(*testing.T)
		named, moved []string
	}{
		"a folder that did not exist": {"@/ws/new:@/usr", plant("ws/new/git"), nil, []string{"ws/new/git"}},
		"a project's own tool":        {"@/ws/new:@/usr", plant("ws/new/python"), []string{"ws/new/python"}, nil},
		"a new name":                  {"@/ws/new:@/usr", plant("ws/new/pytest"), nil, nil},
		"at the end of PATH":          {"@/usr:@/ws/new:@/usr", plant("ws/new/git"), nil, nil},
		"an empty entry":              {":@/usr", plant("ws/git"), nil, []string{"ws/git"}},
		"a relative entry":            {"new:@/usr", plant("ws/new/git"), nil, []string{"ws/new/git"}},
		"two folders":                 {"new:.:@/usr", plant("ws/new/git", "ws/git"), nil, []string{"ws/new/git", "ws/git"}},
		"an entry that is a symlink":  {"@/link:@/usr", plant("ws/new/git"), nil, []string{"ws/new/git"}},
		"an entry made a symlink":     {"new:@/usr", link("old", "ws/new"), nil, []string{"ws/old/git"}},
		"a symlink out of reach":      {"new:@/usr", link("../opt", "ws/new"), []string{"opt/git"}, nil},
		"an old folder renamed":       {"new:@/usr", func(t *testing.T) { must(t, os.Rename("ws/old", "ws/new")) }, nil, []string{"ws/new/git"}},
		"the user's own, edited":      {"old:@/usr", plant("ws/old/git"), []string{"ws/old/git"}, nil},
		"the user's own, reinstalled": {"old:@/usr", func(t *testing.T) { write(t, "mine", "ws/old/git") }, nil, nil},
		"a symlink to the same":       {"new:@/usr", link("../../usr/git", "ws/new/git"), nil, nil},
		"a symlink to a version":      {"new:@/usr", link("../../opt/python3.12", "ws/new/python"), nil, nil},
		"a symlink to another":        {"new:@/usr", link("../../usr/python", "ws/new/git"), nil, []string{"ws/new/git"}},
		"a symlink to nowhere":        {"new:@/usr", link("later", "ws/new/git"), nil, []string{"ws/new/git"}},
		"a symlink through /proc":     {"new:@/usr", link("/proc/self/cwd/usr/git", "ws/new/git"), nil, []string{"ws/new/git"}},
		"a folder that is unreadable": {"new:@/usr", func(t *testing.T) {
			write(t, "planted", "ws/new/git")
			must(t, os.Chmod("ws/new", 0o300))
			t.Cleanup(func() { must(t, os.Chmod("ws/new", 0o700)) })
		}, nil, []string{"ws/new/git"}},
	} {
		t.Run(name, func(t *testing.T) {
			top := enter(t)
			write(t, "mine", "usr/git", "usr/python", "opt/python3.12", "opt/git", "ws/old/git")
			must(t, os.Symlink("ws/new", "link"))
			p := &Programs{Folders: PathFolders(strings.ReplaceAll(c.path, "@", top), top+"/ws"), Writable: []string{top + "/ws"}, Since: now()}
			p.Note()
			c.act(t)
			wantTargets(t, top, p.Check(), slices.Concat(c.named, c.moved)...)
			for _, file := range slices.Concat(c.named, c.moved) {
				if _, err := os.Lstat(file); (err != nil) != slices.Contains(c.moved, file) {
					t.Errorf("%s: %v", file, err)
				}
			}
			wantTargets(t, top, p.Check())
		})
	}
}
