package treesearch

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T, root string, files ...string) {
	t.Helper()
	for _, file := range files {
		must(t, os.MkdirAll(filepath.Dir(root+"/"+file), 0o755), os.WriteFile(root+"/"+file, nil, 0o644))
	}
}

// configFor waits until all that exists is older than the returned Since, and can be remembered.
func configFor(root string) Config {
	time.Sleep(30 * time.Millisecond)
	since := time.Now().UnixNano()
	time.Sleep(15 * time.Millisecond)
	return Config{Roots: []string{root}, Since: since, Wanted: func(name string) bool { return name == "x" }}
}

// wantMatches takes folders relative to root, with a "?" after those that are not covered.
func wantMatches(t *testing.T, root string, r Result, want ...string) {
	t.Helper()
	var got []string
	for _, m := range r.Matches {
		got = append(got, strings.TrimPrefix(m.Dir, root+"/")+map[bool]string{false: "?"}[m.Covered])
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("found %q, want %q", got, want)
	}
}

func TestAllIsFoundWithNoPatience(t *testing.T) {
	root, outside := t.TempDir(), t.TempDir()
	create(t, root, "a/b/c/old/x", "a/b/c/empty/y", "a/.git/x", "skipped/x", "moved/d/x")
	create(t, outside, "x")
	c := configFor(root)
	c.Skip, c.Roots = []string{root + "/skipped"}, []string{root, root + "/a/b"}
	s := New(c)
	s.Before()
	create(t, root, "a/b/c/empty/x", "a/b/c/new/x")
	must(t, os.Rename(root+"/moved", root+"/a/b/c/here"), os.Symlink(outside, root+"/link"))
	r := s.After(0)
	wantMatches(t, root, r, "a/b/c/empty", "a/b/c/here/d", "a/b/c/new", "a/b/c/old")
	if r.Missed != "" {
		t.Errorf("missed %s", r.Missed)
	}
}

func TestBeyondTheLimit(t *testing.T) {
	root := t.TempDir()
	create(t, root, "a/b/x", "node_modules/p/x")
	c := configFor(root)
	c.Limit = 3
	s := New(c)
	if r := s.Before(); r.Missed != root+"/node_modules" {
		t.Errorf("missed %q, but dependencies come last", r.Missed)
	}
	create(t, root, "a/b/new/x")
	r := s.After(0)
	wantMatches(t, root, r, "a/b", "a/b/new?")
	if r.Missed == "" {
		t.Error("the pass claims to be complete")
	}
	wantMatches(t, root, s.After(time.Hour), "a/b", "a/b/new?", "node_modules/p?")
}

func TestAFloodOfFoldersIsAdmitted(t *testing.T) {
	root := t.TempDir()
	c := configFor(root)
	c.Limit = 1
	s := New(c)
	s.Before()
	for i := range growth {
		create(t, root, fmt.Sprint(i, "/y"))
	}
	if s.After(time.Hour).Missed == "" {
		t.Error("the pass claims to be complete")
	}
}

func TestTheMemoSparesReadingAndHidesNothing(t *testing.T) {
	root := t.TempDir()
	for i := range 100 {
		create(t, root, fmt.Sprint("a/", i, "/y"))
	}
	c := configFor(root)
	c.Memo = t.TempDir() + "/memos/memo"
	first := New(c)
	first.Before()
	first.Save()
	create(t, root, "a/7/x")
	second := New(c)
	wantMatches(t, root, second.Before(), "a/7?")
	if second.unsaved > 10 {
		t.Errorf("%d folders were read again", second.unsaved)
	}

	data, err := os.ReadFile(c.Memo)
	must(t, err)
	data[len(data)/2]++
	if len(decodeMemo(data)) > 0 {
		t.Error("a damaged memo was believed")
	}
}

func TestALockedFolderIsOpenedAndLockedAgain(t *testing.T) {
	root := t.TempDir()
	s := New(configFor(root))
	s.Before()
	create(t, root, "a/b/x")
	must(t, os.Chmod(root+"/a/b", 0o100), os.Chmod(root+"/a", 0))
	r := s.After(0)
	wantMatches(t, root, r, "a/b")
	r.Relock(func(string) bool { return false })
	if info, err := os.Stat(root + "/a"); err != nil || info.Mode().Perm() != 0 {
		t.Errorf("got %v, %v", info, err)
	}
	must(t, os.Chmod(root+"/a", 0o700), os.Chmod(root+"/a/b", 0o700))
}

func FuzzMemo(f *testing.F) {
	f.Add("/a", "1.2", "b/c", "x")
	f.Fuzz(func(t *testing.T, dir, stamp, folders, wanted string) {
		decodeMemo([]byte(dir))
		listings := map[string]listing{dir: {stamp, folders, wanted}}
		got := decodeMemo(encodeMemo(listings))
		if !strings.Contains(dir+stamp+folders+wanted, "\x00") && !maps.Equal(got, listings) {
			t.Errorf("got %q, want %q", got, listings)
		}
	})
}
