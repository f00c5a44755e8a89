package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// pythonCaller runs /bin/true for each line of stdin, and prints the milliseconds.
const pythonCaller = `
import sys, time
from isolate_sandbox import Sandbox

with Sandbox.from_local(".", binary=sys.argv[1]) as sandbox:
    for _ in sys.stdin:
        start = time.perf_counter()
        sandbox.run(["/bin/true"], check=True)
        print((time.perf_counter() - start) * 1000, flush=True)
`

// pythonSuite times a call from the Python client, which runs from this checkout's source.
func pythonSuite(l *lab) (results []result, err error) {
	program, err := l.isolate()
	if err != nil {
		return nil, err
	}
	module, err := exec.CommandContext(l.ctx, "go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return nil, fmt.Errorf("find the checkout: %w", err)
	}
	// The lab's user may not be able to read the checkout.
	source := filepath.Join(l.dir, "python")
	if err := os.CopyFS(source, os.DirFS(filepath.Join(strings.TrimSpace(string(module)), "sdk/python/src"))); err != nil {
		return nil, err
	}
	cmd := l.command(l.uid, "/usr/bin/python3", "-c", pythonCaller, program)
	cmd.Env = append([]string{"PYTHONPATH=" + source}, l.env...)
	sample, stop, err := startSampler(cmd)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, stop()) }()
	return l.compare(l.warmCall(contender{name: "Python client", sample: sample}, 0.6))
}
