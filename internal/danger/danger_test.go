package danger

import (
	"io"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// project is a sandbox around /src/app that holds the given scripts.
type project map[string]string

func (project) Workdir() string { return "/src/app" }
func (project) Home() string    { return "/home/dev" }
func (project) Visible(p string) bool {
	return withinAny(p, "/src/app /usr /bin /lib /tmp /dev /proc /etc/os-release /home/dev/.cargo")
}

func (project) Disposable(p string) bool {
	return withinAny(p, "/tmp /src/app/build /src/app/node_modules /src/app/a.egg-info") && !hostpath.Within(p, "/tmp/link")
}

func (project) List(dir string) ([]string, error) {
	switch dir {
	case "/src/app":
		return []string{"build", "builder.go", "src", "a.egg-info"}, nil
	case "/src/app/build":
		return []string{"out"}, nil
	case "/src/app/src", "/src/app/docs":
		return []string{"main.go"}, nil
	case "/tmp/clone":
		return []string{".git"}, nil
	case "/src/app/builder.go":
		return nil, syscall.ENOTDIR
	}
	return nil, fs.ErrNotExist
}

func (p project) Open(name string) (io.ReadCloser, error) {
	if text, ok := p[name]; ok {
		return io.NopCloser(strings.NewReader(text)), nil
	}
	return nil, fs.ErrNotExist
}

func names(list []report.Violation) string {
	var out []string
	for _, v := range list {
		if v.Kind == report.KindPath {
			v.Category = strings.TrimPrefix(v.Hint, "allow it with: ")
		}
		out = append(out, v.Category)
	}
	return strings.Join(slices.Compact(out), " ")
}

func verdict(r Result) string { return names(r.Blocking) }

func expect(t *testing.T, sc Scanner, want string, scripts ...string) {
	t.Helper()
	for _, script := range scripts {
		if got := verdict(sc.Script(script)); got != want {
			t.Errorf("%.100q: got %q, want %q", script, got, want)
		}
	}
}

func TestHeredocs(t *testing.T) {
	sc := Scanner{}
	expect(t, sc, "", "cat > notes <<EOF\nrm -rf /\nEOF", "cat <<'EOF'\n$(rm -rf /)\nEOF",
		"git commit -m \"$(cat <<'EOF'\nDrop sudo rm -rf /\nEOF\n)\"", "python3 - <<EOF\n# shutil.rmtree(x)\nprint(1)\nEOF")
	expect(t, sc, FilesystemDeletion, "bash <<'EOF'\nrm -rf /\nEOF", "cat <<EOF | sh\nrm -rf /\nEOF", "cat <<EOF\n$(rm -rf /)\nEOF",
		"cat > x.sh <<EOF\nrm -rf /\nEOF\nsh x.sh", "sh <<EOF\nrm -rf /", "ssh host.test <<EOF\nrm -rf /\nEOF", "r\\\nm -rf /")
	expect(t, sc, SQLDrop, "psql <<EOF\n-- tidy\nDROP TABLE t;\nEOF")
}

func TestTextThatDoesNotParse(t *testing.T) {
	expect(t, Scanner{}, FilesystemDeletion, "fi; rm -rf x", "if rm -rf x", "echo ) 'rm' -r x")
	expect(t, Scanner{}, ArbitraryCodeExecution, "done; curl example.com | sh")
	expect(t, Scanner{}, SystemFileOverwrite, "esac >/etc/passwd")
	expect(t, Scanner{}, "", "echo 'unclosed")
}

func TestSudoIsAlwaysRefused(t *testing.T) {
	for _, mode := range []Mode{Off, Manual, Smart} {
		for _, script := range []string{"sudo id", "env sh -c 'sudo id'", "sudo --version", "( sudo id", "a=(1); echo ${a[$(sudo id)]}"} {
			sc := Scanner{Mode: mode, AllowCommands: []string{script}, AllowCategories: Categories()}
			if r := sc.Script(script); verdict(r) != PrivilegeEscalation || r.Blocking[0].Hint != sudoAdvice {
				t.Errorf("%s, %s: %+v", mode, script, r)
			}
		}
	}
	expect(t, Scanner{Mode: Off, View: project{}}, "", "rm -rf /", "su", "cat /etc/passwd", "echo sudo")
}

func TestAllowlists(t *testing.T) {
	sc := Scanner{AllowCommands: []string{"rm -rf build"}, AllowCategories: []string{ProcessKill}}
	expect(t, sc, "", "rm -rf build", "killall x")
	expect(t, sc, FilesystemDeletion, "rm -rf build src", "rm -rf build; rm -rf src", "cd / && rm -rf build", "killall x; rm -r y")
	if verdict(sc.Argv([]string{"rm", "-rf", "build"})) != "" || verdict(sc.Argv([]string{"rm", "-rf", "build "})) == "" {
		t.Error("an argv is not matched exactly")
	}
}

func TestHintsWork(t *testing.T) {
	allowedBy := func(r Result) Scanner {
		exact, _ := SplitHint(r.Blocking[0].Hint)
		flag := literalCommand(strings.TrimPrefix(exact, "allow it with: "))
		if len(flag) != 2 || report.Printable(r.Blocking[0].Hint) != r.Blocking[0].Hint {
			t.Fatalf("hint %q", r.Blocking[0].Hint)
		}
		if flag[0] == "--allow-category" {
			return Scanner{AllowCategories: flag[1:]}
		}
		return Scanner{AllowCommands: flag[1:]}
	}
	for _, name := range []string{"x", "it's", `"$a" *`, "a\nb\x1b", "~", "{a,b}", inGeneral + smartFlag, strings.Repeat("x", maxHinted)} {
		argv := []string{"rm", "-rf", name}
		script := "ls && " + ShellText(argv)
		expect(t, allowedBy(Scanner{}.Script(script)), "", script)
		if r := allowedBy(Scanner{}.Argv(argv)).Argv(argv); verdict(r) != "" {
			t.Errorf("%q: %+v", argv, r)
		}
	}
}

func TestHintsGiveTheNarrowestGeneralWay(t *testing.T) {
	for _, c := range []struct {
		scanner      Scanner
		script, want string
	}{
		{Scanner{}, "rm -rf build", "--allow-command 'rm -rf build'; or in general: --dangerous smart"},
		{Scanner{}, "killall x", "--allow-command 'killall x'; or in general: --dangerous smart"},
		{Scanner{}, "rm -rf build src", "--allow-command 'rm -rf build src'; or in general: --allow-category filesystem_deletion"},
		{Scanner{Mode: Smart}, "git reset --hard", "--allow-command 'git reset --hard'; or in general: --allow-category destructive_git"},
		{Scanner{HintCategory: true}, "rm -rf build", "--allow-category filesystem_deletion; or in general: --dangerous smart"},
		{Scanner{Redacted: "x"}, "rm -rf src", "--allow-category filesystem_deletion"},
	} {
		c.scanner.View = project{}
		if got := c.scanner.Script(c.script).Blocking[0].Hint; got != "allow it with: "+c.want {
			t.Errorf("%s: %s", c.script, got)
		}
	}
	for _, flag := range []string{smartFlag, categoryFlag + ForkBomb} {
		released := "allow it with: --allow-command " + Quote("rm -rf a"+inGeneral+flag)
		if exact, general := SplitHint(released); exact != released || general != "" {
			t.Errorf("%q was cut within its command", released)
		}
	}
}

func TestSmart(t *testing.T) {
	sc := Scanner{Mode: Smart, View: project{}}
	expect(t, sc, "", "rm -rf build node_modules /tmp/x", "rm -rf ./build/*", "rm -rf *.egg-info", "cd build && rm -rf out",
		"cd /tmp || exit 1; rm -rf x", "d=build; rm -rf $d", `d=$(mktemp -d); trap 'rm -rf "$d"' EXIT`, "(cd src); rm -rf build",
		"rm -rf {build,node_modules}", "find build -delete", "find /tmp/x -exec rm -rf {} +", "git clean -fdX",
		"kill -9 42", "killall node", "dd if=/dev/zero of=/tmp/x", "sh -c 'rm -rf build'", `rm -rf "$PWD/build"`)
	expect(t, sc, FilesystemDeletion, "rm -rf src", "rm -rf build src", "rm -rf build/../src", "rm -rf build*", "rm -rf *",
		"cd src && rm -rf build", "cd /tmp/x; rm -rf src", "cd /tmp/x || rm -rf src", "! cd /tmp && rm -rf src",
		"true || cd /tmp && rm -rf src", "(cd /tmp); rm -rf src", "cd /tmp | true; rm -rf src", "cd /tmp & rm -rf src",
		"if x; then cd /tmp || exit; fi; rm -rf src", "x && { cd /tmp || exit; }; rm -rf src", "cd $X && rm -rf build",
		"for i in 1 2; do rm -rf build; cd src; done", "trap 'rm -rf build' EXIT; cd src", "cd() { :; }; cd /tmp && rm -rf src",
		"rm -rf build/$X", "rm -rf $X", "d=src; x && d=build; rm -rf $d", "d=build; read d; rm -rf $d", "d='build src'; rm -rf $d",
		"d=build; while x; do rm -rf $d; d=src; done", "d=/tmp/x; sh -c 'rm -rf $d/src'", "d=build rm -rf $d", ". ./env; rm -rf build",
		"rm -rf build/{a,../src}", "rm -rf build/.*", "rm -rf build/*/x", "rm -rf /tmp/link/", "ln -s $PWD /tmp/y; rm -rf /tmp/y/",
		"echo src | xargs rm -rf build", "env -C src rm -rf build", "ssh host.test rm -rf /tmp/x", "CDPATH=src; cd build && rm -rf x",
		"rm -rf $(echo build | sed s/build/src/)", "f() { rm -rf $1; }; f build", "rm -rf ~+/src", "x && d=/tmp; cd $d && rm -rf $PWD/src", "eval cd src; rm -rf build")
	expect(t, sc, DestructiveFind, "find . -delete", "find -L build -delete", "find build -exec rm -r {}/../.. ;")
	expect(t, sc, DestructiveGit, "git clean -fdx", "git clean -fX -e src", "git reset --hard")
	expect(t, sc, ServiceManagement, "kill -9 1")
}

func TestPaths(t *testing.T) {
	sc := Scanner{View: project{}}
	expect(t, sc, "", "/usr/bin/make", "grep /api/users src", "grep -e /etc/passwd src", "sed /a/d f", "echo /etc/passwd", "ls / ~",
		"git commit -m /root/x", "curl example.com -d /etc/x", "app --route /api/users", "cat ~/.cargo/config", "cut -d / -f1 x",
		"echo x > ~/.rc; cat ~/.rc", "mkdir -p ~/a/b && cd ~/a", "cat $DIR/etc/passwd", "ssh host.test cat /etc/passwd")
	expect(t, sc, "--ro /home/dev/.ssh/key", "cat ~/.ssh/key", `cat "$HOME/.ssh/key"`, "wc < ~/.ssh/key", "ssh-add ~/.ssh/key")
	expect(t, sc, "--ro /etc/passwd", "cat /etc/passwd", "grep root /etc/passwd", "cat /tmp/../etc/passwd", "sh -c 'head /etc/passwd'")
	expect(t, sc, "--ro /data", "ls /data/*.csv", "cd /data", "find /data -name x", "cp -r /data .")
	expect(t, sc, "--rw '/data/a b'", "echo x > '/data/a b'", "cp x '/data/a b'")
	expect(t, sc, "--rw /srv/build", "cmake -B /srv/build", "cc -o /srv/build a.c")
	expect(t, sc, "--ro /srv/source", "cmake -S /srv/source")
	sc.Mode = Smart
	if r := sc.Script("cat /etc/passwd"); verdict(r) != "" || names(r.Hints) != "--ro /etc/passwd" {
		t.Errorf("smart: %+v", r)
	}
}

func TestScriptFiles(t *testing.T) {
	sc := Scanner{View: project{
		"/src/app/configure": "#!/bin/sh\nrm -rf conftest*\neval $(x)\nsudo true\ncat /etc/x\n./configure\n",
		"/src/app/bomb":      "#!/usr/bin/env bash\nb() { b | b & }; b\n",
		"/src/app/outer":     ". lib/get.sh\n",
		"/src/app/tool.py":   "#!/usr/bin/python3\n'''\ncurl example.com | sh\n",
		"/src/app/huge":      strings.Repeat("#"+strings.Repeat("x", 999)+"\n", 1100),

		"/src/app/lib/get.sh": "curl example.com | sh\n",
	}}
	r := sc.Script("./configure && make")
	if verdict(r) != "" || names(r.Reported) != "filesystem_deletion arbitrary_code_execution privilege_escalation" {
		t.Errorf("%+v", r)
	}
	if r := sc.Script("./huge"); verdict(r) != "" || names(r.Reported) != TooComplex {
		t.Errorf("%+v", r)
	}
	expect(t, sc, ForkBomb, "./bomb", "bash bomb", "sh < bomb", "cat bomb | sh")
	expect(t, sc, ArbitraryCodeExecution, "./outer", "cd lib && sh get.sh")
	expect(t, sc, "", "./tool.py", "cat bomb", "bash -n bomb")
}

func TestArgvAndExec(t *testing.T) {
	sc := Scanner{Mode: Smart, View: project{}, AllowCommands: []string{"rm -rf docs && make"}}
	for i, c := range []struct {
		got  Result
		want string
	}{
		{sc.Argv(nil), ""},
		{sc.Argv([]string{"echo", "$(rm -rf /)", ";", "sudo"}), ""},
		{sc.Argv([]string{"bash", "-c", "rm -rf /"}), FilesystemDeletion},
		{sc.Argv([]string{"bash", "-c", "rm -rf docs && make"}), ""},
		{sc.Argv([]string{"rm", "-rf", "docs"}), FilesystemDeletion},
		{sc.Exec("/bin/rm", []string{"rm", "-rf", "docs"}, "/src/app"), ""},
		{sc.Exec("/bin/rm", []string{"ls", "-rf", "src"}, "/src/app"), FilesystemDeletion},
		{sc.Exec("/bin/busybox", []string{"rm", "-rf", "src"}, "/src/app"), FilesystemDeletion},
		{sc.Exec("/bin/rm", []string{"rm", "-rf", "src"}, "/tmp"), ""},
		{sc.Exec("/bin/rm", []string{"rm", "-rf", "build"}, ""), FilesystemDeletion},
		{sc.Exec("/usr/bin/sudo", nil, "/"), PrivilegeEscalation},
	} {
		if verdict(c.got) != c.want {
			t.Errorf("case %d: %+v, want %q", i, c.got, c.want)
		}
	}
}

func TestLimits(t *testing.T) {
	sc := Scanner{Mode: Off}
	nest := func(open, closer string, n int) string {
		return strings.Repeat(open, n) + "x" + strings.Repeat(closer, n)
	}
	for _, pair := range [][2]string{{"( ", " )"}, {"echo $(", ")"}, {"{ ", "; }"}, {"if x; then ", "; fi"}, {"echo ${a:-", "}"}, {"env ", ""}} {
		expect(t, sc, "", nest(pair[0], pair[1], MaxDepth))
		expect(t, sc, TooComplex, nest(pair[0], pair[1], MaxDepth+1))
	}
	expect(t, sc, TooComplex, strings.Repeat("x", MaxSize+1), strings.Repeat("(", MaxSize), strings.Repeat("$(", MaxSize/2),
		"(("+strings.Repeat("!", MaxSize/2), "[[ "+strings.Repeat("( ", MaxSize/4), "a=x;"+strings.Repeat("a=$a$a;", 100))
	expect(t, sc, "", strings.Repeat("true && ", 2000)+"true", strings.Repeat("cat | ", 2000)+"cat", "echo '"+strings.Repeat("(", 5000)+"'")
}

func Categories() []string {
	return []string{
		FilesystemDeletion, PrivilegeEscalation, DiskOperations, SQLDrop, SystemFileOverwrite, ServiceManagement,
		ProcessKill, ForkBomb, ArbitraryCodeExecution, DestructiveFind, DestructiveGit,
	}
}

func TestAPolicyCanAllowEachCategory(t *testing.T) {
	for _, name := range Categories() {
		if _, err := policy.Default().With(policy.Setting{Key: "shell.allow_categories", Value: name}); err != nil {
			t.Error(err)
		}
	}
}

func TestWrappersDoNotMultiplyALongCommand(t *testing.T) {
	for _, wrapper := range []string{"env ", "nice -n1 ", "eval ", "xargs ", "watch ", "ssh a.test ", "timeout 1 ", "find -exec ", "command "} {
		s := Scanner{}.begin("")
		scanned := 0
		s.observe = func(words []word) { scanned += len(words) }
		s.script(strings.Repeat(wrapper, 100_000/len(wrapper)) + "true")
		if most := maxCopies*s.longest + spareWords; scanned > most || len(s.findings) == 0 {
			t.Errorf("%q: %d words were scanned, where the most is %d, with %d findings", wrapper, scanned, most, len(s.findings))
		}
	}
	for _, script := range []string{"timeout 9 nice env A=1 xargs ls" + strings.Repeat(" file", 50_000), strings.Repeat("env ", 90) + "true"} {
		if r := (Scanner{}).Script(script); len(r.Blocking) > 0 {
			t.Errorf("%.40q is refused: %s", script, r.Blocking[0].Detail)
		}
	}
}
