package e2e

import (
	"regexp"
	"strconv"
	"testing"
)

// Every run initialises every linked package, and PID 1 does so again for those
// that come before its own. Unlike a time, the allocations that this takes are the
// same on every machine. Do the work lazily before raising a budget.
const (
	initAllocations = 2000
	pid1Allocations = 700
)

func TestInitialisationStaysWithinBudget(t *testing.T) {
	cmd := isolate(t, "version")
	cmd.Env = append(cmd.Env, "GODEBUG=inittrace=1")
	trace, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatal(err)
	}
	total, beforePID1 := 0, -1
	for _, line := range regexp.MustCompile(`(?m)^init (\S+) .* (\d+) allocs$`).FindAllSubmatch(trace, -1) {
		if string(line[1]) == "github.com/isolate/isolate/nsinit/internal/pid1" {
			beforePID1 = total
		}
		n, _ := strconv.Atoi(string(line[2]))
		total += n
	}
	if total > initAllocations || beforePID1 < 0 || beforePID1 > pid1Allocations {
		t.Errorf("%d allocations of %d in all, and %d of %d before PID 1's code:\n%s", total, initAllocations, beforePID1, pid1Allocations, trace)
	}
}
