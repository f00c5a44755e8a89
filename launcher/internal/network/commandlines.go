package network

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
)

// CheckCommandLines returns an error if a command could read a credential's value in the
// command line of one of the host's processes. That takes a sandbox without namespaces, whose
// /proc is the host's. It looks at the processes that exist now, and no error quotes a value.
func (w *Network) CheckCommandLines() error {
	if w.shared == nil || w.credentials == nil || w.credentials.Empty() {
		return nil
	}
	for _, entry := range hostpath.List("/proc") {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		line, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline") // then a command cannot read it either
		for argument := range strings.SplitSeq(string(line), "\x00") {
			if name, found := w.credentials.FindIn(argument); found {
				return exposedError(name, pid)
			}
		}
	}
	return nil
}

func exposedError(name string, pid int) error {
	const problem = "the value of the credential %s is in the command line of %s, which a command can read under the Landlock back end\n  %s"
	if pid == os.Getpid() {
		return fmt.Errorf(problem, name, "isolate itself", "leave $"+name+" for the shell inside to expand, with single quotes: -c '... $"+name+" ...'")
	}
	return fmt.Errorf(problem, name, fmt.Sprint("process ", pid), fmt.Sprint("give that process the value in its environment or a file, or end it; see: ps -p ", pid))
}
