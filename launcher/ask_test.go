package launcher_test

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
)

func TestAnApproverAnswers(t *testing.T) {
	yes, no := t.TempDir()+"/yes", t.TempDir()+"/no"
	for _, file := range []string{yes, no} {
		if err := os.WriteFile(file, []byte(file), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	p, err := policy.Default().With(policy.Setting{Key: "sandbox.ask", Value: "true"})
	if err != nil {
		t.Fatal(err)
	}
	var asked []string
	approver := launcher.WithApprover(func(_ context.Context, r launcher.Request) launcher.Answer {
		asked = append(asked, r.Kind+" "+r.Target)
		return launcher.Answer{Allow: r.Target == yes}
	})
	var out strings.Builder
	r, err := launcher.Run(t.Context(), p, launcher.Command{Args: []string{"cat", no, yes, no, yes}, Stdout: &out}, approver, launcher.WithDir(t.TempDir()))
	if err != nil || r.ExitCode != 1 || out.String() != yes+yes || !slices.Equal(asked, []string{"path " + no, "path " + yes}) {
		t.Errorf("asked for %q, printed %q, and ended with %+v, %v", asked, out.String(), r, err)
	}
}
