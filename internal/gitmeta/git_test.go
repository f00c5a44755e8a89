package gitmeta

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// These tests hold the readers against git itself.

func TestMain(m *testing.M) {
	if errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")) != nil {
		os.Exit(2)
	}
	os.Exit(m.Run())
}

type fataler interface {
	Helper()
	Fatalf(string, ...any)
}

func git(t fataler, dir string, args ...string) string {
	t.Helper()
	cmd := exec.Command("git", append([]string{"-c", "user.name=T", "-c", "user.email=t@example.com"}, args...)...)
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir + "/.git/nohome", "GIT_CONFIG_NOSYSTEM=1", "PATH=" + os.Getenv("PATH")}
	out, err := cmd.Output()
	if err != nil && args[0] != "check-ignore" {
		t.Fatalf("git %v: %v", args, err)
	}
	return string(out)
}

func write(t fataler, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatalf("%v", err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatalf("%v", err)
	}
}

func newRepo(t *testing.T, args ...string) string {
	t.Helper()
	root := realPath(t.TempDir())
	git(t, root, append([]string{"init", "-q"}, args...)...)
	return root
}

func asListed(entries []entry) string {
	var b strings.Builder
	for _, e := range entries {
		if b.WriteString(strings.Replace(e.name(), "*", e.subsection, 1)); !e.bare {
			b.WriteString("\n" + e.value)
		}
		b.WriteByte(0)
	}
	return b.String()
}

// Whatever we accept, git must read the same way, or a setting could hide from the check.
func TestConfigReadsAsInGit(t *testing.T) {
	file := t.TempDir() + "/config"
	pieces := []string{"\n", "\n", "\r\n", "[core]", `[Remote "a\"]B"]`, "[a.B]", "\nKey=", "\nk-2 = ", "\nflag\n", "x", "a b", `"`, `" "`, "\\\n", `\n`, `\\`, `\"`, "#", ";", "=", "]"}
	rapid.Check(t, func(t *rapid.T) {
		text := "[s]\nk=" + strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 12).Draw(t, "pieces"), "")
		entries, err := parseConfig(text)
		if err != nil {
			return
		}
		for _, text := range []string{text, formatConfig("again", entries)} {
			write(t, file, text)
			if got, want := asListed(entries), git(t, "/", "config", "-z", "--list", "--file", file); got != want {
				t.Fatalf("%q: got %q, want %q", text, got, want)
			}
		}
	})
}

func TestIndexReadsAsInGit(t *testing.T) {
	for _, c := range []struct{ hash, change string }{
		{"sha1", "--index-version=2"}, {"sha1", "--skip-worktree a"}, {"sha1", "--index-version=4"}, {"sha1", "--split-index"},
		{"sha256", "--index-version=2"}, {"sha256", "--index-version=4"},
	} {
		root := newRepo(t, "--object-format="+c.hash)
		for _, name := range []string{"a", "ab", "dir/12345", "dir/123456", "dir/\xff", strings.Repeat("long/", 60) + "x", "z"} {
			write(t, root+"/"+name, "")
		}
		git(t, root, "add", ".")
		git(t, root, "commit", "-qm", "first")
		git(t, root, "update-index", "--add", "--cacheinfo", "160000,"+strings.TrimSpace(git(t, root, "rev-parse", "HEAD"))+",sub")
		git(t, root, append([]string{"update-index"}, strings.Fields(c.change)...)...)

		got, err := Tracked(root)
		if want := git(t, root, "ls-files", "-z"); err != nil || strings.Join(got, "\x00")+"\x00" != want {
			t.Errorf("%v: got %q, %v; want %q", c, got, err, want)
		}
		r, _ := openRepo(root)
		if links, _, err := r.gitlinks(); err != nil || !slices.Contains(links, "sub") {
			t.Errorf("%v: gitlinks are %q, %v", c, links, err)
		}
		whole, _ := readText(root + "/.git/index")
		write(t, root+"/.git/index", whole[:20])
		if _, err := Tracked(root); err == nil && c.change != "--split-index" {
			t.Errorf("%v: an index that was cut short was read", c)
		}
	}
}

func TestIgnoredAsInGit(t *testing.T) {
	root := newRepo(t)
	write(t, root+"/.gitignore", "*.o\n!keep.o\n/top\nbuild/\ndocs/**\n!docs/a\na/**/z\n{x,y}\n\\#hash\nspace\\ \n[bc]at\n")
	write(t, root+"/sub/.gitignore", "!*.o\n/local\n")
	write(t, root+"/.git/info/exclude", "mine\n")
	files := strings.Split("m.o,keep.o,sub/m.o,top,sub/top,build/keep.o,sub/build,docs/a,docs/b,a/z,a/b/c/z,x,#hash,space ,cat,hat,sub/local,local,sub/mine", ",")
	for _, name := range files {
		write(t, root+"/"+name, "")
	}
	ignore := NewIgnore(root, []string{"GIT_CONFIG_NOSYSTEM=1"})
	for _, name := range append(files, "build", "docs", "sub") {
		if got, want := ignore.Ignored(name), git(t, root, "check-ignore", name) != ""; got != want {
			t.Errorf("%q: ignored is %v, want %v", name, got, want)
		}
	}

	git(t, root, "add", "-f", "build/keep.o", "m.o")
	ignore = NewIgnore(root, nil)
	for name, want := range map[string]bool{"build": false, "m.o": false, "build/other": true, ".": false, "../m.o": false, ".git/x.o": false} {
		if ignore.Ignored(name) != want {
			t.Errorf("%q: ignored is not %v", name, want)
		}
	}
}
