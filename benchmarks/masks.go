package main

import "os/exec"

// masksSuite times work under the preset everyday beside the same work with no masks.
func masksSuite(l *lab) ([]result, error) {
	program, err := l.isolate()
	if err != nil {
		return nil, err
	}
	dir, err := l.sourceTree(11_000, `git init -q; git add d*; git -c user.name=A -c user.email=a@example.com -c gc.auto=0 commit -qm tree
		echo .env >.git/info/exclude; sleep 1; git status`)
	if err != nil {
		return nil, err
	}
	const plain, masked = "no masks", "everyday"
	b := fileBench{l, program, dir}
	compared := func(name string, maxRatio float64, how func(*exec.Cmd) (float64, error), command ...string) comparison {
		with := func(name string, flags ...string) contender {
			return contender{name: name, sample: func() (float64, error) { return b.measure(how, b.run(flags, command...)...) }}
		}
		return comparison{
			name: name, unit: "ms", rounds: 40, warmups: 2, baseline: plain, target: &target{Contender: masked, MaxRatio: maxRatio},
			contenders: []contender{with(plain), with(masked, "--preset", "everyday")},
		}
	}
	return l.compare(
		compared("git status, the whole run", 1.8, wallTime, "git", "status", "--short"),
		compared("rg, timed inside", 1.05, printedNumber, "-c", timed("rg --count needle .", 1)),
	)
}
