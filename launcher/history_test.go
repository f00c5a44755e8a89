package launcher_test

import (
	"os/exec"
	"testing"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

func TestAHiddenFileIsKeptInGitWithoutGitProtection(t *testing.T) {
	const commit = "git -c user.name=Test -c user.email=test@example.com commit -qm edit"
	root := t.TempDir()
	onHost := func(script string) {
		t.Helper()
		if out, err := exec.Command("env", "-C", root, "sh", "-ec", script).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", script, err, out)
		}
	}
	onHost("git init -q; echo made-up >prod.yml; git add .; " + commit)
	p, err := policy.Default().With(policy.Setting{Key: policy.KeyHide, Value: "prod.yml"})
	if err != nil {
		t.Fatal(err)
	}
	inside := func(script string) *report.Report {
		t.Helper()
		r, err := launcher.Run(t.Context(), p, launcher.Command{Args: []string{"sh", "-ec", script}}, launcher.WithDir(root), launcher.WithoutGitProtection())
		if err != nil {
			t.Fatal(err)
		}
		return r
	}

	if r := inside("touch other; git add other; " + commit); r.ExitCode != 0 || len(r.Violations) > 0 {
		t.Errorf("a commit of another file gave %+v", r)
	}
	r := inside(commit + " -a")
	if r.ExitCode != report.ExitUnmerged || r.Delta == nil || len(r.Violations) != 1 || r.Violations[0].Category != "git_hidden" {
		t.Errorf("a commit of the deletion gave %+v", r)
	}
	onHost("git cat-file -e HEAD:other; git cat-file -e HEAD:prod.yml")
}
