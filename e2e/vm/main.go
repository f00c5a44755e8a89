// Command vm runs isolate's tests on Debian's kernel under QEMU, for what the
// developer's own kernel cannot show. The guest has no network.
//
//	go run ./e2e/vm [flags] LANE
//
// It needs a Debian amd64 host, and keeps downloads in the user's cache folder.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

// A lane is one kind of host. Its steps are in guest/NAME.sh.
type lane struct {
	name, about string
	// systemd boots a Debian system, instead of borrowing the host's /usr.
	systemd bool
	// benchmarks also builds the benchmarks.
	benchmarks bool
	// scripts matches the names of the files in e2e/testdata to run.
	scripts string
	timeout time.Duration
}

var lanes = []lane{
	{name: "v2", about: "cgroup v2, as root and as a user with a delegated cgroup", scripts: "^(limit|contain|doctor|fuse)_", timeout: time.Hour},
	{name: "v1", about: "cgroup v1 with swap, co-mounted controllers and a container's mounts", scripts: "^limit_", timeout: 10 * time.Minute},
	{name: "systemd", about: "a logged-in user and system services under systemd", systemd: true, timeout: 15 * time.Minute},
	{name: "vagrant", about: "the test and benchmark steps of the Vagrant machine", systemd: true, benchmarks: true, scripts: "^(limit|doctor)_", timeout: 20 * time.Minute},
}

type options struct {
	lane
	accel   string
	cpus    int
	command string
	results string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "vm:", err)
		os.Exit(1)
	}
}

func parse() options {
	var o options
	scripts := flag.String("run", "", "run the e2e scripts whose names match this `regexp`, instead of the lane's")
	flag.StringVar(&o.command, "c", "", "run this shell `command` in the guest, instead of the lane's steps")
	flag.StringVar(&o.accel, "accel", "tcg", "QEMU's accelerator: tcg, or kvm")
	flag.IntVar(&o.cpus, "cpus", 1, "the guest's processors")
	flag.StringVar(&o.results, "results", "", "copy what the guest leaves in /mnt/share/results to this `folder`")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: go run ./e2e/vm [flags] LANE\n\nlanes:")
		for _, l := range lanes {
			fmt.Fprintf(os.Stderr, "  %-8s %s\n", l.name, l.about)
		}
		fmt.Fprintln(os.Stderr, "\nflags:")
		flag.PrintDefaults()
	}
	flag.Parse()
	i := slices.IndexFunc(lanes, func(l lane) bool { return l.name == flag.Arg(0) })
	if i < 0 || flag.NArg() != 1 {
		flag.Usage()
		os.Exit(2)
	}
	o.lane = lanes[i]
	if *scripts != "" {
		o.scripts = *scripts
	}
	return o
}

func run(ctx context.Context) error {
	o := parse()
	if err := checkTools(o.lane); err != nil {
		return err
	}
	work, err := os.MkdirTemp("", "isolate-vm-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)

	m := machine{options: o, work: work}
	if m.kernel, err = fetchKernel(ctx); err != nil {
		return fmt.Errorf("fetch the kernel: %w", err)
	}
	if o.systemd {
		if m.system, err = fetchSystem(ctx); err != nil {
			return fmt.Errorf("build the Debian system: %w", err)
		}
	}
	if err := m.pack(ctx); err != nil {
		return err
	}
	start := time.Now()
	err = m.boot(ctx)
	if o.results != "" {
		_, copyErr := command(context.WithoutCancel(ctx), "", "cp", "-rT", m.share()+"/results", o.results)
		err = errors.Join(err, copyErr)
	}
	if err != nil {
		return fmt.Errorf("lane %s: %w", o.name, err)
	}
	fmt.Printf("ok  lane %s  %.0fs\n", o.name, time.Since(start).Seconds())
	return nil
}
