package seccomp

import (
	_ "embed" // for numbers.txt
	"runtime"
	"strconv"
	"strings"
)

// numbers has a line for each call: its name, then its numbers on amd64 and on arm64.
//
//go:embed internal/profile/numbers.txt
var numbers string

// CallName returns the name of one of this architecture's system calls, or its number
// if it has none.
func CallName(number int) string {
	column, digits := 1, strconv.Itoa(number)
	if runtime.GOARCH == "arm64" {
		column = 2
	}
	for line := range strings.Lines(numbers) {
		if fields := strings.Fields(line); fields[0] != "#" && fields[column] == digits {
			return fields[0]
		}
	}
	return digits
}
