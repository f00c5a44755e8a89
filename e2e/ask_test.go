package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func init() { scriptCommands["asked"] = askedCommand }

// asked read|write|host|command TARGET waits for a request, wants it to be the only one
// and to be that, and sets $ID to its id.
func askedCommand(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) != 2 {
		ts.Fatalf("usage: asked read|write|host|command TARGET")
	}
	var list struct {
		Requests []struct {
			ID, Kind, Target string
			Write            bool
		}
	}
	eventually(func() bool {
		ts.Check(ts.Exec("isolate", "approve", "--json"))
		ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &list))
		return len(list.Requests) > 0
	})
	if len(list.Requests) != 1 {
		ts.Fatalf("want one request, got %v", list.Requests)
	}
	r := list.Requests[0]
	if r.Kind == "path" {
		r.Kind = map[bool]string{false: "read", true: "write"}[r.Write]
	}
	if r.Kind != args[0] || r.Target != args[1] {
		ts.Fatalf("the request is %s %s", r.Kind, r.Target)
	}
	ts.Setenv("ID", r.ID)
}

// outsideFile returns a new file that no sandbox is shown.
func outsideFile(t *testing.T) string {
	t.Helper()
	file := t.TempDir() + "/file"
	if err := os.WriteFile(file, []byte("from-outside\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	return file
}

const prompt = `type (\w+) to allow it.*refuse: `

func codeIn(screen string) string { return regexp.MustCompile(prompt).FindStringSubmatch(screen)[1] }

func TestAskOnTheTerminal(t *testing.T) {
	term := newTerminal(t)
	file := outsideFile(t)
	run := fmt.Sprintf("isolate run --ask -c 'cat %s; read x; echo got-$x'\n", file)

	term.say(run, "waits to read "+file)
	term.expect(prompt)
	term.say("n\n", "No such file")
	term.say("a\n", `got-a(?s:.*)it was not allowed(?s:.*)host> `)

	term.say("isolate run --ask -- cat "+file+"\n", prompt)
	term.say("\x03", "host> ")

	code := codeIn(term.say(run, prompt))
	term.say(code+"!\n", "from-outside")
	term.say("b\n", `got-b(?s:.*)host> `)
	term.say("isolate run -- cat "+file+"\n", `from-outside(?s:.*)host> `)

	// A command that is blocked before it starts has no pty yet.
	code = codeIn(term.say("mkdir d; isolate run --ask --watch-exec --dangerous manual -- rm -rf d; ls d\n", prompt))
	term.say(code+"\n", `No such file(?s:.*)host> `)
}

func TestNothingButThePersonAnswersOnTheTerminal(t *testing.T) {
	term := newTerminal(t)
	file := outsideFile(t)
	// The command prints answers, and more of them once the question is up.
	script := fmt.Sprintf(`echo y; echo n >/dev/tty; (until [ -e up ]; do sleep 0.01; done; echo late$((1+1)); touch printed) & cat %s; wait`, file)
	code := codeIn(term.say("isolate run --ask -c '"+script+"'\ny\nyes\nn\n", prompt))
	if err := os.WriteFile(term.dir+"/up", nil, 0o644); err != nil {
		t.Fatal(err)
	}
	if !eventually(func() bool { _, err := os.Stat(term.dir + "/printed"); return err == nil }) {
		t.Fatal("the command did not go on printing")
	}
	// These stand for what a terminal sends when a command queries it.
	for _, reply := range []string{"y\n", "\x1b[?1;2$y\n", "yes\n"} {
		if screen := term.say(reply, prompt); regexp.MustCompile("from-outside|late2").MatchString(screen) {
			t.Fatalf("after %q the screen has %q", reply, screen)
		}
	}
	term.say(code+"\n", `late2(?s:.*)from-outside(?s:.*)host> `)
}

func TestAskLeavesAFullScreenOrSharedTerminalAlone(t *testing.T) {
	for name, command := range map[string]string{
		"full screen": "isolate run --ask -c 'stty raw; cat %s'\n",
		"pipe":        "isolate run --ask -c 'cat %s' | cat\n",
	} {
		t.Run(name, func(t *testing.T) {
			term := newTerminal(t)
			const notice = `isolate approve \[--deny\] \[--remember\] (\w+)\s`
			term.say("echo home=$HOME=\n", "home=/")
			home := regexp.MustCompile(`(.*)=`).FindStringSubmatch(term.expect(`.*=`))[1]
			screen := term.say(fmt.Sprintf(command, outsideFile(t)), notice)
			if regexp.MustCompile(prompt).MatchString(screen) {
				t.Fatalf("it asked on the terminal: %q", screen)
			}
			approve := isolate(t, "approve", regexp.MustCompile(notice).FindStringSubmatch(screen)[1])
			approve.Env = append(approve.Env, "HOME=/"+home)
			if out, err := approve.CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			term.expect(`from-outside(?s:.*)host> `)
		})
	}
}

func TestCtrlZLeavesAQuestionToApprove(t *testing.T) {
	term := newTerminal(t)
	term.say("isolate run --ask -- cat "+outsideFile(t)+"\n", prompt)
	term.say("\x1a", `Stopped(?s:.*)host> `)
	term.say("bg; until isolate approve | grep ' read /' >waiting; do sleep 0.02; done; isolate approve $(cut -d' ' -f1 waiting); wait\n", `from-outside(?s:.*)host> `)
}
