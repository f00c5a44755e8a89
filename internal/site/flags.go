package site

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/pathrules"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// WithFlags is [policy.Policy.With] for settings that the caller typed. File rules start
// at the workspace, but paths on a command line start at the current folder. So a
// restricting pattern such as config/prod.yml gives a rule for each meaning, and one that
// starts with "../" is taken from the current folder. The command's own folder, if it is
// another, gives one more meaning.
//
// The rules are ordinary ones, which bind child policies and hold in any folder. The
// warnings are safe to print.
func WithFlags(base *policy.Policy, caller Caller, flags []policy.Setting) (p *policy.Policy, warnings []string, err error) {
	flags = slices.Clone(flags)
	var typed []ruleFlag
	for i, flag := range flags {
		rule, ok := parseRuleFlag(flag)
		if !ok {
			continue
		}
		if host, ok := rule.from(caller.Dir); ok && rule.climbs() {
			flags[i] = rule.with(host)
		}
		typed = append(typed, rule)
	}
	if p, err = base.With(flags...); err != nil || len(typed) == 0 {
		return p, nil, err
	}
	at, siteErr := Locate(p, caller)
	if siteErr == nil && at.Root == "" {
		warnings = append(warnings, typed[0].String()+" has no effect: file rules apply to the workspace, and this run has none")
	}
	for _, dir := range startFolders(p, caller) {
		for _, rule := range typed {
			host, ok := rule.from(dir)
			if !ok || rule.climbs() || dir == at.Root {
				continue
			}
			second := rule.with(fromWorkspace(host, at.Root))
			if siteErr == nil && at.Root != "" && loosens(at.Policy, second) {
				if _, err := os.Lstat(path.Join(dir, strings.TrimSuffix(rule.pattern, "**"))); err == nil {
					warnings = append(warnings, fmt.Sprintf("%s starts at the workspace alone, since from this folder it would loosen another rule\n  if that is what you mean, write: %s", rule, report.Printable(second.Value)))
				}
				continue
			}
			if p, err = p.With(second); err != nil {
				return nil, nil, err
			}
		}
	}
	return p, warnings, nil
}

// startFolders returns the folders from which the caller may have meant a relative path:
// the current one, and the one in which the command starts.
func startFolders(p *policy.Policy, caller Caller) []string {
	workdir := p.Sandbox().Workdir
	if workdir == "" {
		return []string{caller.Dir}
	}
	r, err := hostpath.Resolve(workdir)
	if err != nil || r.Path == caller.Dir {
		return []string{caller.Dir}
	}
	return []string{caller.Dir, r.Path}
}

// ruleFlag is a --hide, a --mask, or a --file with a level below write.
type ruleFlag struct {
	policy.Setting
	pattern string
}

func parseRuleFlag(s policy.Setting) (rule ruleFlag, ok bool) {
	level, pattern, _ := strings.Cut(s.Value, ":")
	switch s.Key {
	case policy.KeyHide, policy.KeyMask:
		return ruleFlag{s, s.Value}, true
	case "files":
		return ruleFlag{s, pattern}, !strings.EqualFold(strings.TrimSpace(level), policy.LevelWrite.String())
	}
	return ruleFlag{}, false
}

func (r ruleFlag) String() string { return report.Printable(r.Source + " " + r.Value) }

// with returns the flag with another pattern.
func (r ruleFlag) with(pattern string) policy.Setting {
	r.Value = strings.TrimSuffix(r.Value, r.pattern) + pattern
	return r.Setting
}

// climbs reports whether the pattern starts with "..", and so has no meaning at the workspace.
func (r ruleFlag) climbs() bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(r.pattern), "./"), "/")
	return first == ".."
}

// from returns the pattern as a host path, read from the folder dir. It reports false if
// the pattern means the same in every folder.
func (r ruleFlag) from(dir string) (host string, ok bool) {
	rest := strings.TrimLeft(r.pattern, " \t")
	first, _, _ := strings.Cut(rest, "/")
	anchored := strings.Contains(strings.TrimRight(rest, "/"), "/") || first == ".."
	if dir == "" || !anchored || first == "" || first == "~" || first == "**" {
		return "", false
	}
	for ; first == "." || first == ".."; first, _, _ = strings.Cut(rest, "/") {
		dir, rest = path.Join(dir, first), strings.TrimLeft(rest[len(first):], "/")
	}
	// A rule must be UTF-8.
	return strings.TrimSuffix(strings.ToValidUTF8(pathrules.Quote(dir), "*"), "/") + "/" + rest, true
}

// fromWorkspace shortens a host path in the workspace, unless the result looks like another.
func fromWorkspace(host, root string) string {
	prefix := strings.ToValidUTF8(pathrules.Quote(root), "*")
	if rest, inside := strings.CutPrefix(host, prefix+"/"); root != "" && inside && !hostpath.Within("/"+rest, prefix) {
		return "/" + rest
	}
	return host
}

// loosens reports whether a rule could give some path a higher level than p does, by
// winning over a stricter one.
func loosens(p *policy.Policy, rule policy.Setting) bool {
	q, err := p.With(rule)
	if err != nil || rule.Key == policy.KeyMask {
		return false // the caller reports an error, and masks only add up
	}
	rules := q.Rules()
	added := rules[len(rules)-1]
	mayWin := func(r policy.FileRule) bool { return r.Level < added.Level && r.Priority <= added.Priority }
	return slices.ContainsFunc(rules, mayWin) && q.SubsetOf(p) != nil
}
