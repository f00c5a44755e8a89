package files

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	wasi "github.com/tetratelabs/wazero/experimental/sys"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/policy"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// guard fills a workspace, beside which lies outside/file. Rules are grants relative to
// the workspace, or LEVEL:GLOB.
func guard(t *testing.T, rules ...string) *Guard {
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	for _, name := range []string{"outside/file", "ws/file", "ws/in/file", "ws/in/.env", "ws/out/file", "ws/kept/policy.toml"} {
		must(t, os.MkdirAll(filepath.Dir(top+"/"+name), 0o755), os.WriteFile(top+"/"+name, []byte(name), 0o644))
	}
	ws := top + "/ws"
	var settings []policy.Setting
	for _, rule := range rules {
		key := "capabilities"
		if strings.Contains(rule, ":") {
			key = "files"
		}
		settings = append(settings, policy.Setting{Key: key, Value: strings.Replace(rule, "(", "("+ws+"/", 1)})
	}
	p, err := policy.Default().With(settings...)
	must(t, err)
	p, err = p.Guest().Rooted(ws)
	must(t, err)
	g, err := NewGuard(p, View{Root: ws, Workdir: ws, Bare: true, Protected: []string{ws + "/kept/policy.toml"}})
	must(t, err)
	return g
}

func tree(t *testing.T, rules ...string) Tree { return guard(t, rules...).Trees(func(*Denial) {})[0] }

func opening(tr Tree, path string, flag wasi.Oflag) wasi.Errno {
	f, errno := tr.OpenFile(path, flag, 0)
	if errno == 0 {
		f.Close()
	}
	return errno
}

func listing(tr Tree, path string) (names []string) {
	f, errno := tr.OpenFile(path, wasi.O_RDONLY, 0)
	if errno != 0 {
		return []string{errno.Error()}
	}
	defer f.Close()
	for entries, _ := f.Readdir(1); len(entries) > 0; entries, _ = f.Readdir(1) {
		names = append(names, entries[0].Name)
	}
	slices.Sort(names)
	return names
}

func TestBases(t *testing.T) {
	for pattern, want := range map[string]Base{
		"*":            {Path: "/", Whole: true},
		"/**":          {Path: "/", Whole: true},
		"/a/**":        {Path: "/a", Whole: true},
		"/a/b*/**":     {Path: "/a"},
		"/a/**/*.txt":  {Path: "/a"},
		`/a/\*/b`:      {Path: "/a/*/b", Exact: true},
		`/a/\*/b/*.go`: {Path: "/a/*/b"},
	} {
		if got := baseOf(pattern); got != want {
			t.Errorf("%s: got %+v", pattern, got)
		}
	}
}

func TestLevelsInWASI(t *testing.T) {
	for level, want := range map[string][4]wasi.Errno{
		"none":  {wasi.ENOENT, wasi.ENOENT, wasi.EACCES, wasi.EACCES},
		"view":  {0, wasi.EACCES, wasi.EACCES, wasi.EACCES},
		"read":  {0, 0, wasi.EACCES, wasi.EACCES},
		"write": {0, 0, 0, 0},
	} {
		tr := tree(t, "FileRead(**)", "FileWrite(**)", level+":.env")
		listed := slices.Contains(listing(tr, "in"), ".env")
		_, stat := tr.Stat("in/.env")
		got := [4]wasi.Errno{stat, opening(tr, "in/.env", wasi.O_RDONLY), opening(tr, "in/.env", wasi.O_RDONLY|wasi.O_TRUNC), tr.Unlink("in/.env")}
		if got != want || listed != (level != "none") {
			t.Errorf("%s: got %v, listed %v", level, got, listed)
		}
	}
}

func TestOnlyTheWayToAGrantIsListed(t *testing.T) {
	if trees := guard(t).Trees(nil); trees != nil {
		t.Errorf("without a grant: %v", trees)
	}
	trees := guard(t, "FileRead(in/f*)").Trees(func(*Denial) {})
	got := slices.Concat(listing(trees[1], filepath.Dir(trees[0].Path)[1:]), listing(trees[0], "."), listing(trees[0], "in"), listing(trees[0], "out"))
	if want := []string{"ws", "in", "file", wasi.EACCES.Error()}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestANewNameGivesNoMore(t *testing.T) {
	all := []string{"FileRead(**)", "FileWrite(**)"}
	for _, c := range []struct {
		rules    []string
		from, to string
		want     wasi.Errno
	}{
		{all, "in", "moved", 0},
		{all, "file", "moved", 0},
		{all, "kept", "moved", wasi.EACCES},
		{all, "in", ".git", wasi.EACCES},
		{append(all, "none:/in/.env"), "in", "moved", wasi.EACCES},
		{append(all, "none:/in/.env"), "out", "moved", 0},
		{append(all, "read:/moved/file"), "out", "moved", wasi.EACCES},
		{append(all, "view:file"), "file", "moved", wasi.EACCES},
		{[]string{"FileWrite(**)", "FileRead(out/**)"}, "file", "out/moved", wasi.EACCES},
		{[]string{"FileWrite(**)", "FileRead(out/**)"}, "in", "out/moved", wasi.EACCES},
		{[]string{"FileWrite(*)", "FileRead(**)"}, "in", "moved", wasi.EACCES},
		{[]string{"FileWrite(out/**)", "FileRead(**)"}, "file", "out/moved", wasi.EACCES},
	} {
		if got := tree(t, c.rules...).Rename(c.from, c.to); got != c.want {
			t.Errorf("%+v: rename gives %v", c, got)
		}
		if got := tree(t, c.rules...).Link(c.from, c.to); c.from == "file" && got != c.want {
			t.Errorf("%+v: link gives %v", c, got)
		}
	}
}

func TestOpenFiles(t *testing.T) {
	tr := tree(t, "FileWrite(out/**)", "FileRead(in/**)")
	blind, _ := tr.OpenFile("out/file", wasi.O_RDWR, 0)
	defer blind.Close()
	_, wrote := blind.Write([]byte("x"))
	_, read := blind.Pread(make([]byte, 1), 1)
	kept, _ := tr.OpenFile("in/file", wasi.O_RDONLY, 0)
	defer kept.Close()
	if got := [...]wasi.Errno{wrote, blind.Utimens(1, 1), read, kept.Utimens(1, 1)}; got != [...]wasi.Errno{0, 0, wasi.EBADF, wasi.EACCES} {
		t.Errorf("got %v", got)
	}
	if got := [...]wasi.Errno{tr.Symlink("file", "out/a"), tr.Symlink("../file", "out/b"), tr.Symlink("/", "out/c")}; got != [...]wasi.Errno{0, wasi.EPERM, wasi.EPERM} {
		t.Errorf("symlinks: %v", got)
	}
	if tr.open = MaxOpen; opening(tr, "in/file", wasi.O_RDONLY) == 0 {
		t.Error("one file too many was opened")
	}
}

func TestASwappedLinkLeadsNowhere(t *testing.T) {
	g := guard(t, "FileRead(**)")
	must(t, os.Symlink("../outside", g.Root+"/link"))
	target, err := g.locate(g.Root+"/in/file", access{level: policy.LevelRead})
	must(t, err)
	f, _, err := openResolved(target, unix.O_RDONLY)
	must(t, err, f.Close())
	must(t, unix.Renameat2(unix.AT_FDCWD, g.Root+"/in", unix.AT_FDCWD, g.Root+"/link", unix.RENAME_EXCHANGE))
	if content, err := os.ReadFile(target); string(content) != "outside/file" {
		t.Fatalf("the swap did not work: %v", err)
	}
	if _, _, err := openResolved(target, unix.O_RDONLY); err == nil {
		t.Error("the link was followed")
	}
}
