package wasm

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/glob"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm/internal/files"
)

// narrow returns the guest's policy with only the capabilities that a manifest requests.
func (r *run) narrow(requests []string) (*policy.Policy, error) {
	// A variable that env.set gives needs no grant, which a subset check would ask for.
	set := r.policy.Environ(nil)
	kept, variables := []string{}, []policy.Setting{}
	for _, request := range requests {
		request = anchored(request, r.view.Workdir)
		c, _ := policy.ParseCapability(request) // NarrowGrants says what is wrong
		if c.Kind == policy.EnvRead {
			variables = append(variables, policy.Setting{Key: "env.pass", Value: c.Value})
		}
		if c.Kind != policy.EnvRead || !slices.ContainsFunc(set, func(v string) bool { return strings.HasPrefix(v, c.Value+"=") }) {
			kept = append(kept, request)
		}
	}
	p, err := r.policy.NarrowGrants(kept)
	if err != nil || len(set) == 0 {
		return p, err
	}
	// Nor may such a variable reach a guest that did not request it.
	requested, err := policy.Default().Guest().With(variables...)
	if err != nil {
		return nil, err
	}
	values := map[string]string{}
	for _, variable := range requested.Environ(set) {
		name, value, _ := strings.Cut(variable, "=")
		values[name] = value
	}
	only, err := json.Marshal(values)
	if err != nil {
		return nil, err
	}
	return p.NarrowJSON(fmt.Appendf(nil, `{"env": {"set": %s}}`, only))
}

// warnOfExcess names the flags for the paths that are requested, and that the caller's grant of
// everything does not show.
func (r *run) warnOfExcess() {
	var flags []string
	for _, base := range files.Bases(r.policy) {
		flag := "--ro "
		if base.Write {
			flag = "--rw "
		}
		if r.view.Exceeds(base) && !files.OfKernel(base.Path) && !hostpath.WithinAny(base.Path, xdg.All()) {
			flags = append(flags, flag+danger.Quote(base.Path))
		}
	}
	if flags != nil {
		slices.Sort(flags)
		r.notify("a grant of everything shows at most the workspace and the system's folders, whatever else is requested" +
			"\n  show what is requested with: " + report.Printable(strings.Join(slices.Compact(flags), " ")))
	}
}

// anchored makes the path in a request absolute, since a manifest cannot know the workspace's.
func anchored(request, workdir string) string {
	for _, kind := range [...]policy.Kind{policy.FileRead, policy.FileWrite} {
		path, ok := strings.CutPrefix(request, string(kind)+"(")
		if ok && path != "*)" && path != "" && !strings.ContainsAny(path[:1], `/~$"' )`) {
			return string(kind) + "(" + glob.Quote(workdir) + "/" + path
		}
	}
	return request
}
