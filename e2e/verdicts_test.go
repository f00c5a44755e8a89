package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm"
)

type verdict string

const (
	allowed verdict = "allowed"
	denied  verdict = "denied"
	refused verdict = "refused before the start"
)

// verdictOf takes an exit code, and whether the output shows that the file could be read.
func verdictOf(code int, read bool) verdict {
	switch {
	case read:
		return allowed
	case code == report.ExitFailure:
		return refused
	}
	return denied
}

// The caller stands in link, a symlink to the workspace real, or in a folder beneath it.
func TestEveryFrontEndGivesTheSameVerdict(t *testing.T) {
	top, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	const content = "made-up-content"
	module, err := os.ReadFile("../wasm/testdata/proxy.wasm")
	err = errors.Join(err, os.MkdirAll(top+"/real/.git", 0o755), os.Mkdir(top+"/real/sub", 0o755),
		os.WriteFile(top+"/real/secret", []byte(content), 0o644), os.WriteFile(top+"/real/open", []byte(content), 0o644),
		os.Link(top+"/real/secret", top+"/real/twin"), os.Symlink("real", top+"/link"), os.Symlink("real", top+"/other"),
		os.WriteFile(top+"/proxy.wasm", module, 0o644))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		dir, hide, file string
		want            verdict
	}{
		{"link", "$TOP/link/secret", "open", allowed},
		{"link", "$TOP/link/secret", "secret", denied},
		{"link", "$TOP/real/secret", "secret", denied},
		{"link", "/secret", "secret", denied},
		{"link", "/secret", "twin", denied},
		{"link/sub", "$TOP/link/secret", "secret", denied},
		{"link/sub", "$TOP/link/secret", "open", allowed},
		{"real", "$TOP/other/secret", "secret", refused},
	} {
		dir, hide, file := top+"/"+c.dir, strings.ReplaceAll(c.hide, "$TOP", top), top+"/real/"+c.file
		input := `[` + "\n" + `{"method": "fs_read", "params": {"path": "` + file + `"}}` + "\n]"
		cli := func(proof string, args ...string) verdict {
			cmd := isolate(t, args...)
			cmd.Dir, cmd.Env = dir, append(cmd.Env, "PWD="+dir)
			out, err := cmd.Output()
			if err != nil && !errors.As(err, new(*exec.ExitError)) {
				t.Fatal(err)
			}
			return verdictOf(cmd.ProcessState.ExitCode(), strings.Contains(string(out), proof))
		}
		inProcess := func() verdict {
			p, err := policy.Default().With(policy.Setting{Key: "audit.path", Value: "off"},
				policy.Setting{Key: policy.KeyHide, Value: hide}, policy.Setting{Key: "sandbox.read_only", Value: top + "/real"})
			if err != nil {
				t.Fatal(err)
			}
			var out strings.Builder
			r, _ := wasm.Run(t.Context(), p, wasm.Guest{Module: module, Input: []byte(input), Stdout: &out}, wasm.InProcess(), wasm.WithDir(dir))
			return verdictOf(r.ExitCode, strings.Contains(out.String(), content))
		}
		for name, got := range map[string]verdict{
			"a native run":       cli(content, "run", "--hide", hide, "--", "cat", file),
			"the worker":         cli(content, "wasm", "run", "--hide", hide, "--ro", top+"/real", "--input", input, top+"/proxy.wasm"),
			"a guest in-process": inProcess(),
			"why":                cli("allowed: ", "why", "--hide", hide, "read", file),
		} {
			if got != c.want {
				t.Errorf("in %s with --hide %s, %s: %s, want %s, for %s", c.dir, c.hide, c.file, got, c.want, name)
			}
		}
	}
}
