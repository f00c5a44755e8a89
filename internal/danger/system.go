package danger

import (
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
)

// HoldsSystemFiles reports whether a write at or beneath path may be a
// [SystemFileOverwrite], for a user with that home.
func HoldsSystemFiles(path, home string) bool {
	return slices.ContainsFunc(append(strings.Fields(systemDirs), home+"/.ssh"), func(dir string) bool {
		return hostpath.Within(path, dir) || hostpath.Within(dir, path)
	})
}
