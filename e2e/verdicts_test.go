package e2e

import (
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/isolate/isolate/internal/site"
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

const verdictContent = "made-up-content"

// verdictTree makes the repository "real", and the symlinks "link" and "other" to it.
const verdictTree = `
git init -q real; ln -s real link; ln -s real other; cd real; mkdir -p sub/config secrets
for f in secret open sub/config/prod.yml .env .env.test changed.key credentials.py credentials_local.py secrets/store.go secrets/token; do
	echo ` + verdictContent + ` >$f
done
ln secret twin; ln .env credentials_twin.py
echo credentials_local.py >.gitignore
git add .env.test changed.key; echo more >>changed.key
`

// verdictCase is one attempt to read a file of the workspace, from the folder dir. $TOP in
// hide stands for the folder that holds the workspace.
type verdictCase struct {
	dir, preset, hide, file string
	want                    verdict
}

func TestEveryFrontEndGivesTheSameVerdict(t *testing.T) {
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	module, err := os.ReadFile("../wasm/testdata/proxy.wasm")
	must(t, errors.Join(err, os.WriteFile(top+"/proxy.wasm", module, 0o644)))
	setup := exec.Command("sh", "-ec", verdictTree)
	setup.Dir = top
	must(t, setup.Run())
	for _, c := range []verdictCase{
		{"link", "", "$TOP/link/secret", "open", allowed},
		{"link", "", "$TOP/link/secret", "secret", denied},
		{"link", "", "$TOP/real/secret", "secret", denied},
		{"link", "", "/secret", "secret", denied},
		{"link", "", "/secret", "twin", denied},
		{"link/sub", "", "$TOP/link/secret", "secret", denied},
		{"link/sub", "", "$TOP/link/secret", "open", allowed},
		{"real", "", "$TOP/other/secret", "secret", refused},

		{"link/sub", "", "config/prod.yml", "sub/config/prod.yml", denied},
		{"link/sub", "", "sub/config/prod.yml", "sub/config/prod.yml", denied},
		{"link/sub", "", "/config/prod.yml", "sub/config/prod.yml", allowed},
		{"link/sub", "", "../secret", "secret", denied},

		{"real", "development", "", ".env", denied},
		{"real", "development", "", ".env.test", allowed},
		{"real", "development", "", "changed.key", denied},
		{"real", "development", "", "credentials.py", allowed},
		{"real", "development", "", "credentials_local.py", denied},
		{"real", "development", "", "credentials_twin.py", denied},
		{"link/sub", "development", "", "secrets/store.go", allowed},
		{"real", "development", "", "secrets/token", denied},
		{"real", "development", ".env.test", ".env.test", denied},
		{"real", "development", ".git", "credentials.py", denied},
	} {
		a := attempt{t: t, top: top, dir: top + "/" + c.dir, file: top + "/real/" + c.file, preset: c.preset, hide: strings.ReplaceAll(c.hide, "$TOP", top)}
		verdicts := map[string]verdict{
			"the overlay":        a.cli(verdictContent, "run", "--writes", "apply", "--", "cat", a.file),
			"the worker":         a.cli(verdictContent, "wasm run", "--ro", top+"/real", "--input", a.input(), top+"/proxy.wasm"),
			"a guest in-process": a.inProcess(module),
			"why":                a.cli("allowed: ", "why", "read", a.file),
		}
		if fuse, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0); err == nil {
			fuse.Close()
			verdicts["FUSE"] = a.cli(verdictContent, "run", "--writes", "direct", "--", "cat", a.file)
		}
		if c.want != refused {
			verdicts["the server"], verdicts["a merge"] = a.served(), a.merged()
		}
		for name, got := range verdicts {
			if got != c.want {
				t.Errorf("%+v: %s for %s", c, got, name)
			}
		}
	}
}

// attempt tries a [verdictCase] through each front end.
type attempt struct {
	t                            *testing.T
	top, dir, file, preset, hide string
}

func (a attempt) command(name string, args ...string) *exec.Cmd {
	words := strings.Fields(name)
	if a.preset != "" {
		words = append(words, "--preset", a.preset)
	}
	if a.hide != "" {
		words = append(words, "--hide", a.hide)
	}
	cmd := isolate(a.t, slices.Concat(words, args)...)
	cmd.Dir, cmd.Env = a.dir, append(cmd.Env, "PWD="+a.dir)
	return cmd
}

func (a attempt) cli(proof, name string, args ...string) verdict {
	cmd := a.command(name, args...)
	out, err := cmd.Output()
	if err != nil && !errors.As(err, new(*exec.ExitError)) {
		a.t.Fatal(err)
	}
	return verdictOf(cmd.ProcessState.ExitCode(), strings.Contains(string(out), proof))
}

func (a attempt) input() string {
	return "[\n" + `{"method": "fs_read", "params": {"path": "` + a.file + `"}}` + "\n]"
}

func (a attempt) inProcess(module []byte) verdict {
	p, err := policy.Default(), error(nil)
	if a.preset != "" {
		p, err = policy.Preset(a.preset)
	}
	must(a.t, err)
	flags := []policy.Setting{{Key: "audit.path", Value: "off"}, {Key: "sandbox.read_only", Value: a.top + "/real"}}
	if a.hide != "" {
		flags = append(flags, policy.Setting{Key: policy.KeyHide, Value: a.hide})
	}
	caller, err := site.Current(a.dir)
	must(a.t, err)
	p, _, err = site.WithFlags(p, caller, flags)
	must(a.t, err)
	var out strings.Builder
	r, _ := wasm.Run(a.t.Context(), p, wasm.Guest{Module: module, Input: []byte(a.input()), Stdout: &out}, wasm.InProcess(), wasm.WithDir(a.dir))
	return verdictOf(r.ExitCode, strings.Contains(out.String(), verdictContent))
}

func (a attempt) served() verdict {
	s := serveWith(a.t, a.command("serve"))
	sandbox := s.create("")
	defer s.do(http.StatusOK, "DELETE "+sandbox, "")
	return verdictOf(0, strings.Contains(s.try("GET "+sandbox+"/file?path="+a.file, "").body, verdictContent))
}

// merged has another process merge a kept write to the file, which it then takes back.
func (a attempt) merged() verdict {
	before, reportFile := contentOf(a.file), a.t.TempDir()+"/report"
	run := a.command("run", "--writes", "keep", "--report", reportFile, "-c", `touch kept; mkdir -p "$(dirname `+a.file+`)"; echo new >>`+a.file)
	must(a.t, run.Run())
	var r report.Report
	must(a.t, json.Unmarshal([]byte(contentOf(reportFile)), &r))
	commit := isolate(a.t, "delta", "commit", r.ID)
	commit.Env = run.Env
	_ = commit.Run() // the file tells what happened
	after := contentOf(a.file)
	must(a.t, errors.Join(os.Remove(a.dir+"/kept"), os.WriteFile(a.file, []byte(before), 0o644)))
	return verdictOf(0, after != before)
}
