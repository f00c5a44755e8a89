package gitlab

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/isolate/isolate/policy"
)

// Whatever the response holds, a job's folders stay in their place.
func FuzzJobResponse(f *testing.F) {
	for _, address := range []string{"https://ci:made-up@gitlab.test:8443/group/app.git", "http://[::1]/%2e%2e/a/.git", "//../..", ""} {
		f.Add(`{"id": 1, "job_info": {"project_id": 7}, "git_info": {"repo_url": "` + address + `"}, "steps": [{"name": "script", "script": ["a", "b"]}]}`)
	}
	file := f.TempDir() + "/response.json"
	f.Setenv("JOB_RESPONSE_FILE", file)
	f.Fuzz(func(t *testing.T, response string) {
		if err := os.WriteFile(file, []byte(response), 0o600); err != nil {
			t.Fatal(err)
		}
		j, err := readJob()
		if err != nil {
			return
		}
		below := func(path string) bool { return filepath.IsLocal(path) && path == filepath.Clean(path) && path != "." }
		if key, err := j.projectKey(); err == nil && (!below(key) || strings.Count(key, "/") != 1) {
			t.Fatalf("the project's folder is %q", key)
		}
		if !below(j.checkout()) {
			t.Fatalf("the checkout is %q", j.checkout())
		}
		if len(j.Steps) > 0 {
			text, ok := j.script("step_" + j.Steps[0].Name)
			for _, line := range j.Steps[0].Script {
				if !ok || !strings.Contains(text, line+"\n") {
					t.Fatalf("the scanner gets %q, without %q", text, line)
				}
			}
		}
	})
}

// The export of the runner's stages sets no steering variable, however it is spelt.
func FuzzStageExport(f *testing.F) {
	for _, pair := range []string{"MADE_UP=1", "LD_MADE_UP=1", "GIT_SSH_COMMAND=x", "PERL5LIB+=x", "PYTHONPATH[0]=x", "-n", "A=b\nPAGER=c"} {
		f.Add(pair)
	}
	script := f.TempDir() + "/stage"
	const text = `before=$(compgen -e); export "$1"; printf '%s\n' "$before" -; compgen -e`
	if err := os.WriteFile(script, []byte(text), 0o600); err != nil {
		f.Fatal(err)
	}
	c := call{Executor: new(Executor), job: new(job), slot: "/builds/0", ceiling: policy.Default()}
	l, err := c.runnerStage(script, false)
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, pair string) {
		// Bash runs outside a sandbox here, so it gets nothing that could be a command.
		if strings.ContainsAny(pair, "\x00$`(") || len(pair) > 1<<10 {
			return
		}
		bash := exec.CommandContext(t.Context(), l.command.Args[0], append(l.command.Args[1:], pair)...)
		bash.Env = []string{}
		out, err := bash.Output()
		if err != nil {
			t.Fatal(err)
		}
		before, after, _ := strings.Cut("\n"+string(out), "\n-")
		for name := range strings.FieldsSeq(after) {
			if steers(name) && !strings.Contains(before+"\n", "\n"+name+"\n") {
				t.Fatalf("%q exports %s", pair, name)
			}
		}
		if strings.HasPrefix(pair, "MADE_UP=") && !strings.Contains(after, "\nMADE_UP\n") {
			t.Fatalf("%q is not exported", pair)
		}
	})
}
