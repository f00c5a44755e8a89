package e2e

import (
	"regexp"
	"slices"
	"strconv"
	"testing"
)

const module = "github.com/isolate/isolate/"

// initTrace returns the packages that have work to do at the start, in order, and
// how many allocations each makes.
func initTrace(t *testing.T) (packages []string, allocations []int) {
	cmd := isolate(t, "version")
	cmd.Env = append(cmd.Env, "GODEBUG=inittrace=1")
	trace, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range regexp.MustCompile(`(?m)^init (\S+) .* (\d+) allocs$`).FindAllStringSubmatch(string(trace), -1) {
		n, _ := strconv.Atoi(line[2])
		packages, allocations = append(packages, line[1]), append(allocations, n)
	}
	if !slices.Contains(packages, module+"cmd/isolate/internal/early") {
		t.Fatalf("package early is not in the trace:\n%s", trace)
	}
	return packages, allocations
}

// Every run initialises every linked package, and PID 1 does so again for those
// that come before package early. Unlike a time, the allocations that this takes are
// the same on every machine. Do the work lazily before raising a budget. A third of it
// is the regular expressions that the libraries for images compile.
const (
	initAllocations = 3400
	pid1Allocations = 70
)

func TestInitialisationStaysWithinBudget(t *testing.T) {
	packages, allocations := initTrace(t)
	total, beforePID1 := 0, 0
	for i, name := range packages {
		if name == module+"cmd/isolate/internal/early" {
			beforePID1 = total
		}
		total += allocations[i]
	}
	if total > initAllocations || beforePID1 > pid1Allocations {
		t.Errorf("%d allocations of %d in all, and %d of %d before PID 1's code:\n%v\n%v", total, initAllocations, beforePID1, pid1Allocations, packages, allocations)
	}
}
