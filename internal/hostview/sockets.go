package hostview

import (
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// BoundSockets returns the resolved paths of the Unix sockets that the kernel lists. Those
// are the ones of this network namespace that were bound to an absolute path.
func BoundSockets() (paths []string) {
	table, _ := os.ReadFile("/proc/self/net/unix") // it is missing only where there are no Unix sockets
	for _, name := range socketNames(string(table)) {
		if kind, _ := kindOf(name); kind != unix.S_IFSOCK {
			continue
		}
		if r, err := hostpath.Resolve(name); err == nil {
			paths = append(paths, r.Path)
		}
	}
	return paths
}

// socketNames returns each path in the table once. It is the last column, and no other
// column has a slash or an "@", which starts an abstract name.
func socketNames(table string) (names []string) {
	for line := range strings.SplitSeq(table, "\n") {
		if at := strings.IndexAny(line, "/@"); at > 0 && line[at-1] == ' ' && path.IsAbs(line[at:]) {
			names = append(names, line[at:])
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
