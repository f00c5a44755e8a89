package main

import (
	"fmt"
)

// explainComparisons time the builds of [buildSuite] with --explain and without.
func (l *lab) explainComparisons() []comparison {
	explained := func(name string, rounds int, edit func() error, most float64, argv ...string) comparison {
		c := comparison{
			name: name, unit: "ms", rounds: rounds, warmups: 2,
			contenders: l.contenders(argv, afterEdit(edit), isolateExplaining, isolate), baseline: isolate.name,
		}
		if most > 0 {
			c.target = &target{Contender: isolateExplaining.name, MaxRatio: most}
		}
		return c
	}
	noEdit := func() error { return nil }
	return []comparison{
		explained("go test, warm", 15, l.writeGoTest, 1.3, "go", "test", "./..."),
		explained(fmt.Sprintf("make -j2 of %d C files", cFiles), 9, noEdit, 1.3, "make", "-s", "-B", "-j2"),
		// The worst case: it does little but look at files.
		explained("go test, with its result cached", 15, noEdit, 0, "go", "test", "./..."),
	}
}

var isolateExplaining = isolateWith("--explain")
