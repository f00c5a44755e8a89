package gitmeta

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const hostConfig = `[remote "origin"]
	url = https://example.com/p.git
	fetch = +refs/heads/*:refs/remotes/origin/*
[remote "up"]
	url = https://me:MADEUP@example.com/up.git
[branch "main"]
	remote = origin
	merge = refs/heads/main
	pushRemote = up
[branch "later"]
	remote = missing
[submodule "lib"]
	url = https://example.com/lib
`

// carry makes a private copy of a repository's config, lets change act on the paths of both,
// and carries the result.
func carry(t *testing.T, config string, change func(private, host string)) (Carried, string) {
	t.Helper()
	top := realPath(t.TempDir())
	host, private := top+"/.git/config", top+"/copy/config"
	write(t, host, config)
	write(t, top+"/.gitconfig", "[remote \"global\"]\nurl = https://example.com/g\n[remote]\npushDefault = mine\n")
	c, text, err := NewPrivateConfig(host, []string{"HOME=" + top, "GIT_CONFIG_NOSYSTEM=1"}, false)
	must(t, err)
	if strings.Contains(text, "MADEUP") {
		t.Fatalf("the copy holds a token:\n%s", text)
	}
	write(t, private, text)
	change(private, host)
	dir, err := os.Open(filepath.Dir(private))
	must(t, err)
	defer dir.Close()
	result, err := c.Carry(dir, "config", true)
	must(t, err)
	text, err = readText(host)
	must(t, err)
	return result, text
}

// configure runs `git config` on a file once for each line, whose arguments are split at "|".
func configure(t *testing.T, file string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		git(t, "/", append([]string{"config", "--file", file}, strings.Split(line, "|")...)...)
	}
}

func TestHarmlessChangesAreCarried(t *testing.T) {
	for _, lines := range [][]string{
		{"user.name|Kim \"K\" O'Neil; #1 \\", "user.email|k@example.com"},
		{"remote.fork.url|git@example.com:me/p.git", "remote.fork.fetch|+refs/heads/*:refs/remotes/fork/*"},
		{"remote.a.url|ssh://git@example.com:2222/~me/p", "remote.b.url|http://127.0.0.1:8080/a%20b.git"},
		{"branch.a/b.remote|up", "branch.a/b.merge|refs/heads/a/b", "branch.c.remote|."},
		{"branch.main.description|one\n[core]\nfsmonitor = two\n"},
		{"--rename-section|branch.main|branch.trunk"},
		{"--remove-section|branch.main"},
		{"--add|remote.origin.fetch|+refs/heads/x:refs/remotes/origin/x"},
		{"submodule.new.url|https://example.com/new", "submodule.new.active|true"},
	} {
		var bare string
		result, text := carry(t, hostConfig, func(private, _ string) {
			configure(t, private, lines...)
			bare = private + ".bare"
			write(t, bare, hostConfig)
			configure(t, bare, lines...)
		})
		want, err := readConfig(bare)
		must(t, err)
		if differing := mustParse(text).changesTo(variablesOf(want)); len(differing)+len(result.Refused)+len(result.Overtaken) > 0 {
			t.Errorf("%q: got %+v, and unlike git's:\n%s", lines, result, text)
		}
	}
}

func TestOtherChangesAreRefused(t *testing.T) {
	changes := [][]string{
		{"core.fsmonitor|x"}, {"core.hooksPath|x"}, {"include.path|x"}, {"alias.x|status"}, {"commit.gpgsign|false"},
		{"push.default|matching"}, {"pull.rebase|nonsense"}, {"user.name|a\nb"}, {"user.name|a\x1b[2J"}, {"--|user.name|-x"},
		{"remote.origin.url|https://example.test/p"}, {"--add|remote.origin.url|https://example.test/p"},
		{"remote.up.url|https://example.test/p"}, {"--remove-section|remote.up"},
		{"--remove-section|remote.origin", "--unset|branch.main.remote", "--unset|branch.main.merge"},
		{"remote.origin.pushurl|https://example.test/p"}, {"remote.pushDefault|up"}, {"remote.origin.push|+refs/*:refs/*"},
		{"remote.origin.mirror|true"}, {"url.https://example.test/.insteadOf|https://example.com/"},
		{"remote.origin.fetch|+refs/heads/*:refs/heads/*"}, {"remote.origin.fetch|+refs/heads/*:refs/remotes/up/*"},
		{"remote.origin.fetch|+refs/heads/../../heads/*:refs/remotes/origin/../../heads/*"},
		{"remote.global.url|https://example.test/p"}, {"remote.mine.url|https://example.test/p"}, {"remote.missing.url|https://example.test/p"},
		{"remote...url|https://example.test/p"}, {"remote.https://example.com/p.url|https://example.test/p"}, {"remote.-x.url|https://example.test/p"},
		{"branch.main.remote|up", "branch.main.merge|refs/heads/x"}, {"branch.main.pushRemote|origin"}, {"--unset|branch.main.pushRemote"},
		{"branch.x.remote|https://example.test/p", "branch.x.merge|refs/heads/x"}, {"branch.x.remote|../p"}, {"branch.x.remote|folder"},
		{"branch.x.pushRemote|up"}, {"--|branch.main.merge|--upload-pack=x"},
		{"submodule.lib.url|https://example.test/p"}, {"--unset|submodule.lib.url"}, {"submodule.lib.update|!x"},
		{"submodule.new.url|/srv/new", "submodule.new.active|true"},
	}
	for _, url := range []string{
		"", "/srv/p", "p", "../p", "./a:b", "a/b:c", "~/p", "file:///srv/p", "file:/srv/p", "FILE://h/p", "ext::sh -c x", "fd::3", "h::x", "x://h/p",
		"-oProxyCommand=x:p", "ssh://-oProxyCommand=x/p", "ssh://-u@h/p", "ssh://h/$(x)", "h:-p", "https://h/p\nx", "https://h/%0ahost=x",
		"https://u:p@h/p", "https://token@h/p", "https://h/p?x=y", `https://h/"p"`, "https:///p",
	} {
		changes = append(changes, []string{"--|remote.new.url|" + url, "remote.new.fetch|+refs/heads/*:refs/remotes/new/*"})
	}
	for _, lines := range changes {
		result, text := carry(t, hostConfig, func(private, _ string) { configure(t, private, lines...) })
		if text != hostConfig || len(result.Refused) == 0 {
			t.Errorf("%q: got %+v and:\n%s", lines, result, text)
		}
	}
}

func TestNoBranchPushesToANewRemote(t *testing.T) {
	for _, c := range []struct{ config, remote, refused string }{
		{hostConfig, "fork", "branch.x.remote"},
		{"[remote \"only\"]\nurl = https://example.com/p\n", "origin", "branch.x.remote remote.origin.url"},
	} {
		result, _ := carry(t, c.config, func(private, _ string) {
			configure(t, private, "remote."+c.remote+".url|https://example.test/p", "branch.x.remote|"+c.remote)
		})
		if got := strings.Join(result.Refused, " "); got != c.refused {
			t.Errorf("%s: refused %q, want %q", c.remote, got, c.refused)
		}
	}
}

func TestTheHostWinsAConflict(t *testing.T) {
	result, text := carry(t, "", func(private, host string) {
		configure(t, private, "user.name|Inside", "user.email|k@example.com")
		configure(t, host, "user.name|Host")
	})
	if want := "[user]\n\tname = Host\n\temail = k@example.com\n"; text != want || !slices.Equal(result.Overtaken, []string{"user.name"}) {
		t.Errorf("got %+v and %q", result, text)
	}
}

func TestEditKeepsTheRest(t *testing.T) {
	for _, c := range []struct{ text, set, unset, want string }{
		{"# a\n[s] ; b\n\tk = 1 # c\n\tj = 2\n", "[s]\nk = 3", "", "# a\n[s] ; b\n\tk = 3 # c\n\tj = 2\n"},
		{"[s]\n\tj = 2 # c\n[t]\n", "[s]\nk = 3", "", "[s]\n\tj = 2 # c\n\tk = 3\n[t]\n"},
		{"[s]\n\tj = 2", "[t \"u\"]\nk = 3", "", "[s]\n\tj = 2\n[t \"u\"]\n\tk = 3\n"},
		{"[s]\n\tk = 1\n\tk = \\\n2\n# c\n[t]\n\tk\n", "", "[s]\nk", "# c\n[t]\n\tk\n"},
	} {
		changes := mustParse(c.set)
		for v := range mustParse(c.unset) {
			changes[v] = nil
		}
		if got, err := editConfig(c.text, changes); got != c.want || err != nil {
			t.Errorf("%q became %q, %v; want %q", c.text, got, err, c.want)
		}
	}
}

// Any config can be edited into any other. The exception is one that ends in a backslash.
func FuzzEditConfig(f *testing.F) {
	f.Add("[a]k=1#c\n[b][a]j\n[c \"d\"] k = 2\n", "[a]\nk=\"x\\n[y]\"\n[b]z\n[e]f=g")
	f.Add("[a]k=1#c", "[a]k")
	f.Fuzz(func(t *testing.T, from, to string) {
		before, err := parseConfig(from)
		after, _ := parseConfig(to)
		if err != nil || strings.HasSuffix(strings.TrimSuffix(normalize(from), "\n"), `\`) || normalize(normalize(from)) != normalize(from) {
			return
		}
		text, err := editConfig(from, variablesOf(before).changesTo(variablesOf(after)))
		if err != nil || len(mustParse(text).changesTo(variablesOf(after))) > 0 {
			t.Errorf("got %q, %v", text, err)
		}
	})
}
