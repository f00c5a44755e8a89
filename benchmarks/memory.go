package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// memorySuite adds up a sandbox's own processes, without the command: for
// isolate, the launcher and PID 1.
func memorySuite(l *lab) ([]result, error) {
	table := func(name, file, key string) comparison {
		measure := func(cmd *exec.Cmd) (float64, error) {
			return whileCatRuns(cmd, func() (float64, error) { return supervisorsMiB(cmd.Process.Pid, file, key) })
		}
		return comparison{
			name: name, unit: "MiB", rounds: 15, warmups: 1, baseline: bubblewrap.name,
			contenders: l.contenders([]string{"/bin/cat"}, measure, isolate, isolateFromDisk, bubblewrap, runc),
		}
	}
	peak := table("peak resident, up to the command's start; shared pages count in each process", "status", "VmHWM")
	peak.target = &target{Contender: isolate.name, MaxMedian: 25}
	return l.compare(peak, table("proportional, while the command runs; shared pages count once", "smaps_rollup", "Pss:"))
}

// A program that was just written in one piece is cached in large folios, which the
// kernel maps whole. One that is read from the disk is mapped as it is used.
var isolateFromDisk = sandbox{"isolate, read from disk", false, prepareIsolateFromDisk}

func prepareIsolateFromDisk(l *lab, argv []string) (func() *exec.Cmd, error) {
	path, err := l.isolate()
	if err == nil {
		path, err = l.install(path, "isolate-from-disk")
	}
	if err != nil {
		return nil, err
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(f.Sync(), unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED), f.Close()); err != nil {
		return nil, err
	}
	return prepareBare(l, append([]string{path, "run", "--"}, argv...))
}

// whileCatRuns calls measure once cmd, a wrapped cat, has echoed a line.
func whileCatRuns(cmd *exec.Cmd, measure func() (float64, error)) (value float64, err error) {
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return 0, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, stdin.Close(), cmd.Wait()) }()
	line := []byte("\n")
	if _, err := stdin.Write(line); err != nil {
		return 0, err
	}
	if _, err := io.ReadFull(stdout, line); err != nil {
		return 0, err
	}
	return measure()
}

// supervisorsMiB sums a figure from /proc over pid and its descendants, but for cat.
func supervisorsMiB(pid int, file, key string) (float64, error) {
	dirs, _ := filepath.Glob("/proc/[0-9]*") // the pattern is well formed
	children := map[string][]string{}
	for _, dir := range dirs {
		parent := "/proc/" + field(dir+"/status", "PPid")
		children[parent] = append(children[parent], dir)
	}
	total := 0.0
	for queue := []string{"/proc/" + strconv.Itoa(pid)}; len(queue) > 0; queue = queue[1:] {
		dir := queue[0]
		if field(dir+"/status", "Name") == "cat" || strings.HasPrefix(field(dir+"/status", "State"), "Z") {
			continue
		}
		kiB, err := strconv.ParseFloat(strings.TrimSuffix(field(dir+"/"+file, key), " kB"), 64)
		if err != nil {
			return 0, fmt.Errorf("cannot read %s in %s/%s", key, dir, file)
		}
		total += kiB / 1024
		queue = append(queue, children[dir]...)
	}
	if total == 0 {
		return 0, errors.New("found no process but the command")
	}
	return total, nil
}
