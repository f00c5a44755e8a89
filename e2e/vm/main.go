// Command vm runs isolate's tests on Debian's kernels under QEMU, for what the
// developer's own machine cannot show. The guest has no network.
//
//	go run ./e2e/vm [flags] LANE...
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

// options are the flags, which apply to every lane.
type options struct {
	accel   string
	cpus    int
	only    string
	command string
	results string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	o, chosen := parse()
	var failures error
	for _, l := range chosen {
		if err := run(ctx, o, l); err != nil {
			failures = errors.Join(failures, fmt.Errorf("lane %s: %w", l.name, err))
		}
		if ctx.Err() != nil {
			break
		}
	}
	stop()
	if failures != nil {
		fmt.Fprintln(os.Stderr, "vm:", failures)
		os.Exit(1)
	}
}

func parse() (o options, chosen []lane) {
	scripts := flag.String("run", "", "run the e2e scripts whose names match this `regexp`, instead of the lane's")
	flag.StringVar(&o.only, "steps", "", "run only the steps whose names match this `regexp`")
	flag.StringVar(&o.command, "c", "", "run this shell `command` in the guest, instead of the lane's steps")
	flag.StringVar(&o.accel, "accel", "tcg", "QEMU's accelerator: tcg, or kvm")
	flag.IntVar(&o.cpus, "cpus", 1, "the guest's processors")
	flag.StringVar(&o.results, "results", "", "copy what each guest leaves in /mnt/share/results to this `folder`")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: go run ./e2e/vm [flags] LANE...\n\nlanes:")
		for _, l := range lanes {
			fmt.Fprintf(os.Stderr, "  %-12s %s\n", l.name, l.about)
		}
		fmt.Fprintf(os.Stderr, "  %-12s %s\n\nflags:\n", "hosts", "all but quick, one after another")
		flag.PrintDefaults()
		os.Exit(2)
	}
	flag.Parse()
	for _, name := range flag.Args() {
		named := slices.DeleteFunc(slices.Clone(lanes), func(l lane) bool { return l.name != name && (name != "hosts" || l.name == "quick") })
		if len(named) == 0 {
			flag.Usage()
		}
		chosen = append(chosen, named...)
	}
	if chosen == nil {
		flag.Usage()
	}
	if *scripts != "" {
		for i := range chosen {
			chosen[i].scripts = *scripts
		}
	}
	return o, chosen
}

// run boots one lane's guest, and returns its verdict.
func run(ctx context.Context, o options, l lane) error {
	if err := checkTools(l); err != nil {
		return err
	}
	work, err := os.MkdirTemp("", "isolate-vm-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)

	m := machine{options: o, lane: l, work: work}
	if m.kernel, err = fetch(ctx, "kernel", l.release, l.cpu().arch, modules); err != nil {
		return err
	}
	if l.packages != "" {
		if m.system, err = fetch(ctx, "system", l.release, l.cpu().arch, l.packages); err != nil {
			return err
		}
	}
	if err := m.pack(ctx); err != nil {
		return err
	}
	start := time.Now()
	err = m.boot(ctx)
	if o.results != "" {
		err = errors.Join(err, os.MkdirAll(o.results, 0o755))
		_, copyErr := command(context.WithoutCancel(ctx), "", "cp", "-rT", m.share()+"/results", o.results+"/"+l.name)
		err = errors.Join(err, copyErr)
	}
	if err != nil {
		return err
	}
	fmt.Printf("ok  lane %s  %.0fs\n", l.name, time.Since(start).Seconds())
	return nil
}
