package ownfiles

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/policy"
)

// spared runs a script in a new folder, and returns what the development preset then spares.
func spared(t *testing.T, script string) string {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	environ := []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = root, environ
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	p, err := policy.Preset("development")
	if err != nil {
		t.Fatal(err)
	}
	rules, err := p.FileRules(root)
	if err != nil {
		t.Fatal(err)
	}
	readable := func(path string, _ bool) bool { return strings.HasPrefix(path, root+"/") }
	return strings.Join(Decide(Workspace{root, root, readable, environ}, Find(root, rules).Files).Own, " ")
}

func TestDecide(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	const files = "; echo a >.env; echo b >credentials.go; "
	const tracked = "git init -q" + files + "git add .; "
	for _, c := range []struct{ name, script, want string }{
		{"untracked", "git init -q" + files, "credentials.go"},
		{"no repository", "true" + files, ""},
		{"tracked", tracked, ".env credentials.go"},
		{"SHA-256", "git init -q --object-format=sha256" + files + "git add .", ".env credentials.go"},
		{"index version 4", tracked + "git update-index --index-version 4", ".env credentials.go"},
		{"split index", tracked + "git update-index --split-index", ".env credentials.go"},
		{"changed, with the same size and time", tracked + "cp -p .env old; echo c >.env; touch -r old .env", "credentials.go"},
		{"intent to add", "git init -q" + files + "git add -N .", "credentials.go"},
		{"assumed unchanged", tracked + "git update-index --assume-unchanged credentials.go; echo c >credentials.go", ".env"},
		{"skipped", tracked + "git update-index --skip-worktree credentials.go; echo c >credentials.go", ".env"},
		{"filtered", tracked + "git config filter.crypt.clean cat; echo c >credentials.go", ".env"},
		{"excluded", "git init -q" + files + "echo '*.go' >.git/info/exclude", ""},
		{"ignored by the user", "git init -q" + files + "mkdir -p ~/.config/git; echo '*.go' >~/.config/git/ignore", ""},
		{"negated in the same file", "git init -q" + files + `printf 'credentials*\n!*.go\n' >.gitignore`, "credentials.go"},
		{"a tracked symlink", "git init -q; ln -s a .env; ln -s a credentials.go; git add .env", ".env"},
		{"a FIFO", tracked + "rm .env; mkfifo .env", "credentials.go"},
		{"a nested repository", "git init -q; mkdir sub; cd sub; " + tracked, "sub/.env sub/credentials.go"},
		{"a pointer to another repository", "git init -q ~/other" + files + "cp .env ~/other; git -C ~/other add .; echo gitdir: ~/other/.git >.git", ""},
		{"a damaged index", tracked + "echo x >.git/index", ""},
	} {
		if got := spared(t, c.script); got != c.want {
			t.Errorf("%s: spared %q, want %q", c.name, got, c.want)
		}
	}
}

func TestWithoutRecordsOnlyTheIndexCounts(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", os.DevNull)
	if got := spared(t, "git init -q; echo a >.env; git add .; echo b >credentials.go"); got != ".env" {
		t.Errorf("spared %q", got)
	}
}

func TestARecordOfVersion1Opens(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	sample, err := os.ReadFile("testdata/v1.json")
	if err != nil {
		t.Fatal(err)
	}
	name, _ := recordOf("/ws", ignoresFile)
	if err := xdg.WriteRecord(name, sample); err != nil {
		t.Fatal(err)
	}
	g := newIgnores(Workspace{Root: "/ws"})
	if !g.earlier("sub/local.py") || g.earlier("sub/other.py") {
		t.Errorf("the record reads as %q (%v)", g.last, g.lastErr)
	}
}
