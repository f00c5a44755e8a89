package explain

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/launcher/internal/access"
	"github.com/isolate/isolate/report"
)

// A folder is suggested in the place of this many paths in it. To write, it takes more.
const readsForFolder, writesForFolder = 2, 4

// summarize returns a finding for each path, sorted by folder, with as few flags as allow them all.
func summarize(paths []deniedPath, judge *access.Judge) (findings []finding) {
	paths = dropFoldersOnTheWay(paths, judge)
	slices.SortStableFunc(paths, func(a, b deniedPath) int {
		return cmp.Or(cmp.Compare(filepath.Dir(a.Path), filepath.Dir(b.Path)), cmp.Compare(a.Path, b.Path))
	})
	grants := chooseGrants(paths, judge)
	for _, p := range paths {
		if i := slices.IndexFunc(grants, p.isAllowedBy); i >= 0 {
			p.Flags = grants[i].Flag()
		} else if i := slices.IndexFunc(paths, p.isAllowedWith); i >= 0 {
			p.Flags = paths[i].Flags
		}
		v := report.Violation{
			Kind: report.KindPath, Category: record.ExplainedPrefix + string(p.Cause), Target: p.Path,
			Detail: p.Op.String() + " " + p.Path + ": " + p.Reason, Hint: hint(p.Flags, p.Advice),
		}
		if p.Cause == access.Ring {
			v.Kind = report.KindRing
		}
		findings = append(findings, finding{v, audit.Denied{Path: p.Path, Operation: p.Op.String(), Level: p.Level.String(), Cause: string(p.Cause)}})
	}
	return findings
}

func hint(flags, advice string) string {
	if flags == "" {
		return advice
	}
	return "allow it with: " + flags
}

// dropFoldersOnTheWay drops a folder that was only looked at, or was to be created, on the
// way to a path that was denied too. Granting that path brings the folder along.
func dropFoldersOnTheWay(paths []deniedPath, judge *access.Judge) (kept []deniedPath) {
	for _, p := range paths {
		deepest := p
		for _, other := range paths {
			if hostpath.Within(other.Path, p.Path) && len(other.Path) > len(deepest.Path) && other.Cause != access.Keys {
				deepest = other
			}
		}
		switch {
		case deepest.Path == p.Path || p.Cause != access.NotShown || p.Op != access.Look && !p.byMkdir:
			kept = append(kept, p)
		case p.byMkdir && deepest.Op == access.Look:
			// A program that makes a folder with its parents has first looked for each, from the bottom up.
			if d, denied := judge.Judge(access.Request{Op: access.MakeFolder, Path: deepest.Path}); denied {
				kept = append(kept, deniedPath{Denial: d})
			}
		}
	}
	return kept
}

// chooseGrants returns the grants that may stand in for the paths' own, the widest first.
func chooseGrants(paths []deniedPath, judge *access.Judge) (grants []access.Grant) {
	inFolder := map[access.Grant][]string{}
	for _, p := range paths {
		if !p.Askable() || p.Grant.Path != p.Grant.Resolved {
			continue
		}
		grants = append(grants, p.Grant)
		dir := filepath.Dir(p.Grant.Path)
		folder := access.Grant{Path: dir, Resolved: dir, Writable: p.Grant.Writable}
		if !p.Grant.Folder && !slices.Contains(inFolder[folder], p.Path) {
			inFolder[folder] = append(inFolder[folder], p.Path)
		}
	}
	for folder, files := range inFolder {
		if (len(files) >= writesForFolder || !folder.Writable && len(files) >= readsForFolder) && judge.Fit(folder.Path) {
			grants = append(grants, folder)
		}
	}
	slices.SortFunc(grants, func(a, b access.Grant) int {
		// Of two for one path, --rw comes before --ro.
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(b.Flag(), a.Flag()))
	})
	return grants
}

// isAllowedWith reports whether p is a read that the flags for a write to the same path allow too.
func (p deniedPath) isAllowedWith(write deniedPath) bool {
	return write.Path == p.Path && write.Cause == p.Cause && write.Op.Writes() && !p.Op.Writes() && write.Flags != "" && p.Flags != ""
}

// isAllowedBy reports whether g does all that p's own grant would.
func (p deniedPath) isAllowedBy(g access.Grant) bool {
	own := p.Grant
	if !p.Askable() || own.Path != own.Resolved || own.Writable && !g.Writable {
		return false
	}
	// A read-only mount stays on top of a grant further up.
	return hostpath.Within(own.Path, g.Path) && (p.Cause == access.NotShown || g.Path == own.Path || hostpath.Within(g.Path, p.Mount))
}
