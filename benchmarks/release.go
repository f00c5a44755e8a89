package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// firstRelease is the commit that later starts are held against.
const firstRelease = "26e79e4"

func prepareRelease(l *lab, argv []string) (func() *exec.Cmd, error) {
	path, err := l.release()
	if err != nil {
		return nil, err
	}
	return prepareBare(l, slices.Concat([]string{path, "run", "--"}, argv))
}

// buildRelease takes the source from the repository's history, which a shallow clone lacks.
func (l *lab) buildRelease() (string, error) {
	const script = `git -C "$(git rev-parse --show-toplevel)" archive -o "$2/source.tar" "$1" && cd "$2" && tar -xf source.tar && go build -o built ./cmd/isolate`
	source, err := l.folder("release", os.Geteuid())
	if err != nil {
		return "", err
	}
	build := exec.CommandContext(l.ctx, "sh", "-c", script, "sh", firstRelease, source)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the commit %s: %w\n%s", firstRelease, err, out)
	}
	return l.install(filepath.Join(source, "built"), "isolate-release")
}
