package view

import (
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/isolate/isolate/report"
)

// isInSharedFolder reports whether path lies directly in a temporary folder of the host's, in
// whose place the sandbox can have none of its own.
func (v View) isInSharedFolder(path string) bool {
	return v.Plan.WithoutMounts && slices.Contains([]string{"/tmp", "/var/tmp", "/dev/shm"}, filepath.Dir(path)) && v.Plan.MountAt(path).Target == ""
}

// sharedFolderHints explains the first such path that a command, or a script of its, names.
func (v View) sharedFolderHints(argv []string) []report.Violation {
	if !v.Plan.WithoutMounts {
		return nil
	}
	named := shellWords(strings.Join(argv, " "))
	named = append(named, shellWords(v.scriptsOf(named))...)
	i := slices.IndexFunc(named, v.isInSharedFolder)
	if i < 0 {
		return nil
	}
	dir := filepath.Dir(named[i])
	return []report.Violation{{
		Kind: report.KindPath, Target: dir, Detail: "under Landlock, " + dir + " is the host's, and outside the sandbox",
		Hint: "use $TMPDIR, or share the host's with: --rw " + dir,
	}}
}

// scriptsOf returns the start of each file that a command's first words name, and of the
// file from which make or npm takes its commands.
func (v View) scriptsOf(words []string) string {
	const mostFiles, mostBytes = 8, 64 << 10
	var text strings.Builder
	for _, name := range words[:min(len(words), mostFiles)] {
		switch name {
		case "make":
			name = "Makefile"
		case "npm", "pnpm", "yarn":
			name = "package.json"
		}
		if !filepath.IsAbs(name) {
			name = filepath.Join(v.Dir, name)
		}
		if f, err := v.Open(name); err == nil {
			_, _ = io.CopyN(&text, f, mostBytes) // a hint can go by a part
			f.Close()
			text.WriteByte('\n')
		}
	}
	return text.String()
}
