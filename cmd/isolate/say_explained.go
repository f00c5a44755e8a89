package main

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/message"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// maxGroups keeps the closing list short. The report has all of it.
const maxGroups = 20

// explainedList returns the list of what --explain found, or "". The paths of one folder
// that were denied in the same way share an entry.
func explainedList(violations []report.Violation) string {
	var groups [][]report.Violation
	for _, v := range violations {
		if !record.Explained(v) {
			continue
		}
		if i := slices.IndexFunc(groups, func(group []report.Violation) bool { return forFolder(group[0]) == forFolder(v) }); i >= 0 {
			groups[i] = append(groups[i], v)
		} else {
			groups = append(groups, []report.Violation{v})
		}
	}
	if len(groups) == 0 {
		return ""
	}
	lines := []string{"the sandbox denied:"}
	for _, group := range groups[:min(len(groups), maxGroups)] {
		lines = append(lines, report.Printable(group[0].Detail))
		var others []string
		for _, v := range group[1:] {
			others = append(others, filepath.Base(v.Target))
		}
		if len(others) > 0 {
			lines = append(lines, "    and in that folder: "+report.Printable(message.Some(others)))
		}
		if hint := group[0].Hint; hint != "" && remediesIn(hint) == nil {
			lines = append(lines, "    "+report.Printable(hint))
		}
	}
	if more := len(groups) - maxGroups; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more, which --report FILE lists", more))
	}
	return strings.Join(lines, "\n")
}

// forFolder returns v with its path's folder in the place of the path.
func forFolder(v report.Violation) report.Violation {
	if dir := filepath.Dir(v.Target); filepath.IsAbs(dir) {
		v.Target, v.Detail = dir, strings.Replace(v.Detail, v.Target, dir, 1)
	}
	return v
}

// mentionExplain names --explain after the first command that fails on a terminal in p's workspace.
func mentionExplain(p *policy.Policy, r *report.Report) {
	if r.Status != report.Exited || r.ExitCode == 0 || r.ExitCode == report.ExitUnmerged || p.Sandbox().Explain {
		return
	}
	if _, err := unix.IoctlGetTermios(unix.Stderr, unix.TCGETS); err != nil {
		return
	}
	root, rootErr := launcher.Workspace(p)
	state, stateErr := xdg.State()
	if rootErr != nil || stateErr != nil {
		return
	}
	sum := sha256.Sum256([]byte(root))
	mark := state + "/mentioned/" + hex.EncodeToString(sum[:16])
	// Where no mark can be left, it is better never said than said every time.
	if _, err := os.Lstat(mark); err != nil && xdg.WriteRecord(mark, nil) == nil {
		say("if the sandbox is why this failed, run it with --explain to see what was denied")
	}
}
