package gitmeta

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

func survey(root string, lifted ...string) *Guard {
	return Survey(Scope{Root: root, Lifted: lifted, Environ: []string{"GIT_CONFIG_NOSYSTEM=1"}})
}

func TestIsProtected(t *testing.T) {
	root := newRepo(t)
	git(t, root, "config", "core.hooksPath", "tools/hooks")
	git(t, root, "config", "includeIf.onbranch:other.path", "../extra")
	g := survey(root)
	for rel, want := range map[string]bool{
		".git/config": true, ".git/hooks": true, ".git/hooks/new": true, ".git/commondir": true, ".git/config.worktree": true,
		"tools/hooks/pre-commit": true, "extra": true,
		".git": false, ".git/index": false, ".git/configure": false, "tools": false, "tools/other": false,
	} {
		if g.IsProtected(rel) != want {
			t.Errorf("%s: protected is not %v", rel, want)
		}
	}
	if !g.HoldsProtected("tools") || !g.HoldsProtected(".git") || g.HoldsProtected(".git/refs") {
		t.Error("HoldsProtected is wrong")
	}
	if g = survey(root, root+"/.git/hooks"); g.IsProtected(".git/hooks/new") || !g.IsProtected(".git/config") {
		t.Error("lifting the hooks lifted too little or too much")
	}
}

func TestWithoutSecrets(t *testing.T) {
	for text, want := range map[string]string{
		"[remote \"o\"]\nurl=https://u:p@example.com/a@b?token=p": "remote.o.url\nhttps://example.com/a@b\x00",
		"[remote \"o\"]\nurl=ssh://git@example.com/a":             "remote.o.url\nssh://git@example.com/a\x00",
		"[remote \"o\"]\nurl=git@example.com:a":                   "remote.o.url\ngit@example.com:a\x00",
		"[url \"https://p@example.com/\"]\ninsteadOf=x":           "url.https://example.com/.insteadof\nx\x00",
		"[http]\nproxy=u:p@example.com:80\nextraHeader=p":         "http.proxy\nexample.com:80\x00",
		"[credential \"x\"]\nusername=p\n[sendemail]\nsmtpPass=p": "",
	} {
		entries, _ := parseConfig(text)
		if clean, _ := withoutSecrets(entries); asListed(clean) != want {
			t.Errorf("%q: got %q, want %q", text, asListed(clean), want)
		}
	}
}

// A check must neither hang nor write outside, whatever it finds.
func TestCheckOfHostileFiles(t *testing.T) {
	root, outside := newRepo(t), newRepo(t)
	write(t, outside+"/.git/hooks/pre-commit", "mine")
	g := survey(root)
	for _, name := range []string{"fifo", "huge", "broken"} {
		git(t, root, "init", "-q", name)
		os.Remove(root + "/" + name + "/.git/config")
	}
	write(t, root+"/huge/.git/config", strings.Repeat("#", maxTextFile+1))
	write(t, root+"/broken/.git/config", "[core]\nfsmonitor=x\n[")
	write(t, root+"/pointer/.git", "gitdir: "+outside+"/.git")
	write(t, root+"/.git/sequencer/opts", "[options]\nstrategy=../x")
	// Repositories that hold themselves.
	git(t, root, "init", "-q", "loop")
	git(t, root+"/loop", "update-index", "--add", "--cacheinfo", "160000,"+strings.Repeat("1", 40)+",self")
	write(t, root+"/loop/.git/modules/x", "")
	if err := errors.Join(unix.Mkfifo(root+"/fifo/.git/config", 0o644), os.Symlink(".", root+"/loop/self"), os.Symlink("..", root+"/loop/.git/modules/self")); err != nil {
		t.Fatal(err)
	}
	if findings := g.Check(); len(findings) != 5 {
		t.Errorf("found %+v, want 5", findings)
	}
	if again := g.Check(); len(again) != 0 {
		t.Errorf("a second check found %+v", again)
	}
	if !exists(outside + "/.git/hooks/pre-commit") {
		t.Error("a file outside the workspace was moved")
	}
}

func TestRecords(t *testing.T) {
	root, dir := newRepo(t), t.TempDir()
	first := survey(root)
	first.set(factContent, "/\xff \"\n", "")
	if decoded, err := decodeFacts(string(first.encode())); err != nil || !maps.Equal(decoded, first.facts) {
		t.Errorf("the facts changed on disk: %v", err)
	}
	remove, err := first.Record(dir)
	if err != nil {
		t.Fatal(err)
	}
	write(t, root+"/.git/config.worktree", "")
	if findings, err := Recover(dir, AnyRoot); len(findings) != 0 || err != nil {
		t.Errorf("a live sandbox's record was used: %v, %v", findings, err)
	}
	// A sandbox that starts now must not take the file for the user's.
	second := survey(root)
	removeSecond, err := second.Record(dir)
	if err != nil || len(second.Check()) != 1 {
		t.Errorf("the second sandbox missed it: %v", err)
	}
	remove()
	removeSecond()

	// The stored format, as the first release wrote it.
	write(t, root+"/planted", "")
	write(t, dir+"/"+digest(root)+"-X", strings.ReplaceAll(`isolate git record 1
root "" "ROOT"
start "" "9000000000000000000"
writable "ROOT" ""
absent "ROOT/planted" "ROOT/planted"
`, "ROOT", root))
	if findings, err := Recover(dir, root); len(findings) != 1 || err != nil || exists(root+"/planted") || len(hostpath.List(dir)) != 0 {
		t.Errorf("recovered %v, %v", findings, err)
	}
}

func TestMemoEndsWithTheIndex(t *testing.T) {
	root, blob := newRepo(t), strings.Repeat("1", 40)
	args := []string{"update-index", "--add"}
	for i := range 100 {
		args = append(args, "--cacheinfo", fmt.Sprintf("100644,%s,%s%d", blob, strings.Repeat("long/", 600), i))
	}
	git(t, root, args...)
	scope := Scope{Root: root, Memos: t.TempDir()}
	for deadline := time.Now().Add(time.Minute); len(hostpath.List(scope.Memos)) == 0; time.Sleep(10 * time.Millisecond) {
		if Survey(scope); time.Now().After(deadline) {
			t.Fatal("no memo was written")
		}
	}
	git(t, root, "init", "-q", "sub")
	git(t, root, "update-index", "--add", "--cacheinfo", "160000,"+blob+",sub")
	time.Sleep(60 * time.Millisecond) // until the memo is consulted again
	if !Survey(scope).IsProtected("sub/.git/config") {
		t.Error("the new gitlink went unseen")
	}
}
