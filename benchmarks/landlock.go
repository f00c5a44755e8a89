package main

import (
	"fmt"
	"os/exec"
)

// landlockSuite times the start of the Landlock back end against that of namespaces, and warm
// builds on it against bare ones. Like [buildSuite], it uses the caller's own toolchains.
func landlockSuite(shared *lab) ([]result, error) {
	l, err := projectLab(shared)
	if err != nil {
		return nil, err
	}
	start := func(l *lab, name string) comparison {
		return comparison{
			name: name, unit: "ms", rounds: 100, warmups: 3,
			contenders: l.contenders([]string{"/bin/true"}, wallTime, landlock, isolate),
			baseline:   isolate.name, target: &target{Contender: landlock.name, MaxRatio: 1},
		}
	}
	build := func(name string, rounds int, edit func() error, argv ...string) comparison {
		edited := func(cmd *exec.Cmd) (float64, error) {
			if err := edit(); err != nil {
				return 0, err
			}
			return wallTime(cmd)
		}
		return comparison{
			name: name, unit: "ms", rounds: rounds, warmups: 2, contenders: l.contenders(argv, edited, landlock, bare),
			baseline: bare.name, target: &target{Contender: landlock.name, MaxRatio: 1.10},
		}
	}
	return l.compare(
		start(shared, "/bin/true"),
		start(l, "/bin/true in a git repository, with toolchains and caches"),
		build("go test, warm", 15, l.writeGoTest, "go", "test", "./..."),
		build(fmt.Sprintf("make -j2 of %d C files", cFiles), 9, func() error { return nil }, "make", "-s", "-B", "-j2"),
	)
}
