package intercept

import (
	"strconv"
	"strings"
)

// CutDescriptor splits a path that starts at one of the process's own descriptors, which
// would mean another to whoever carries out the call. C libraries build lchmod on these.
func CutDescriptor(path string) (fd int, rest string, ok bool) {
	for _, folder := range [...]string{"/proc/self/fd/", "/proc/thread-self/fd/", "/dev/fd/"} {
		if after, found := strings.CutPrefix(path, folder); found {
			number, rest, _ := strings.Cut(after, "/")
			fd, err := strconv.ParseUint(number, 10, 31)
			return int(fd), strings.TrimLeft(rest, "/"), err == nil
		}
	}
	return 0, "", false
}
