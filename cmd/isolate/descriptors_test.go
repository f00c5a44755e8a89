package main

import (
	"strconv"
	"strings"
	"testing"
)

func TestNamedDescriptor(t *testing.T) {
	for word, want := range map[string]int{
		"/dev/fd/63": 63, "/proc/self/fd/11": 11, "--file=/dev/fd/3": 3, "-f/dev/fd/4": 4, "@/dev/fd/5": 5, "file:/dev/fd/6": 6,
		"": 0, "/dev/fd/2": 0, "/dev/fd/256": 0, "/dev/fd/03": 0, "/dev/fd/+3": 0, "/dev/fd/3/x": 0, "sub/dev/fd/3": 0, "/x/dev/fd/3": 0,
		"cat x=/dev/fd/3": 0, "/3": 0,
	} {
		if fd, ok := namedDescriptor(word); ok != (want != 0) || ok && fd != want {
			t.Errorf("%q: got %d, %v", word, fd, ok)
		}
	}
}

func FuzzNamedDescriptor(f *testing.F) {
	f.Add("--file=/dev/fd/63")
	f.Fuzz(func(t *testing.T, word string) {
		if fd, ok := namedDescriptor(word); ok && (fd < 3 || !strings.HasSuffix(word, "/fd/"+strconv.Itoa(fd))) {
			t.Errorf("%q names %d", word, fd)
		}
	})
}
