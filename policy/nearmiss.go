package policy

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/pathrules"
	"github.com/isolate/isolate/internal/spelling"
	"github.com/isolate/isolate/report"
)

// tree is a listing of a workspace.
type tree struct {
	name     string
	isDir    bool
	children []tree
}

func listTree(workspace fs.FS, folder string, names map[string]bool, budget *int) (children []tree) {
	entries, _ := fs.ReadDir(workspace, folder) // what cannot be listed gives no warning
	*budget -= len(entries)
	for _, entry := range entries {
		t := tree{name: entry.Name(), isDir: entry.IsDir()}
		names[t.name] = true
		if t.isDir && *budget > 0 {
			t.children = listTree(workspace, strings.TrimPrefix(folder+"/"+t.name, "./"), names, budget)
		}
		children = append(children, t)
	}
	return children
}

// firstMatch returns a path that the one rule behind d matches, or "".
func firstMatch(d *pathrules.Dir, children []tree) string {
	for _, t := range children {
		if !t.isDir {
			if d.File(t.name) == 0 {
				return t.name
			}
			continue
		}
		below := d.Enter(t.name)
		if below.Winner() == 0 {
			return t.name
		}
		if least, _ := below.Bounds(); least == 0 {
			if rest := firstMatch(below, t.children); rest != "" {
				return t.name + "/" + rest
			}
		}
	}
	return ""
}

// NearMisses warns of each none rule that hides nothing in the workspace but
// would after a small change, such as /secret/** beside a folder "secrets". It
// lists up to 200,000 entries, so it is not for the start of a run.
func (r *FileRules) NearMisses(workspace fs.FS) []string {
	// Rules with exceptions are written for any project, as in the presets.
	rules := slices.DeleteFunc(slices.Clone(r.ranked), func(r rankedRule) bool { return r.Level != LevelNone || len(r.Except) > 0 })
	if len(rules) == 0 {
		return nil
	}
	names, budget := map[string]bool{}, 200_000
	top := listTree(workspace, ".", names, &budget)
	match := func(p pathrules.Pattern) string {
		return firstMatch(pathrules.Root([]pathrules.Rule{{Pattern: p}}, 1), top)
	}
	var warnings []string
	for _, rule := range rules {
		// A host path has two readings, and one that matches is enough.
		if slices.ContainsFunc(rules, func(o rankedRule) bool { return o.Pattern == rule.Pattern && match(o.parsed.Pattern) != "" }) {
			continue
		}
		for _, variant := range variantsOf(rule.reading, names) {
			if p, err := pathrules.Parse(variant); err == nil && r.shows(match(p)) {
				warnings = added(warnings, report.Printable(fmt.Sprintf(
					`the none rule "%s" matches nothing, and %s stays visible (did you mean "%s"?)`, rule.Pattern, match(p), variant)))
				break
			}
		}
	}
	return warnings
}

// shows reports whether a match was found, and no other rule hides it.
func (r *FileRules) shows(match string) bool {
	return match != "" && max(r.Level(match, false), r.Level(match, true)) > LevelNone
}

// variantsOf returns patterns that differ from one by a likely slip.
func variantsOf(pattern string, names map[string]bool) (variants []string) {
	parts := strings.Split(pattern, "/")
	for i, part := range parts {
		if len(part) < 3 || strings.ContainsAny(part, `*?[\`) {
			continue
		}
		for name := range names {
			slips := 1 + len(part)/8
			if name != part && max(len(name)-len(part), len(part)-len(name)) <= slips &&
				spelling.Distance(strings.ToLower(part), strings.ToLower(name)) <= slips {
				variants = append(variants, strings.Join(slices.Concat(parts[:i], []string{pathrules.Quote(name)}, parts[i+1:]), "/"))
			}
		}
	}
	slices.Sort(variants)
	return append(variants[:min(len(variants), 50)],
		strings.ToLower(pattern), strings.ToUpper(pattern),
		strings.TrimSuffix(strings.TrimSuffix(pattern, "/**"), "/"),
		"**/"+strings.TrimPrefix(strings.TrimPrefix(pattern, "./"), "/"),
		strings.ReplaceAll(pattern, `\`, "/"), pathrules.Quote(pattern))
}
