package files

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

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

// preopen returns the folders that a guest starts with.
func preopen(t *testing.T, g *Guard) []*File {
	s := g.NewSession(func(*Denial) {})
	t.Cleanup(s.Close)
	return s.Preopen()
}

func workspace(t *testing.T, rules ...string) *File { return preopen(t, guard(t, rules...))[0] }

func opening(folder *File, path string, flags int) error {
	f, err := folder.Open(path, flags)
	if err == nil {
		f.Close()
	}
	return err
}

func listing(folder *File, path string) (names []string) {
	f, err := folder.Open(path, unix.O_RDONLY)
	if err == nil {
		defer f.Close()
		err = f.List(2, func(entry Entry) bool {
			names = append(names, entry.Name)
			return true
		})
	}
	if err != nil {
		return []string{err.Error()}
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
	for level, want := range map[string][4]error{
		"none":  {unix.ENOENT, unix.ENOENT, unix.EACCES, unix.EACCES},
		"view":  {nil, unix.EACCES, unix.EACCES, unix.EACCES},
		"read":  {nil, nil, unix.EACCES, unix.EACCES},
		"write": {nil, nil, nil, nil},
	} {
		tr := workspace(t, "FileRead(**)", "FileWrite(**)", level+":.env")
		listed := slices.Contains(listing(tr, "in"), ".env")
		_, stat := tr.StatAt("in/.env", true)
		got := [4]error{stat, opening(tr, "in/.env", unix.O_RDONLY), opening(tr, "in/.env", unix.O_RDONLY|unix.O_TRUNC), tr.Unlink("in/.env")}
		if got != want || listed != (level != "none") {
			t.Errorf("%s: got %v, listed %v", level, got, listed)
		}
	}
}

func TestOnlyTheWayToAGrantIsListed(t *testing.T) {
	if trees := preopen(t, guard(t)); trees != nil {
		t.Errorf("without a grant: %v", trees)
	}
	trees := preopen(t, guard(t, "FileRead(in/f*)"))
	got := slices.Concat(listing(trees[1], filepath.Dir(trees[0].path)[1:]), listing(trees[0], "."), listing(trees[0], "in"), listing(trees[0], "out"))
	if want := []string{"ws", "in", "file", unix.EACCES.Error()}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestANewNameGivesNoMore(t *testing.T) {
	all := []string{"FileRead(**)", "FileWrite(**)"}
	for _, c := range []struct {
		rules    []string
		from, to string
		want     error
	}{
		{all, "in", "moved", nil},
		{all, "file", "moved", nil},
		{all, "kept", "moved", unix.EACCES},
		{all, "in", ".git", unix.EACCES},
		{append(all, "none:/in/.env"), "in", "moved", unix.EACCES},
		{append(all, "none:/in/.env"), "out", "moved", nil},
		{append(all, "read:/moved/file"), "out", "moved", unix.EACCES},
		{append(all, "view:file"), "file", "moved", unix.EACCES},
		{[]string{"FileWrite(**)", "FileRead(out/**)"}, "file", "out/moved", unix.EACCES},
		{[]string{"FileWrite(**)", "FileRead(out/**)"}, "in", "out/moved", unix.EACCES},
		{[]string{"FileWrite(*)", "FileRead(**)"}, "in", "moved", unix.EACCES},
		{[]string{"FileWrite(out/**)", "FileRead(**)"}, "file", "out/moved", unix.EACCES},
	} {
		ws := workspace(t, c.rules...)
		if got := ws.Rename(c.from, ws, c.to); !errors.Is(got, c.want) {
			t.Errorf("%+v: rename gives %v", c, got)
		}
		ws = workspace(t, c.rules...)
		if got := ws.Link(c.from, false, ws, c.to); c.from == "file" && !errors.Is(got, c.want) {
			t.Errorf("%+v: link gives %v", c, got)
		}
	}
}

func TestOpenFiles(t *testing.T) {
	tr := workspace(t, "FileWrite(out/**)", "FileRead(in/**)")
	blind, err := tr.Open("out/file", unix.O_RDWR)
	must(t, err)
	_, wrote := blind.Write([][]byte{[]byte("x")}, 0)
	_, read := blind.Read([][]byte{make([]byte, 1)}, 1)
	kept, err := tr.Open("in/file", unix.O_RDONLY)
	must(t, err)
	var times [2]unix.Timespec
	if got := [...]error{wrote, blind.SetTimes(times), read, kept.SetTimes(times)}; got != [...]error{nil, nil, unix.EBADF, unix.EACCES} {
		t.Errorf("got %v", got)
	}
	if got := [...]error{tr.Symlink("file", "out/a"), tr.Symlink("../file", "out/b"), tr.Symlink("/", "out/c")}; got != [...]error{nil, unix.EPERM, unix.EPERM} {
		t.Errorf("symlinks: %v", got)
	}
	for len(tr.session.open) < MaxOpen {
		_, err := tr.Open("in/file", unix.O_RDONLY)
		must(t, err)
	}
	if err := opening(tr, "in/file", unix.O_RDONLY); !errors.Is(err, unix.EMFILE) {
		t.Errorf("one file too many: %v", err)
	}
}

func TestAGrantOfAFolderAloneIsNoGrantOfItsTree(t *testing.T) {
	g := guard(t, "FileWrite(in/**)", "FileRead(in)", "FileRead(out/**)", "FileWrite(out)")
	in, out := g.Root+"/in", g.Root+"/out"
	got := [...]bool{g.GrantsTree(policy.FileWrite, in), g.GrantsTree(policy.FileRead, in), g.GrantsTree(policy.FileRead, out), g.GrantsTree(policy.FileWrite, out)}
	if got != [...]bool{true, false, true, false} {
		t.Errorf("got %v", got)
	}
}

func TestAGrantOfEverythingLetsNoSymlinkOutOfTheWorkspace(t *testing.T) {
	g, err := guard(t, "FileRead(**)").Widened(policy.FileWrite, "/")
	must(t, err)
	g.Preopens = []Preopen{{Path: g.Root, Name: "."}}
	ws := preopen(t, g)[0]
	if got := [...]error{ws.Symlink("../file", "in/up"), ws.Symlink("../../outside", "in/trap")}; got != [...]error{nil, unix.EPERM} {
		t.Errorf("got %v", got)
	}
}

func TestALongPathHidesNoSymlinkFromAMove(t *testing.T) {
	g := guard(t, "FileRead(**)", "FileWrite(**)")
	g.Preopens = []Preopen{{Path: g.Root, Name: "."}}
	ws := preopen(t, g)[0]
	// The link leads to the workspace itself, from 21 folders down.
	way := "out"
	for range 20 {
		way += "/d"
		must(t, ws.Mkdir(way))
	}
	must(t, ws.Symlink(strings.Repeat("../", 21), way+"/trap"))
	long := strings.Repeat("n", 255)
	for ; way != "out/d"; way = filepath.Dir(way) {
		must(t, ws.Rename(way, ws, filepath.Dir(way)+"/"+long))
	}
	must(t, ws.Rename("out/d", ws, "in/d"))
	if err := ws.Rename("in/d", ws, "d"); !errors.Is(err, unix.EACCES) {
		t.Errorf("one folder up, from where the link leads out: %v", err)
	}
}

func TestAKeptFolderIsNotUsedOnceItHasMoved(t *testing.T) {
	g := guard(t, "FileRead(**)")
	var c folders
	defer c.close()
	if p := c.look(g.Root + "/in/file"); p.missing != nil {
		t.Fatal(p.missing)
	}
	must(t, os.Rename(g.Root+"/in", g.Root+"/../moved"), os.Symlink("../moved", g.Root+"/in"))
	if p := c.look(g.Root + "/in/file"); !errors.Is(p.missing, unix.ENOTDIR) {
		t.Errorf("through a symlink to its new place: %v", p.missing)
	}
	must(t, os.Remove(g.Root+"/in"), os.Mkdir(g.Root+"/in", 0o755))
	if p := c.look(g.Root + "/in/file"); !errors.Is(p.missing, unix.ENOENT) {
		t.Errorf("in another folder of its name: %v", p.missing)
	}
}

func TestAnOpenFolderIsJudgedWhereItHasMovedTo(t *testing.T) {
	tr := workspace(t, "FileRead(**)", "FileWrite(**)", "none:/in/.env")
	out, err := tr.Open("out", unix.O_DIRECTORY)
	must(t, err, tr.Rename("out", tr, "moved"), opening(out, "file", unix.O_RDONLY))
	if err := opening(out, "../in/.env", unix.O_RDONLY); !errors.Is(err, unix.EPERM) {
		t.Errorf("above it: %v", err)
	}
}

func TestPositionsInAListingTellOfNoHiddenName(t *testing.T) {
	in, err := workspace(t, "FileRead(**)", "none:.env").Open("in", unix.O_DIRECTORY)
	var positions []uint64
	must(t, err, in.List(0, func(entry Entry) bool {
		positions = append(positions, entry.Next)
		return true
	}))
	if !slices.Equal(positions, []uint64{1, 2, 3}) || len(in.names) != 3 {
		t.Errorf("got %v of %q", positions, in.names)
	}
}

func TestASwappedLinkLeadsNowhere(t *testing.T) {
	g := guard(t, "FileRead(**)")
	must(t, os.Symlink("../outside", g.Root+"/link"))
	target, err := g.locate(g.Root+"/in/file", access{level: policy.LevelRead})
	must(t, err)
	f, err := openResolved(target, unix.O_RDONLY)
	must(t, err, f.Close())
	must(t, unix.Renameat2(unix.AT_FDCWD, g.Root+"/in", unix.AT_FDCWD, g.Root+"/link", unix.RENAME_EXCHANGE))
	if content, err := os.ReadFile(target); string(content) != "outside/file" {
		t.Fatalf("the swap did not work: %v", err)
	}
	if _, err := openResolved(target, unix.O_RDONLY); err == nil {
		t.Error("the link was followed")
	}
}
