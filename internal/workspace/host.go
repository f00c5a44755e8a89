package workspace

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/isolate/isolate/internal/workspace/beneath"
)

// IgnoresCase reports whether the folder finds a name in any case, so that .ENV
// would get round a rule for .env.
func IgnoresCase(root beneath.Dir) bool {
	names, _ := root.Names(".") // the walk or the mount reports a folder that cannot be read
	for _, name := range names {
		other := strings.ToUpper(name)
		if other == name {
			other = strings.ToLower(name)
		}
		if !slices.Contains(names, other) {
			_, err := root.Lstat(other)
			return err == nil
		}
	}
	return false
}

// MountInside returns a mount point beneath root, or "". The kernel lets no user
// namespace put an overlay on such a folder, since that would uncover the place.
func MountInside(root string) string {
	table, _ := os.ReadFile("/proc/self/mountinfo") // without it, the mount fails with a poorer message
	for line := range strings.Lines(string(table)) {
		if fields := strings.SplitN(line, " ", 6); len(fields) == 6 {
			// The kernel writes white space and backslashes in octal.
			point, err := strconv.Unquote(`"` + strings.ReplaceAll(fields[4], `"`, `\"`) + `"`)
			if err == nil && strings.HasPrefix(point, root+"/") {
				return point
			}
		}
	}
	return ""
}
