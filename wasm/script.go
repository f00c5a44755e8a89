package wasm

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

const (
	scriptPath = "/usr/bin:/bin"
	scriptTime = 60 * time.Second
)

// runScript runs a skill that is not a module as a native command. It can read its
// folder, and has what it requests.
func (r *run) runScript(ctx context.Context) (*report.Report, error) {
	g, s := r.guest, r.skill
	if g.Invoke != "" || len(g.Args) > 0 {
		return r.notStarted(fmt.Errorf("%s takes an input, and neither arguments nor a function to invoke", s.entry))
	}
	l, err := r.commandLayout(s.folder)
	if err != nil {
		return r.notStarted(err)
	}
	l.grants = append(l.grants, policy.Capability{Kind: policy.ShellExec, Value: s.interpreter})
	p, err := r.policyFor(l)
	timeout, own := scriptTime, r.base.Wasm()
	if own.TimeoutGiven {
		timeout = own.Timeout
	}
	if limit := r.base.Limits().Memory; err == nil && own.MemoryGiven && (limit == 0 || own.Memory < limit) {
		p, err = p.With(policy.Setting{Key: "limits.memory", Value: strconv.FormatInt(own.Memory, 10)})
	}
	if err != nil {
		return r.notStarted(err)
	}
	input := "{}"
	if g.Input != nil {
		input = string(g.Input)
	}
	rep, err := launcher.Run(ctx, p, launcher.Command{
		Args: []string{s.interpreter, filepath.Join(s.folder, s.entry)}, Dir: s.folder, Env: r.scriptEnviron(),
		Stdin: strings.NewReader(input), Stdout: g.Stdout, Stderr: g.Stderr,
		Timeout: shortest(timeout, g.Timeout), Foreground: g.Foreground, Screen: g.Screen,
	}, r.forLauncher(l.hidden...)...)
	r.rehint(rep.Violations)
	for i, v := range rep.Violations {
		// For a script, the guest's own two limits are the sandbox's.
		if v.Kind == report.KindResource && v.Hint != "" && (v.Category == "timeout" || v.Category == "memory" && own.MemoryGiven) {
			rep.Violations[i].Hint = r.overLimit(v.Category, "", timeout).Hint
		}
	}
	return rep, err
}

// scriptEnviron returns a script's variables: those that it requests, PATH and LANG. Its input
// and its result are UTF-8, so it gets the caller's LANG only if that names this encoding.
func (r *run) scriptEnviron() []string {
	environ := append(r.environ(), "PATH="+scriptPath)
	if slices.ContainsFunc(environ, func(variable string) bool { return strings.HasPrefix(variable, "LANG=") }) {
		return environ
	}
	lang := os.Getenv("LANG")
	if lower := strings.ToLower(lang); !strings.HasSuffix(lower, ".utf-8") && !strings.HasSuffix(lower, ".utf8") {
		lang = "C.UTF-8"
	}
	return append(environ, "LANG="+lang)
}
