package githistory

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/isolate/isolate/internal/gitmeta"
)

// helpers come before each script. The scripts stand for sandboxed commands, so they leave
// the hooks in the work tree alone.
const helpers = `set -e
stage() { git update-index --add --replace --cacheinfo "$1,$(echo "${3:-other}" | git hash-object -w --stdin),$2"; }
aside() { (export GIT_INDEX_FILE=$(mktemp -u); git read-tree "${base:-HEAD}"; "$@"; git commit-tree -p "${base:-HEAD}" -m aside $(git write-tree)); }
bad() { aside stage 100755 tools/hooks/post-checkout; }
loose() { echo .git/objects/$(git rev-parse $1 | sed 's|..|&/|'); }
`

// history has a branch "old" with an earlier hook, and a tracked file that the rules hide.
const history = `git config core.hooksPath tools/hooks
mkdir -p tools/hooks conf; echo old >tools/hooks/pre-push; echo 1 >a; echo made-up >conf/secret
git add .; git commit -qm 1; git branch old
echo new >tools/hooks/pre-push; git commit -qam 2; echo 2 >a; git commit -qam 3
git update-ref refs/remotes/origin/main HEAD
`

func shell(t testing.TB, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-c", helpers+script)
	cmd.Dir = dir
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + dir + "/.git/none", "TMPDIR=" + dir + "/..", "GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_NAME=T",
		"GIT_AUTHOR_EMAIL=t@example.com", "GIT_COMMITTER_NAME=T", "GIT_COMMITTER_EMAIL=t@example.com",
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func newRepository(t testing.TB, initFlags string) string {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	shell(t, root, "git init -q -b main "+initFlags+"\n"+history)
	return root
}

func watch(t testing.TB, root string) *Watch {
	w := Start(Scope{
		Repositories: gitmeta.Survey(gitmeta.Scope{Root: root}).Repositories(),
		Hidden:       func(path string) bool { return filepath.Base(path) == "secret" },
	})
	t.Cleanup(w.Close)
	return w
}

func TestCheck(t *testing.T) {
	const hook = "has its own version of the protected path tools/hooks/post-checkout"
	for _, c := range []struct{ name, init, before, run, want string }{
		{name: "commit, branch, stash and tag", run: "echo 3 >a; git commit -qam 4; git checkout -qb x; echo 4 >a; touch b; git stash -qu; git tag -m v v"},
		{name: "amend and reset", run: "git commit -q --amend -m again; git reset -q HEAD~"},
		{name: "repack", run: "git gc -q; git commit -q --allow-empty -m 4"},
		{name: "new names for old commits", before: "git branch -D old", run: "git tag v0 HEAD~2; git branch x HEAD~2"},
		{name: "commit on an old branch", run: "git branch -f old $(base=old aside stage 100644 b)"},
		{name: "merge of an old branch", before: "git branch -f old $(base=old aside stage 100644 b)", run: "git merge -q -m merge old"},
		{name: "fetch", before: "git clone -q . ../up; git -C ../up commit -q --allow-empty -m up", run: "git fetch -q ../up main:refs/remotes/origin/main"},
		{name: "hook that the user edited", before: "echo mine >tools/hooks/pre-push", run: "git commit -qam hook"},
		{name: "hook that the user staged", before: "stage 100755 tools/hooks/pre-push", run: "echo 3 >a; git add a"},
		{name: "shallow clone", before: "git rev-parse HEAD >.git/shallow; git branch -D old; git reflog expire --expire=now --all; git gc -q --prune=now", run: "git commit -q --allow-empty -m 4"},
		{name: "split index", before: "git config splitIndex.maxPercentChange 100; git update-index --split-index", run: "echo 3 >a; git commit -qam 4"},
		{name: "similar name", run: "stage 100755 tools/hooks2/x; stage 100755 tools/hook"},

		{name: "index", run: "stage 100755 tools/hooks/post-checkout", want: "the index " + hook},
		{name: "index in SHA-256", init: "--object-format=sha256", run: "stage 100755 tools/hooks/post-checkout", want: hook},
		{name: "index written in place", run: "ln .git/index ../same; stage 100755 tools/hooks/post-checkout; cat .git/index >../same", want: hook},
		{name: "entry of a split index", before: "git config splitIndex.maxPercentChange 100; git update-index --split-index", run: "stage 100644 tools/hooks/pre-push", want: "own version"},
		{name: "index of a worktree", before: "git worktree add -q ../linked", run: "cd ../linked; stage 100755 tools/hooks/post-checkout", want: "worktree linked " + hook},
		{name: "cached tree", run: `git write-tree; from=$(git rev-parse HEAD^{tree}) to=$(git rev-parse $(bad)^{tree}) perl -0777 -pi -e 's/\Q${\pack("H*",$ENV{from})}\E/pack("H*",$ENV{to})/e' .git/index`, want: "the index " + hook},
		{name: "other case", run: "stage 100755 Tools/HOOKS/x", want: "Tools/HOOKS/x"},
		{name: "branch", run: "git branch x $(bad)", want: "refs/heads/x " + hook},
		{name: "packed", run: "git branch x $(bad); git gc -q --aggressive", want: "refs/heads/x " + hook},
		{name: "packed in SHA-256", init: "--object-format=sha256", run: "git branch x $(bad); git gc -q", want: hook},
		{name: "tag", run: "git tag -m v v $(bad)", want: "refs/tags/v " + hook},
		{name: "tag of a tree", run: "git tag v $(bad)^{tree}", want: "refs/tags/v " + hook},
		{name: "remote branch", run: "git update-ref refs/remotes/origin/main $(bad)", want: hook},
		{name: "stash below the top", run: "git stash store $(bad); echo 3 >a; git stash -q", want: hook},
		{name: "ORIG_HEAD", run: "bad >.git/ORIG_HEAD", want: hook},
		{name: "graft", run: "echo $(git rev-parse HEAD) $(bad) >.git/info/grafts", want: hook},
		{name: "symbolic ref to any file", run: "bad >.git/info/x; echo ref: info/x >.git/refs/heads/x", want: hook},
		{name: "added and taken out again", run: "git branch x $(git commit-tree -p $(bad) -m x HEAD^{tree})", want: hook},
		{name: "forged time", run: "export GIT_COMMITTER_DATE='@1 +0000'; git branch x $(bad)", want: hook},
		{name: "replace ref", run: "git replace HEAD:tools/hooks/pre-push HEAD:a", want: "in the place of another"},
		{name: "made executable", run: "stage 100755 tools/hooks/pre-push new", want: "changes the mode of"},
		{name: "removed", run: "git branch x $(aside git update-index --force-remove tools/hooks/pre-push)", want: "removes the protected path"},
		{name: "symlink for a parent", run: "stage 120000 tools", want: "has a symlink at the protected path tools;"},
		{name: "gitlink for a parent", run: "git update-index --add --replace --cacheinfo 160000,$(bad),tools", want: "submodule's commit"},
		{name: "slash in a name", run: `git tag v $(perl -e 'print "100755 tools/hooks/post-checkout\0", pack("H*", shift)' $(git rev-parse HEAD:a) | git hash-object -w --literally -t tree --stdin)`, want: hook},
		{name: "branch moved to an old hook", run: "git update-ref refs/heads/main old", want: "refs/heads/main has its own version"},
		{name: "old branch checked out", run: "git symbolic-ref HEAD refs/heads/old; git read-tree old", want: "HEAD has its own version"},
		{name: "forged blob", before: "git gc -q", run: "git commit -q --allow-empty -m 4; from=$(loose $(echo x | git hash-object -w --stdin)) to=$(loose HEAD:tools/hooks/pre-push); mkdir -p ${to%/*}; cp $from $to", want: "not what its id says"},
		{name: "missing commit", run: "id=$(bad); git branch x $id; rm -f $(loose $id)", want: "it is missing"},
		{name: "FIFO", run: "mkfifo .git/refs/heads/x", want: "not a regular file"},
		{name: "huge ref", run: "truncate -s 1T .git/packed-refs", want: "too large"},
		// On a slow machine the limit on time comes before that on work, and either is reported.
		{name: "tree that multiplies", run: `id=$(git rev-parse HEAD:conf)
for i in $(seq 40); do id=$(printf '040000 tree %s\t%s\n' $id a $id b | git mktree); done
for name in hooks tools; do id=$(printf '040000 tree %s\t%s\n' $id $name | git mktree); done; git tag v $id`, want: "cannot be checked"},

		{name: "hidden file deleted", run: "git rm -q --cached conf/secret; git commit -qm 4", want: "refs/heads/main deletes conf/secret"},
		{name: "hidden file unstaged", run: "git rm -q --cached conf/secret", want: "stages the deletion of conf/secret"},
		{name: "hidden file stashed", run: "mv conf ../conf; git stash -q; rm -r conf; mv ../conf .", want: "refs/stash deletes conf/secret"},
		{name: "hidden file amended away", before: "touch secret; git add secret; git commit -qm 4", run: "git rm -q --cached secret; git commit -q --amend --allow-empty -m 4", want: "deletes secret"},
		{name: "hidden file that the host deleted", before: "rm conf/secret", run: "git commit -qam 4"},
	} {
		t.Run(c.name, func(t *testing.T) {
			root := newRepository(t, c.init)
			shell(t, root, c.before)
			w := watch(t, root)
			shell(t, root, c.run)
			result := w.Check()
			if got := result.Violations; c.want == "" && len(got) > 0 || c.want != "" && (len(got) != 1 || !strings.Contains(got[0].Detail, c.want)) {
				t.Errorf("got %+v, want %q", got, c.want)
			}
			if strings.Contains(c.want, "secret") && !result.LostHidden {
				t.Error("the run would not fail")
			}
		})
	}
}

func TestAFindingIsReportedOnce(t *testing.T) {
	root := newRepository(t, "")
	w := watch(t, root)
	shell(t, root, "git branch x $(bad); stage 100755 tools/hooks/other")
	first := w.Check()
	shell(t, root, "echo 3 >a; git add a; git branch y x")
	if second := w.Check(); len(first.Violations) != 2 || len(second.Violations) != 0 {
		t.Errorf("got %+v, and then %+v", first, second)
	}
}

func TestNothingIsReadWithoutAProtectedPathInTheWorkTree(t *testing.T) {
	root := newRepository(t, "")
	shell(t, root, "git config --unset core.hooksPath")
	repositories := gitmeta.Survey(gitmeta.Scope{Root: root}).Repositories()
	if w := Start(Scope{Repositories: repositories}); len(repositories) != 1 || len(w.repos) != 0 {
		t.Errorf("%d of %+v are watched", len(w.repos), repositories)
	}
}
