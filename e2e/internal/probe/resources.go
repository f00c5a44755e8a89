package probe

import (
	"cmp"
	"fmt"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"
)

// alloc MIB touches that much memory.
func alloc(args []string) error {
	memory, err := unix.Mmap(-1, 0, number(args)<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	for i := 0; i < len(memory); i += 4096 {
		memory[i] = 1
	}
	return err
}

// memfd MIB fills a file that is in no process's resident set.
func fillMemfd(args []string) error {
	fd, err := unix.MemfdCreate("probe", 0)
	block := make([]byte, 1<<20)
	for i := 0; i < number(args) && err == nil; i++ {
		_, err = unix.Write(fd, block)
	}
	return err
}

// spin MS uses that much CPU time, and prints the share of a CPU that it got.
func spin(args []string) error {
	start := time.Now()
	var before time.Duration // what starting this program took
	for {
		var used unix.Timespec
		if err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used); err != nil {
			return err
		}
		before = cmp.Or(before, time.Duration(used.Nano()))
		if cpu := time.Duration(used.Nano()) - before; cpu > time.Duration(number(args))*time.Millisecond {
			fmt.Printf("share %.2f\n", cpu.Seconds()/time.Since(start).Seconds())
			return nil
		}
	}
}

// forks N has that many children at once.
func forks(args []string) error {
	for i := range number(args) {
		child := exec.Command("/bin/sleep", "60")
		if err := child.Start(); err != nil {
			return fmt.Errorf("child %d: %w", i, err)
		}
		defer child.Process.Kill() //nolint:errcheck // it ends by itself anyway
	}
	return nil
}
