package gitmeta

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/isolate/isolate/internal/treesearch"
)

// tick waits until the clock of file times has passed all that was written so far.
func tick() {
	for now := time.Now().UnixNano(); fileClock() <= now; {
		time.Sleep(time.Millisecond)
	}
}

// Check is [Guard.CheckFound] with a search of its own.
func (g *Guard) Check() []Finding {
	found := treesearch.New(treesearch.Config{Roots: g.Writable(), Wanted: Wanted, Since: g.Started()}).After(time.Hour)
	defer found.Relock(g.LeadsToRepository)
	return g.CheckFound(found)
}

func Recover(dir, root string) (findings []Finding, err error) {
	err = EachAbandoned(dir, root, func(g *Guard) { findings = append(findings, g.Check()...) })
	return findings, err
}

func surveyAfterTick(root string) *Guard {
	tick()
	return survey(root)
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func wantFindings(t *testing.T, root string, findings []Finding, want ...string) {
	t.Helper()
	var got []string
	for _, f := range findings {
		got = append(got, strings.TrimPrefix(f.Path, root+"/"))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("found %+v, want %q", findings, want)
	}
}

// usersRepo makes a repository with a commit, a hook and a risky setting.
func usersRepo(t *testing.T, dir string) {
	t.Helper()
	git(t, "/", "init", "-q", dir)
	git(t, dir, "commit", "-qm", "first", "--allow-empty")
	git(t, dir, "config", "alias.mine", "status")
	write(t, dir+"/.git/hooks/pre-push", "mine")
}

func TestUsersNestedRepositoriesAreLeftAlone(t *testing.T) {
	root := newRepo(t)
	usersRepo(t, root+"/mine")
	usersRepo(t, root+"/mine/module")
	write(t, root+"/mine/.gitmodules", "")
	git(t, root+"/mine", "add", "module")
	g := surveyAfterTick(root)
	git(t, root, "add", "mine")
	git(t, root+"/mine", "add", ".gitmodules")
	git(t, root+"/mine", "remote", "add", "origin", "https://example.com/x")
	wantFindings(t, root, g.Check())

	write(t, root+"/mine/.git/hooks/post-merge", "planted")
	git(t, root+"/mine", "config", "core.fsmonitor", "planted")
	wantFindings(t, root, g.Check(), "mine/.git/config", "mine/.git/hooks/post-merge")
	if config := git(t, root+"/mine", "config", "--list"); !strings.Contains(config, "alias.mine") || strings.Contains(config, "planted") {
		t.Errorf("the config is now %s", config)
	}
}

func TestNestedRepositoryThatRunsItsOwnFilesIsProtected(t *testing.T) {
	root := newRepo(t)
	for _, name := range []string{"plain", "husky", "linked"} {
		usersRepo(t, root+"/"+name)
	}
	git(t, root+"/husky", "config", "core.hooksPath", ".husky/_")
	must(t, os.Symlink("../../script", root+"/linked/.git/hooks/pre-commit"))
	g := survey(root)
	if g.IsProtected("plain/.git/config") || !g.IsProtected("husky/.husky/pre-commit") || !g.IsProtected("linked/script") {
		t.Errorf("protected are %q", g.Protected)
	}
}

// Renaming a folder changes no file's time.
func TestOldFoldersRenamedIntoPlace(t *testing.T) {
	for _, c := range []struct {
		from, to string
		want     []string
	}{
		{"data/old", ".git", []string{".git/config", ".git/hooks/pre-push"}},
		{"data/old", "sub/.git", []string{"sub/.git/config", "sub/.git/hooks/pre-push"}},
		{"data/old/hooks", "a/b/.git/hooks", []string{"a/b/.git/hooks/pre-push"}},
	} {
		root := realPath(t.TempDir())
		usersRepo(t, root+"/data")
		must(t, os.Rename(root+"/data/.git", root+"/data/old"))
		g := surveyAfterTick(root)
		must(t, os.MkdirAll(filepath.Dir(root+"/"+c.to), 0o755), os.Rename(root+"/"+c.from, root+"/"+c.to))
		wantFindings(t, root, g.Check(), c.want...)
	}
}

func TestUsersRebaseKeepsItsExecLines(t *testing.T) {
	root := newRepo(t)
	steps := root + "/.git" + todo
	write(t, steps, "pick 1111111\nexec make test\npick 2222222\nexec make test\n")
	g := surveyAfterTick(root)
	write(t, steps, "pick 2222222\nexec make test\n")
	wantFindings(t, root, g.Check())

	write(t, steps, "exec make test\n x planted\n")
	wantFindings(t, root, g.Check(), ".git"+todo)
	if text, _ := readText(steps); strings.TrimSpace(text) != "exec make test" {
		t.Errorf("the steps are now %q", text)
	}
}

func TestChangesLongAfterAKillStay(t *testing.T) {
	for _, long := range []bool{false, true} {
		root, dir := newRepo(t), t.TempDir()
		record := dir + "/" + digest(root) + "-X"
		write(t, record, string(surveyAfterTick(root).encode()))
		if long {
			must(t, os.Chtimes(record, time.Time{}, time.Now().Add(-time.Hour)))
		}
		git(t, root, "config", "alias.mine", "status")
		tick()
		findings, err := Recover(dir, root)
		must(t, err)
		wantFindings(t, root, findings, ".git/config")
		if kept := strings.Contains(git(t, root, "config", "--list"), "alias.mine"); kept != long {
			t.Errorf("long after the kill is %v, but kept is %v", long, kept)
		}
	}
}

func TestOnlyFoldersThatLeadToARepositoryStayUnlocked(t *testing.T) {
	root := newRepo(t)
	g := surveyAfterTick(root)
	write(t, root+"/plain/file", "")
	write(t, root+"/holder/sub/file", "")
	git(t, root+"/holder/sub", "init")
	must(t, os.Chmod(root+"/plain", 0), os.Chmod(root+"/holder", 0))
	g.Check()
	for dir, want := range map[string]uint32{"/plain": 0, "/holder": 0o500} {
		if st, _ := lstat(root + dir); st.Mode&0o777 != want {
			t.Errorf("%s has mode %o, want %o", dir, st.Mode&0o777, want)
		}
		must(t, os.Chmod(root+dir, 0o700))
	}
}

func TestWayToHooksCannotBeBarred(t *testing.T) {
	root := newRepo(t)
	write(t, root+"/tools/git/hooks/pre-push", "mine")
	git(t, root, "config", "core.hooksPath", "tools/git/hooks")
	g := surveyAfterTick(root)
	must(t, os.Chmod(root+"/tools/git", 0))
	g.Check()
	if st, _ := lstat(root + "/tools/git"); st.Mode&0o500 != 0o500 {
		t.Errorf("the folder stays locked, so the next survey would miss the hooks: %o", st.Mode)
	}
	must(t, os.Chmod(root+"/tools/git", 0o755), os.Symlink("loop", root+"/loop"))
	git(t, root, "config", "core.hooksPath", "loop")
	if g = survey(root); !slices.Contains(g.Protected, root+"/loop") {
		t.Errorf("a symlink loop is not among %q", g.Protected)
	}
}

func TestConfigMovedAsideIsRedacted(t *testing.T) {
	root := newRepo(t)
	git(t, root, "remote", "add", "origin", "https://u:MADEUP@example.com/x")
	g := surveyAfterTick(root)
	git(t, root, "config", "core.pager", "less")
	wantFindings(t, root, g.Check(), ".git/config")
	files, _ := filepath.Glob(root + "/.git/config*")
	var redacted []string
	for _, r := range survey(root).Redacted {
		redacted = append(redacted, r.Path)
	}
	if len(files) != 2 || !slices.Equal(files, redacted) {
		t.Errorf("of %q, only %q are redacted", files, redacted)
	}
}

func TestSparseIndexIsRefused(t *testing.T) {
	root := newRepo(t)
	write(t, root+"/.git/index", "DIRC\x00\x00\x00\x02")
	must(t, os.Truncate(root+"/.git/index", maxIndexSize+1))
	if _, err := Tracked(root); !errors.Is(err, errIndex) {
		t.Errorf("got %v", err)
	}
}
