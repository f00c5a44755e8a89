package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

const (
	bindMount = "bind mount"
	overlay   = "overlay"
	fuse      = "FUSE"
)

// twentyRules are of the kinds that people write. The first three match something.
var twentyRules = []string{
	"none:.env*", "none:*.key", "read:/d0/**", "none:*.pem", "none:secrets", "none:credentials*", "none:*.p12", "none:id_rsa*",
	"none:.npmrc", "none:.netrc", "none:*.tfstate", "none:**/private/**", "none:/deploy/**/*.yaml", "none:*.kdbx", "none:.aws/",
	"view:*.sqlite", "view:/data/**", "read:*.lock", "read:/LICENSE", "read:/.github/**",
}

func ruleFlags(writes string) []string {
	flags := []string{"--writes", writes}
	for _, rule := range twentyRules {
		flags = append(flags, "--file", rule)
	}
	return flags
}

// fileWorkload is a command to time inside a sandbox. Each %d is a number that
// differs from one run of it to the next.
type fileWorkload struct {
	name, command string
	// first and warm are the overlay's targets, and the others FUSE's, or 0 for no such table.
	first, warm, firstFuse, warmFuse float64
}

var fileWorkloads = []fileWorkload{
	{"git status", "git status --short", 2.2, 1.4, 0, 3},
	{"rg", "rg --count needle .", 2.2, 1.4, 11, 3.5},
	{"find", "find .", 0, 0, 6, 0},
	{"untar 2,000 files", "mkdir out%d && tar -xf part.tar -C out%d", 2.2, 1.4, 6, 0},
	{"read 256 MiB", "dd if=large of=/dev/null bs=1M status=none", 1.1, 0, 2, 0},
	{"write 256 MiB", "dd if=/dev/zero of=out%d bs=1M count=256 status=none", 1.1, 0, 0, 0},
}

// filesSuite times work under file rules beside the plain bind mount, and the cost
// of setting the rules up beside find.
func filesSuite(l *lab) ([]result, error) {
	program, err := l.isolate()
	if err != nil {
		return nil, err
	}
	small, err := l.sourceTree(10_000, `git init -q; git add d*; git -c user.name=A -c user.email=a@example.com -c gc.auto=0 commit -qm tree
		tar -cf part.tar d1 d2; head -c 256M /dev/zero >large; printf 'large\npart.tar\n' >.git/info/exclude; sleep 1; git status`)
	if err != nil {
		return nil, err
	}
	b := fileBench{l, program, small}
	var comparisons []comparison
	for _, w := range fileWorkloads {
		comparisons = slices.Concat(comparisons,
			b.workload(w.name+", first command", w.command, 1, overlay, w.first),
			b.workload(w.name+", warm", w.command, 3, overlay, w.warm),
			b.workload(w.name+", first command, for FUSE", w.command, 1, fuse, w.firstFuse),
			b.workload(w.name+", warm, for FUSE", w.command, 3, fuse, w.warmFuse))
	}
	return l.compare(append(comparisons, b.wholeRun())...)
}

// setupSuite is apart from filesSuite, as its larger tree takes a while to make.
func setupSuite(l *lab) ([]result, error) {
	program, err := l.isolate()
	if err != nil {
		return nil, err
	}
	var comparisons []comparison
	for _, files := range []int{10_000, 100_000} {
		dir, err := l.sourceTree(files, ":")
		if err != nil {
			return nil, err
		}
		comparisons = append(comparisons, fileBench{l, program, dir}.setup(files))
	}
	return l.compare(comparisons...)
}

// sourceTree makes a project with ten files of 2 KB in each folder, and a few secrets.
func (l *lab) sourceTree(files int, finish string) (string, error) {
	dir, err := l.folder("tree", l.uid)
	if err != nil {
		return "", err
	}
	script := fmt.Sprintf(`seq 0 %d | awk '{ print "d" int($1 / 100) "/p" int($1 / 10) %% 10 "/q" $1 %% 10 }' >folders
		xargs mkdir -p <folders
		awk '{ for (i = 0; i < 10; i++) { f = $1 "/file" i ".c"; printf "%%s needle\n%%2000d\n", f, NR >f; close(f) } }' folders
		rm folders
		%s
		touch .env d1/.env.local d2/p1/tls.key`, files/10-1, finish)
	cmd := l.command(l.uid, "sh", "-ec", script)
	cmd.Dir = dir
	_, err = l.explained(cmd, wallTime)
	return dir, err
}

type fileBench struct {
	*lab
	program, dir string
}

func (b fileBench) measure(how func(*exec.Cmd) (float64, error), argv ...string) (float64, error) {
	cmd := b.command(b.uid, argv...)
	cmd.Dir = b.dir
	value, err := b.explained(cmd, how)
	for i := range 3 {
		err = errors.Join(err, os.RemoveAll(b.dir+"/out"+strconv.Itoa(i)))
	}
	return value, err
}

func (b fileBench) run(flags []string, command ...string) []string {
	return slices.Concat([]string{b.program, "run", "--dangerous", "off"}, flags, command)
}

func (b fileBench) backEnds(how func(*exec.Cmd) (float64, error), deferred, script string) []contender {
	with := func(name string, flags []string) contender {
		return contender{name: name, peer: name == fuse, sample: func() (float64, error) { return b.measure(how, b.run(flags, "-c", script)...) }}
	}
	return []contender{with(bindMount, nil), with(overlay, ruleFlags(deferred)), with(fuse, ruleFlags("direct"))}
}

// timed returns a script that runs a command several times, and prints the milliseconds of the last.
func timed(command string, runs int) string {
	script := "set -e\n"
	for i := range runs {
		script += "start=${EPOCHREALTIME/./}; { " + strings.ReplaceAll(command, "%d", strconv.Itoa(i)) + "; } >/dev/null\n"
	}
	return script + `printf %se-3 $((${EPOCHREALTIME/./} - start))`
}

// workload times the last of several runs of a command in one sandbox, beside the bind mount.
// It returns no comparison where there is no target.
func (b fileBench) workload(name, command string, runs int, judged string, maxRatio float64) []comparison {
	if maxRatio == 0 {
		return nil
	}
	contenders := slices.DeleteFunc(b.backEnds(printedNumber, "discard", timed(command, runs)), func(who contender) bool {
		return who.name != bindMount && who.name != judged
	})
	return []comparison{{
		name: name, unit: "ms", rounds: 9, warmups: 1, baseline: bindMount,
		contenders: contenders, target: &target{Contender: judged, MaxRatio: maxRatio},
	}}
}

func (b fileBench) wholeRun() comparison {
	return comparison{
		name: "untar 2,000 files, the whole run with its merge", unit: "ms", rounds: 9, warmups: 1, baseline: bindMount,
		contenders: b.backEnds(wallTime, "apply", "mkdir out0 && tar -xf part.tar -C out0"),
	}
}

// setup takes what the rules add to a run of true, clearing up included.
func (b fileBench) setup(files int) comparison {
	const rules = "20 rules, less a run without"
	return comparison{
		name: fmt.Sprintf("set-up at %d files", files), unit: "ms", rounds: 20, warmups: 1, baseline: "find",
		target: &target{Contender: rules, MaxRatio: 1},
		contenders: []contender{
			{name: "find", sample: func() (float64, error) { return b.measure(wallTime, "find", ".") }},
			{name: rules, sample: func() (float64, error) {
				with, err := b.measure(wallTime, b.run(ruleFlags("apply"), "true")...)
				without, plainErr := b.measure(wallTime, b.run(nil, "true")...)
				return with - without, errors.Join(err, plainErr)
			}},
		},
	}
}
