package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// buildSuite times real builds, and the start where there is something to mount.
// Unlike the other suites it uses the caller's own toolchains and caches, which
// isolate only reads.
func buildSuite(shared *lab) ([]result, error) {
	l, err := projectLab(shared)
	if err != nil {
		return nil, err
	}
	start := comparison{
		name: "/bin/true in a git repository, with toolchains and caches", unit: "ms", rounds: 100, warmups: 3,
		contenders: l.contenders([]string{"/bin/true"}, wallTime, isolate, sameMounts, isolateWithoutCaches),
		baseline:   sameMounts.name,
	}
	// A changed test, as after an edit: the standard library comes from the cache.
	goTest := l.buildComparison("go test, warm", 15, l.writeGoTest, "go", "test", "./...")
	makeAll := l.buildComparison(fmt.Sprintf("make -j2 of %d C files", cFiles), 9, func() error { return nil }, "make", "-s", "-B", "-j2")
	return l.compare(append([]comparison{start, goTest, makeAll}, l.explainComparisons()...)...)
}

// buildComparison sets a build inside against the same outside plus an empty run.
func (l *lab) buildComparison(name string, rounds int, edit func() error, argv ...string) comparison {
	both := l.contenders(argv, afterEdit(edit), isolate, bare)
	build, start := both[1].sample, l.contenders([]string{"/bin/true"}, wallTime, isolate)[0].sample
	both[1] = contender{name: "bare, plus the start", sample: func() (float64, error) {
		a, buildErr := build()
		b, startErr := start()
		return a + b, errors.Join(buildErr, startErr)
	}}
	return comparison{
		name: name, unit: "ms", rounds: rounds, warmups: 2, contenders: both, baseline: both[1].name,
		target: &target{Contender: isolate.name, MaxRatio: 1.05},
	}
}

// afterEdit returns the measure of a command's wall time after edit has been called.
func afterEdit(edit func() error) func(*exec.Cmd) (float64, error) {
	return func(cmd *exec.Cmd) (float64, error) {
		if err := edit(); err != nil {
			return 0, err
		}
		return wallTime(cmd)
	}
}

const cFiles = 40

// projectLab returns a lab whose workspace is a repository of Go and C.
func projectLab(shared *lab) (*lab, error) {
	if shared.uid != os.Geteuid() {
		return nil, errors.New("this suite needs the caller's own toolchains, so not -uid")
	}
	l := *shared
	var err error
	if l.workspace, err = l.folder("project", l.uid); err != nil {
		return nil, err
	}
	caches, err := exec.Command("go", "env", "GOCACHE", "GOMODCACHE").Output()
	if err != nil {
		return nil, fmt.Errorf("go env: %w", err)
	}
	build, modules, _ := strings.Cut(strings.TrimSpace(string(caches)), "\n")
	l.home = os.Getenv("HOME")
	l.env = append(slices.Clone(l.env), "HOME="+l.home, "PATH="+os.Getenv("PATH"), "GOCACHE="+build, "GOMODCACHE="+modules)

	files := map[string]string{"go.mod": "module example.com/project\n\ngo 1.21\n"}
	objects := ""
	for i := range cFiles {
		source := "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n"
		for j := range 10 {
			source += fmt.Sprintf("int f%d_%d(char *s) { int n = 0; for (size_t k = 0; k < strlen(s); k++) n += printf(\"%%d\", s[k] * %d); return n; }\n", i, j, j)
		}
		files[fmt.Sprintf("c/%d.c", i)] = source
		objects += fmt.Sprintf(" c/%d.o", i)
	}
	files["Makefile"] = "CFLAGS = -O2 -fPIC\nlib.so:" + objects + "\n\t$(CC) -shared -o $@ $^\n"
	err = os.Mkdir(l.workspace+"/c", 0o755)
	for name, text := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(l.workspace, name), []byte(text), 0o644))
	}
	return &l, errors.Join(err, l.writeGoTest(), l.command(l.uid, "git", "init", "-q").Run(), l.command(l.uid, "git", "add", ".").Run())
}

func (l *lab) writeGoTest() error {
	return os.WriteFile(l.workspace+"/project_test.go", fmt.Appendf(nil, `package project

import (
	"encoding/json"
	"testing"
)

func TestJSON(t *testing.T) {
	if !json.Valid([]byte("%d")) {
		t.Fail()
	}
}
`, rand.Uint64()), 0o644)
}

var (
	isolateWithoutCaches = isolateWith("--no-caches")
	sameMounts           = sandbox{"bubblewrap, same mounts", true, prepareSameMounts}
)

// isolateWith returns isolate with one more flag.
func isolateWith(flag string) sandbox {
	return sandbox{"isolate " + flag, false, func(l *lab, argv []string) (func() *exec.Cmd, error) {
		path, err := l.isolate()
		if err != nil {
			return nil, err
		}
		return prepareBare(l, slices.Concat([]string{path, "run", flag, "--"}, argv))
	}}
}

// prepareSameMounts gives bubblewrap what isolate mounts in the home and the
// workspace. In its favour, a cache is a plain read-only bind and not an overlay.
func prepareSameMounts(l *lab, argv []string) (func() *exec.Cmd, error) {
	return l.bubblewrapWith(argv, nil, l.home, l.workspace)
}
