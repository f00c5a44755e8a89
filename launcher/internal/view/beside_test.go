package view

import (
	"strings"
	"testing"
)

func TestPathWords(t *testing.T) {
	for script, want := range map[string]string{
		"cmake -B../a --install-prefix=../b DESTDIR=/c": "../a ../b /c",
		"echo x >'../a'; git diff main../b ../*.c":      "../a",
		"ls ../a && cd sub && ls ../b":                  "../a",
	} {
		if got := strings.Join(pathWords([]string{"sh", "-c", script}), " "); got != want {
			t.Errorf("%s: got %q", script, got)
		}
	}
}

func FuzzPathWords(f *testing.F) {
	f.Add("cmake -B../build")
	f.Fuzz(func(t *testing.T, arg string) {
		for _, path := range pathWords([]string{arg}) {
			if path == "" || !strings.Contains(arg, path) {
				t.Errorf("%q names %q", arg, path)
			}
		}
	})
}
