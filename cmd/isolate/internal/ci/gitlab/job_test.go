package gitlab

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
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

// respond makes the response of a job in project 7 the one that the runner gave.
func respond(t *testing.T, id int, gitInfo, variables string) (file string) {
	t.Helper()
	file = t.TempDir() + "/response.json"
	t.Setenv("JOB_RESPONSE_FILE", file)
	text := fmt.Appendf(nil, `{"id": %d, "job_info": {"project_id": 7}, "git_info": {%s}, "variables": [%s]}`, id, gitInfo, variables)
	if err := os.WriteFile(file, text, 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

const repoURL = `"repo_url": "https://gitlab.test/app.git"`

func TestAJobSharesFoldersOnlyWithItsOwnKind(t *testing.T) {
	const yes, no = `{"key": "CI_COMMIT_REF_PROTECTED", "value": "true"}`, `{"key": "CI_COMMIT_REF_PROTECTED", "value": "false"}`
	t.Setenv(variablePrefix+"CI_COMMIT_REF_PROTECTED", "true") // any job can set this one
	for _, c := range []struct{ gitInfo, variables, want string }{
		{repoURL + `, "protected": true`, no, "gitlab.test/7-protected"},
		{repoURL + `, "protected": false`, yes, "gitlab.test/7"},
		{repoURL + `, "protected": null`, yes + "," + no, "gitlab.test/7-protected"},
		{repoURL, no + "," + yes, "gitlab.test/7"},
		{repoURL, `{"key": "CI_COMMIT_REF_PROTECTED", "value": null},` + yes, "gitlab.test/7-job-3"},
		{repoURL, "", "gitlab.test/7-job-3"},
		{`"protected": true`, "", "server/7-job-3"},
	} {
		respond(t, 3, c.gitInfo, c.variables)
		j, err := readJob()
		if err != nil {
			t.Fatal(err)
		}
		if got, err := j.projectKey(); got != c.want {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestUnsharedFoldersEndWithTheirJobs(t *testing.T) {
	e := Executor{Dir: t.TempDir()}
	want := func(err error, folders ...string) {
		t.Helper()
		got, _ := fs.Glob(os.DirFS(e.Dir+"/gitlab.test"), "*")
		if err != nil || !slices.Equal(got, folders) {
			t.Fatalf("got %q, %v; want %q", got, err, folders)
		}
	}
	killed := respond(t, 1, repoURL, "")
	want(e.Config(io.Discard, ""), "7-job-1")
	respond(t, 2, repoURL, "")
	want(e.Config(io.Discard, ""), "7-job-1", "7-job-2")
	want(e.Cleanup(), "7-job-1")
	want(os.Remove(killed), "7-job-1")
	respond(t, 3, repoURL, "")
	want(e.Config(io.Discard, ""), "7-job-3")
}
