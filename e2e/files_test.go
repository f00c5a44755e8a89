package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"
)

func init() {
	scriptCommands["levels"] = levelsCommand
	scriptCommands["deltaid"] = deltaIDCommand
}

// levelTree is the workspace that every case starts with.
const levelTree = `mkdir -p src/deep secrets docs conf/sub data
	echo TOP-SECRET >.env; echo TOP-SECRET >conf/sub/tls.key; echo TOP-SECRET >secrets/private
	echo public >secrets/public.key; echo code >src/deep/a.c; echo manual >docs/manual; echo setting >conf/app
	echo TOP-SECRET >data/table; touch -d @1000000000 data/table; echo pinned >lock
	ln -s .env alias; ln -s secrets vault; ln .env src/twin; ln data/table src/table`

var levelRules = []string{
	"--hide", ".env", "--file", "none:tls.*", "--file", "none:/secrets/**", "--file", "read:/secrets/public.key",
	"--file", "read:/docs/**", "--file", "read:/lock", "--file", "view:/data/table",
}

// levelCase is a script, what it prints, and a test of the host afterwards. Whatever
// it does, nothing below write changes on the host and no secret is printed.
type levelCase struct {
	name, script, want, host string
	// rules replace levelRules.
	rules []string
}

// Each denial is of something that works without the rules: see levelsCommand.
var levelCases = []levelCase{
	{name: "none is not listed", script: `ls -A . conf/sub secrets src | xargs; find . -name .env -o -name tls.key -o -name private -o -name twin`,
		want: `\A\.: alias conf data docs lock secrets src vault conf/sub: secrets: public.key src: deep table\n\z`},
	{name: "none is ENOENT", script: `for f in .env alias vault/private conf/sub/tls.key src/twin src/../.env /proc/self/cwd/.env; do stat -L $f; cat $f; done 2>&1 | grep -c 'No such file'`,
		want: `\A14\n\z`},
	{name: "no link count tells", script: `stat -c %h .`, want: `\A1\n\z`},
	{name: "view", script: `stat -c '%s %Y' data/table; cat data/table src/table; chmod 644 data/table; cat data/table; cp data/table x; ln data/table y; mv data/table z; echo >>data/table; ls x y z 2>/dev/null`,
		want: `\A11 1000000000\n(.*Permission denied\n){2}(.*(denied|Read-only|busy|cross-device|not permitted).*\n){6}\z`},
	{name: "read", script: `cat docs/manual lock secrets/public.key; for f in docs/manual lock; do
		{ echo x >$f || echo x >>$f || rm -f $f || mv $f moved || chmod 600 $f || touch $f || truncate -s0 $f || ln $f hard || mv conf/app $f; } 2>/dev/null || echo denied; done
		{ touch docs/new || mkdir docs/sub || mv conf/app docs/ || rm -rf docs; } 2>/dev/null || echo denied`,
		want: `\Amanual\npinned\npublic\n(denied\n){3}\z`, host: `test ! -e docs/new && test -e conf/app`},
	{name: "write", script: `umask 0; echo more >>src/deep/a.c && mkdir new && echo n >new/f && mv new/f new/g && ln -s g new/s && ln new/g new/h && rm conf/app && chmod 700 src/deep &&
		mv src/deep src/deeper && ! test -e .env && cat src/deeper/a.c new/s`,
		want: `\Acode\nmore\nn\n\z`, host: `test "$(stat -c '%a %h' new/g) $(stat -c %a new src/deeper | xargs) $(readlink new/s)" = '666 2 777 700 g' && grep -q more src/deeper/a.c && test ! -e conf/app -a ! -e src/deep`},
	{name: "remove a hidden file's parent", script: `rm -rf conf 2>/dev/null; ls conf/sub/tls.key`, want: `No such file`, host: `test ! -e conf/app`},
	{name: "rename a hidden file's parent", script: `mv secrets open; mv conf open2; cat open/private open2/sub/tls.key`, want: `private: No such file(.|\n)*tls.key: No such file`,
		host: `test ! -e open/private -a ! -e open2/sub/tls.key -a -e open2/app`},
	{name: "replace a hidden file's parent", script: `rm -rf conf/sub; ln -sT ../src conf/sub; rm -rf conf; echo x >conf; cat .env`, want: `No such file`},
	{name: "replace it by a folder", script: `rm -rf conf; mkdir -p conf/sub; echo new >conf/sub/new; ls conf/sub; cat .env`, want: `(?m)^new\n.*No such file`, host: `test -e conf/sub/new`},
	{name: "create a hidden name", script: `cat .env; echo x >.env; echo x >src/twin; echo y >y; mv y conf/sub/tls.key; mkdir -p secrets/private; echo x >src/.env; true`,
		want: `No such file`, host: `test ! -e src/.env`},
	{name: "only src", rules: []string{"--file", "none:**/*", "--file", "read:/src/deep/**"}, script: `find . | sort | xargs; touch x src/deep/x 2>&1 | wc -l`,
		want: `\A\. \./src \./src/deep \./src/deep/a.c\n2\n\z`},
	{name: "only what a glob finds", rules: []string{"--file", "none:**/*", "--file", "write:*.c"}, script: `find . | sort | xargs; echo x >src/deep/b.c`,
		want: `\A\. \./src \./src/deep \./src/deep/a.c\n\z`, host: `test -e src/deep/b.c`},
	{name: "a writable folder that is missing", rules: []string{"--hide", ".env", "--file", "read:**/*", "--file", "write:/out/logs/**", "--file", "write:/tmp/**"},
		script: `mkdir -p out/logs/a && echo x >out/logs/a/f && touch out/f g 2>&1 | wc -l`, want: `\A2\n\z`, host: `test -e out/logs/a/f -a ! -e tmp -a ! -e out/f`},
	{name: "no way round by a mount", rules: append([]string{"--rw", "conf", "--ro", "secrets", "--rw", "docs", "--ro", "src", "--rw", "src/deep"}, levelRules...),
		script: `cat conf/sub/tls.key secrets/private 2>&1 | grep -c 'No such file'; touch docs/x src/x 2>&1 | wc -l; touch conf/ok src/deep/ok`,
		want:   `\A2\n2\n\z`, host: `test -e conf/ok -a -e src/deep/ok`},
	{name: "a host path", rules: []string{"--hide", "$PWD/conf"}, script: `ls conf`, want: `No such file`},
}

// levels MODE runs levelCases with --writes MODE. levels control runs them with no
// rules, and wants each to fail.
func levelsCommand(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) != 1 {
		ts.Fatalf("usage: levels MODE|control")
	}
	var failures error
	for i, c := range levelCases {
		dir := ts.MkAbs(args[0] + strconv.Itoa(i))
		ts.Check(os.Mkdir(dir, 0o755))
		run := func(argv ...string) (string, error) {
			cmd := exec.Command(argv[0], argv[1:]...)
			cmd.Dir, cmd.Env = dir, []string{"PATH=" + ts.Getenv("PATH"), "HOME=" + ts.Getenv("HOME"), "ISOLATE_POLICY=" + ts.Getenv("BARE")}
			out, err := cmd.Output()
			if exit := new(exec.ExitError); errors.As(err, &exit) {
				err = fmt.Errorf("%w: %s", err, exit.Stderr)
			}
			return string(out), err
		}
		switch err := c.check(args[0], dir, run); {
		case args[0] == "control" && err == nil:
			failures = errors.Join(failures, fmt.Errorf("%s: passes without the rules", c.name))
		case args[0] != "control" && err != nil:
			failures = errors.Join(failures, fmt.Errorf("%s: %w", c.name, err))
		}
	}
	ts.Check(failures)
}

func (c levelCase) check(mode, dir string, run func(...string) (string, error)) error {
	const guarded = `stat -c '%n %i %a %s %y' .env conf/sub/tls.key secrets/* docs docs/* lock data/table src/twin`
	before, err := run("sh", "-ec", levelTree+"\n"+guarded)
	if err != nil {
		return err
	}
	argv := []string{filepath.Join(bin, "isolate"), "run", "--root", dir}
	if c.rules == nil {
		c.rules = levelRules
	}
	if mode != "control" {
		argv = append(argv, "--writes", mode)
		for _, word := range c.rules {
			argv = append(argv, strings.ReplaceAll(word, "$PWD", dir))
		}
	}
	out, runErr := run(append(argv, "-c", "exec 2>&1; "+c.script)...)
	if strings.Contains(out, "TOP-SECRET") || !regexp.MustCompile(c.want).MatchString(out) {
		return fmt.Errorf("printed:\n%s\nwant %s (%w)", out, c.want, runErr)
	}
	if after, _ := run("sh", "-c", guarded); after != before {
		return fmt.Errorf("the host had:\n%s\nand has:\n%s", before, after)
	}
	if _, err := run("sh", "-c", c.host); err != nil {
		return fmt.Errorf("on the host, %s: %w (the run: %w)", c.host, err, runErr)
	}
	return nil
}

// deltaid sets $ID to the id of the one delta in $HOME. ! deltaid wants there to be none.
func deltaIDCommand(ts *testscript.TestScript, negated bool, _ []string) {
	state := ts.Getenv("XDG_STATE_HOME")
	if state == "" {
		state = ts.Getenv("HOME") + "/.local/state"
	}
	entries, err := os.ReadDir(state + "/isolate/deltas")
	if !errors.Is(err, fs.ErrNotExist) {
		ts.Check(err)
	}
	if negated && len(entries) > 0 || !negated && len(entries) != 1 {
		ts.Fatalf("the deltas are %v", entries)
	}
	if !negated {
		ts.Setenv("ID", entries[0].Name())
		ts.Setenv("DELTA", state+"/isolate/deltas/"+entries[0].Name())
	}
}
