package gitmeta

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
)

// splitIndex returns a repository whose index replaces, deletes and adds entries of a shared one.
func splitIndex(t testing.TB) (dir string, index []byte) {
	dir = t.TempDir()
	git(t, dir, "init", "-q")
	git(t, dir, "config", "splitIndex.maxPercentChange", "100")
	for i := range 300 {
		write(t, fmt.Sprintf("%s/d%d/f%03d", dir, i/150, i), "same")
	}
	git(t, dir, "add", ".")
	git(t, dir, "update-index", "--split-index")
	git(t, dir, "rm", "-qrf", "d0")
	write(t, dir+"/d1/f290", "changed")
	write(t, dir+"/new", "new")
	git(t, dir, "add", ".")
	git(t, dir, "write-tree")
	index, err := os.ReadFile(dir + "/.git/index")
	if err != nil {
		t.Fatal(err)
	}
	return dir, index
}

func sharedIn(dir string) func(string) (io.ReaderAt, error) {
	return func(name string) (io.ReaderAt, error) {
		data, err := os.ReadFile(dir + "/.git/" + name)
		return bytes.NewReader(data), err
	}
}

func TestReadStagedAgreesWithGit(t *testing.T) {
	dir, index := splitIndex(t)
	var files, trees []string
	err := ReadStaged(bytes.NewReader(index), 20, sharedIn(dir), func(e Staged) {
		if e.Cached {
			trees = append(trees, string(e.Path))
		} else {
			files = append(files, fmt.Sprintf("%o %x 0\t%s\n", e.Mode, e.ID, e.Path))
		}
	})
	slices.Sort(files)
	if want := slices.Sorted(strings.Lines(git(t, dir, "ls-files", "--stage"))); err != nil || !slices.Equal(files, want) || !slices.Equal(trees, []string{"", "d1/"}) {
		t.Errorf("got %v, the trees %q and %q", err, trees, files)
	}
}

func FuzzReadStaged(f *testing.F) {
	dir, index := splitIndex(f)
	f.Add(index)
	f.Fuzz(func(t *testing.T, index []byte) {
		_ = ReadStaged(bytes.NewReader(index), 20, sharedIn(dir), func(e Staged) {
			if len(e.ID) != 20 || len(e.Path) > maxIndexPath {
				t.Errorf("got %+v", e)
			}
		})
	})
}

func TestAnIndexThatLeavesTheWorkTreeIsMovedAside(t *testing.T) {
	for path, want := range map[string]int{".git/hooks/x": 1, "../ab/ooks/x": 1, "/git/hooks/x": 1, ".gitx/ooks/x": 0} {
		dir := realPath(t.TempDir())
		git(t, dir, "init", "-q")
		write(t, dir+"/agit/hooks/x", "made-up")
		git(t, dir, "add", ".")
		guard := Survey(Scope{Root: dir})
		index, _ := readText(dir + "/.git/index")
		write(t, dir+"/.git/index", strings.Replace(index, "agit/hooks/x", path, 1))
		if found := guard.Check(); len(found) != want {
			t.Errorf("%s: got %+v", path, found)
		}
	}
}

func TestOnlyNamesProgram(t *testing.T) {
	for command, want := range map[string]bool{
		"cat": true, `"/opt/env/bin/python3" -m nbstripout`: true, "git-crypt clean": true, "tidy --strict -- %f": true,
		"sed s/made-up/X/": false, "openssl enc -k made-up": false, "KEY=made-up tidy": false, "tidy --key=made-up": false, "tidy --key made-up": false,
	} {
		if got := onlyNamesProgram(command); got != want {
			t.Errorf("%s: got %v", command, got)
		}
	}
}
