package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// TestReadme runs the README's console blocks, in order and in one new project,
// and wants the output that they show. An ellipsis stands for any text.
//
// On a host without namespaces each command also says so, and beyond the first
// block a run may be refused for what Landlock cannot do.
func TestReadme(t *testing.T) {
	readme, err := os.ReadFile("../README.md")
	if err != nil {
		t.Fatal(err)
	}
	model := isolate(t)
	model.Env = append(model.Env, "ISOLATE_POLICY=")
	steps := 0
	fallsBack := os.Getenv("ISOLATE_TEST_BACKEND") == "landlock"
	announcement := regexp.MustCompile(`(?m)^isolate: (this host grants no namespaces|judging by the policy alone).*\n(  .*\n)*`)
	for i, block := range regexp.MustCompile("(?s)```console(\n.*?)\n```").FindAllSubmatch(readme, -1) {
		refused := false
		for _, step := range strings.Split(string(block[1]), "\n$ ")[1:] {
			script, want, _ := strings.Cut(step, "\n")
			cmd := exec.Command("bash", "-c", script)
			cmd.Dir, cmd.Env = model.Dir, model.Env
			out, _ := cmd.CombinedOutput() // some examples show a failure
			if fallsBack {
				out = announcement.ReplaceAll(out, nil)
				if i > 0 && cmd.ProcessState.ExitCode() == 125 && strings.Contains(string(out), "the Landlock back end cannot") {
					refused = true
					continue
				}
				if refused && strings.HasPrefix(script, "isolate delta") {
					continue // the run that was to make the delta was refused
				}
			}
			pattern := `\A(?s:` + strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSpace(want)), "…", ".*") + `)\z`
			if got := strings.TrimSpace(string(out)); !regexp.MustCompile(pattern).MatchString(got) {
				t.Errorf("$ %s\ngot:\n%s\nwant:\n%s", script, got, want)
			}
			steps++
		}
	}
	if steps == 0 {
		t.Error("the README has no examples")
	}
}
