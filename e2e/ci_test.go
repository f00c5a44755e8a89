package e2e

import (
	"os"
	"strconv"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"
)

func init() { scriptCommands["github-step"] = githubStepCommand }

// github-step CODE SCRIPT [FLAG...] runs `isolate ci step` as GitHub's runner does,
// and wants that exit code. SCRIPT is text, in which " \n " ends a line. The runner's
// files are new each time, at $GITHUB_ENV and so on.
func githubStepCommand(ts *testscript.TestScript, negated bool, args []string) {
	if len(args) < 2 {
		ts.Fatalf("usage: github-step CODE SCRIPT [FLAG...]")
	}
	temp := ts.Getenv("HOME") + "/work/_temp"
	ts.Check(os.MkdirAll(temp+"/_runner_file_commands", 0o755))
	ts.Setenv("RUNNER_TEMP", temp)
	ts.Setenv("GITHUB_WORKSPACE", ts.Getenv("WORK")+"/ws")
	number, _ := strconv.Atoi(ts.Getenv("STEP"))
	ts.Setenv("STEP", strconv.Itoa(number+1))
	for _, name := range []string{"GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STATE", "GITHUB_STEP_SUMMARY", "GITHUB_ARTIFACTS"} {
		ts.Setenv(name, temp+"/_runner_file_commands/"+name+ts.Getenv("STEP"))
		ts.Check(os.WriteFile(ts.Getenv(name), nil, 0o644))
	}
	script := temp + "/step" + ts.Getenv("STEP")
	ts.Check(os.WriteFile(script, []byte(strings.ReplaceAll(args[1], ` \n `, "\n")+"\n"), 0o644))
	statusCommand(ts, negated, append(append([]string{args[0], "isolate", "ci", "step"}, args[2:]...), script))
}
