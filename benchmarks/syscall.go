package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/seccomp"
)

const (
	syscallWorkerEnv = "ISOLATE_BENCHMARK_SYSCALL_WORKER"
	unfiltered       = "no filter"
	badDescriptor    = ^uintptr(0)
)

// probe is a call that does next to nothing, so that the filter's share shows.
type probe struct {
	name       string
	nr, a0, a1 uintptr
	want       syscall.Errno
}

var probes = []probe{
	{"getppid, whose verdict the kernel caches", unix.SYS_GETPPID, 0, 0, 0},
	{"ioctl, whose arguments the guard reads", unix.SYS_IOCTL, badDescriptor, unix.TCGETS, unix.EBADF},
}

// syscallSuite times calls in a worker that loads the programs a command runs under.
func syscallSuite(l *lab) ([]result, error) {
	worker, err := l.install("/proc/self/exe", "syscall-worker")
	if err != nil {
		return nil, err
	}
	var comparisons []comparison
	for i, p := range probes {
		c := comparison{name: p.name, unit: "ns", rounds: 30, warmups: 1, baseline: unfiltered}
		for _, profile := range []string{"default", unfiltered} {
			c.contenders = append(c.contenders, contender{name: profile, sample: func() (float64, error) {
				cmd := l.command(l.uid, worker, profile, strconv.Itoa(i))
				cmd.Env = append(slices.Clone(cmd.Env), syscallWorkerEnv+"=1")
				return l.explained(cmd, printedNumber)
			}})
		}
		comparisons = append(comparisons, c)
	}
	return l.compare(comparisons...)
}

func printedNumber(cmd *exec.Cmd) (float64, error) {
	out, err := cmd.Output()
	if err != nil {
		return 0, err
	}
	return strconv.ParseFloat(string(out), 64)
}

// syscallWorker prints the CPU nanoseconds that one call takes.
func syscallWorker(args []string) error {
	if len(args) != 2 {
		return errors.New("want a profile and a probe")
	}
	i, err := strconv.Atoi(args[1])
	if err != nil {
		return err
	}
	runtime.LockOSThread()
	if args[0] != unfiltered {
		if err := confine(args[0]); err != nil {
			return err
		}
	}
	const calls = 200_000
	p := probes[i]
	var start, end unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &start); err != nil {
		return err
	}
	for range calls {
		if _, _, errno := syscall.RawSyscall(p.nr, p.a0, p.a1, 0); errno != p.want {
			return fmt.Errorf("%s: %w", p.name, errno)
		}
	}
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &end); err != nil {
		return err
	}
	_, err = fmt.Fprint(os.Stdout, float64(end.Nano()-start.Nano())/calls)
	return err
}

func confine(profile string) error {
	filters, err := seccomp.Builtin(profile)
	if err != nil {
		return err
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	for _, program := range append([]seccomp.Program{filters.Init}, filters.Command...) {
		if err := program.LoadAllThreads(); err != nil {
			return err
		}
	}
	return nil
}
