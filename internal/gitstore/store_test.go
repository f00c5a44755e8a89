package gitstore

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const sha1Format Format = 20

// history has many similar objects, so that a pack of it has chains of deltas.
const history = `git init -q -b main
for i in $(seq 12); do seq $((i * 100)) >file; git add .; git commit -qm $i; done
git tag -m v v
`

func shell(t testing.TB, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_NAME=T", "GIT_AUTHOR_EMAIL=t@example.com",
		"GIT_COMMITTER_NAME=T", "GIT_COMMITTER_EMAIL=t@example.com",
	}
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v", script, err)
	}
	return string(out)
}

func TestReadsAllThatGitLists(t *testing.T) {
	for name, script := range map[string]string{
		"loose":            "",
		"deltas by offset": "git gc -q",
		"deltas by id":     "git -c repack.useDeltaBaseOffset=false repack -qadf",
		"old pack index":   "git -c pack.indexVersion=1 repack -qad",
		"large offsets":    "git rev-list --objects --all | git pack-objects -q --index-version=2,100 .git/objects/pack/p; git prune-packed",
		"alternates":       "mv .git/objects other; mkdir -p .git/objects/info; echo ../../other >.git/objects/info/alternates",
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			shell(t, dir, history+script)
			s, err := Open(Host{}, dir+"/.git", sha1Format, time.Now().Add(time.Hour))
			t.Cleanup(s.Close)
			listed := shell(t, dir, "git cat-file --batch-all-objects --batch-check")
			if err != nil || strings.Count(listed, "\n") != 37 {
				t.Fatal(err, listed)
			}
			for line := range strings.Lines(listed) {
				if kind, _, err := s.Read(sha1Format.parse(line)); err != nil || string(kind) != strings.Fields(line)[1] {
					t.Errorf("%s: got %s, %v", line, kind, err)
				}
			}
			s.deadline = time.Time{}
			if _, _, err := s.Read(sha1Format.parse(listed)); !errors.Is(err, ErrTimeUp) {
				t.Errorf("after the deadline: %v", err)
			}
		})
	}
}

// The sample has several tables, one of many blocks, and a deletion. refs.txt is what git lists.
func TestReftable(t *testing.T) {
	files, err := ReadRefFiles(Host{}, "testdata/tables")
	refs, parseErr := files.Refs(sha1Format)
	listed, readErr := os.ReadFile("testdata/tables/refs.txt")
	if err := errors.Join(err, parseErr, readErr); err != nil || len(refs) != strings.Count(string(listed), "\n") {
		t.Fatalf("got %d refs, %v", len(refs), err)
	}
	for line := range strings.Lines(string(listed)) {
		if id, name, _ := strings.Cut(strings.TrimSpace(line), " "); refs[name].ID.String() != id {
			t.Errorf("%s: got %s, want %s", name, refs[name].ID, id)
		}
	}
}

// inMemory is the host's files, with other content for some.
type inMemory map[string][]byte

func (inMemory) List(dir string) ([]string, error) { return Host{}.List(dir) }

func (m inMemory) Open(path string) (*os.File, error) {
	data, ok := m[path]
	if !ok {
		return Host{}.Open(path)
	}
	fd, err := unix.MemfdCreate("git", unix.MFD_CLOEXEC)
	if err == nil {
		_, err = unix.Write(fd, data)
	}
	return os.NewFile(uintptr(fd), path), err
}

func FuzzPack(f *testing.F) {
	dir := f.TempDir()
	ids := strings.Fields(shell(f, dir, history+`git gc -q; mv .git/objects/pack/*.idx .git/objects/pack/p.idx; mv .git/objects/pack/*.pack .git/objects/pack/p.pack
git rev-parse v HEAD HEAD^{tree} HEAD~5:file`))
	base := dir + "/.git/objects/pack/p"
	index, indexErr := os.ReadFile(base + ".idx")
	data, dataErr := os.ReadFile(base + ".pack")
	if err := errors.Join(indexErr, dataErr); err != nil {
		f.Fatal(err)
	}
	f.Add(index, data)
	f.Fuzz(func(t *testing.T, index, data []byte) {
		s, _ := Open(inMemory{base + ".idx": index, base + ".pack": data}, dir+"/.git", sha1Format, time.Now().Add(time.Minute))
		defer s.Close()
		for _, text := range ids {
			if kind, data, err := s.Read(sha1Format.parse(text)); err == nil && sha1Format.Sum(kind, data).String() != text {
				t.Errorf("%s has other content", text)
			}
		}
	})
}

func FuzzParsers(f *testing.F) {
	tables, _ := filepath.Glob("testdata/tables/reftable/*.ref")
	for _, table := range tables {
		data, _ := os.ReadFile(table)
		f.Add(string(data))
	}
	id := strings.Repeat("ab", 20)
	for _, seed := range []string{"\x04\x03\x91\x01\x02\x01x", "100644 a\x00" + id[:20], "tree " + id + "\ncommitter <> 1 +0000\n", id + " refs/heads/a\n", "ref: HEAD"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if out, _ := applyDelta([]byte("base"), []byte(text)); len(out) > MaxObject {
			t.Error("a delta made too large an object")
		}
		if c, ok := parseCommit(text, sha1Format); ok && len(c.Tree) != 20 {
			t.Errorf("a commit has the tree %s", c.Tree)
		}
		entries, _ := parseTree(text, sha1Format)
		for _, e := range entries {
			if e.Name == "" || len(e.ID) != 20 {
				t.Errorf("a tree has %+v", e)
			}
		}
		files := RefFiles{Worktrees: []string{""}, content: map[string]string{
			"HEAD": text, "packed-refs": text, "FETCH_HEAD": text, "reftable/tables.list": "t", "reftable/t": text,
		}}
		refs, _ := files.Refs(sha1Format)
		for name, ref := range refs {
			if len(ref.ID) != 20 {
				t.Errorf("%q leads to %s", name, ref.ID)
			}
		}
	})
}
