package view

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/masks"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// maskHints returns a hint for each mask that a failed command names, or that lies in a
// folder which it tried to remove. It stops where a script changes its folder, after which
// the words would be misread.
func (v View) maskHints(argv []string, script string) (hints []report.Violation) {
	if script != "" {
		argv = strings.FieldsFunc(script, func(r rune) bool { return strings.ContainsRune(" \t\n;&|<>()'\"", r) })
	}
	for i, word := range argv {
		if word == "cd" || word == "pushd" || word == "-C" || len(hints) == maxNamedPaths {
			break
		}
		path := word[strings.IndexByte(word, '=')+1:]
		if !filepath.IsAbs(path) {
			path = filepath.Join(v.Dir, path)
		}
		path = v.Plan.Follow(filepath.Clean(path))
		mask, masked := v.maskOn(path)
		removes := i > 0 && argv[0] == "rm"
		if removes && !masked {
			mask, masked = v.maskBeneath(path)
		}
		if !masked || slices.ContainsFunc(hints, func(old report.Violation) bool { return old.Target == mask.Path }) {
			continue
		}
		advice := v.howToUnmask(mask)
		if removes {
			advice = "remove it outside the sandbox" // a grant is a mount too, and cannot be removed
		}
		hints = append(hints, report.Violation{Kind: report.KindPath, Target: mask.Path, Detail: mask.Path + " is masked, so it is empty and read-only", Hint: advice})
	}
	return hints
}

// maskOn returns the mask on a path or on a folder above it.
func (v View) maskOn(path string) (mask masks.Mask, masked bool) {
	for _, mask := range v.Plan.Masks {
		if hostpath.Within(path, mask.Path) {
			return mask, true
		}
	}
	return masks.Mask{}, false
}

// maskBeneath returns the first mask in a folder.
func (v View) maskBeneath(dir string) (mask masks.Mask, found bool) {
	for _, mask := range v.Plan.Masks {
		if hostpath.Within(mask.Path, dir) {
			return mask, true
		}
	}
	return masks.Mask{}, false
}

// howToUnmask returns advice on showing what a mask covers. A grant lifts no pattern that the user wrote.
func (v View) howToUnmask(mask masks.Mask) string {
	isUsers := func(rule policy.FileRule) bool { return rule.Pattern == mask.Pattern && !rule.ExceptSource }
	if mask.Why == "" && slices.ContainsFunc(v.Plan.Policy.MasksAsRules().Rules(), isUsers) {
		return "if the command needs it, leave out the mask " + danger.Quote(mask.Pattern)
	}
	return "if the command needs it, show it with: --ro " + danger.Quote(mask.Path) + "; to write it: --rw " + danger.Quote(mask.Path)
}
