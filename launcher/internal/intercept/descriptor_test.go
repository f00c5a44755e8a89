package intercept

import (
	"path"
	"strings"
	"testing"
)

func FuzzCutDescriptor(f *testing.F) {
	for _, seed := range []string{"/proc/self/fd/3", "/dev/fd/4//a/b", "/proc/self/fd/-100", "/proc/thread-self/fd/9/", "a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if fd, rest, ok := CutDescriptor(name); ok && (fd < 0 || path.IsAbs(rest) || !strings.HasSuffix(name, rest)) {
			t.Errorf("%q gave descriptor %d and %q", name, fd, rest)
		}
	})
}
