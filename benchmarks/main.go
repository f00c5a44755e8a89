// Benchmarks measures isolate beside its peers.
//
//	go run ./benchmarks [flags] [SUITE...]
//
// Times drift with the machine's load, so contenders take turns, and the figure
// to read is the ratio within one table.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
)

// suite is one file of this package.
type suite struct {
	name, about string
	run         func(*lab) ([]result, error)
}

var suites = []suite{
	{"start", "time to run /bin/true, back to back and after a pause", startSuite},
	{"build", "go test and make beside their bare time, and the start in a real project", buildSuite},
	{"landlock", "the start of the Landlock back end, and builds on it", landlockSuite},
	{"warm", "a command in a running sandbox, through the Go API and HTTP; idle sandboxes' memory", warmSuite},
	{"processes", "a call to a server that holds 200 idle processes, beside one that holds none", processSuite},
	{"python", "a command in a running sandbox, through the Python client", pythonSuite},
	{"transfer", "the memory that a server needs to move 1 GiB", transferSuite},
	{"memory", "resident memory of the sandbox's own processes", memorySuite},
	{"syscall", "cost of a system call under the seccomp filters", syscallSuite},
	{"files", "git status, rg, tar and large files under file rules, beside the bind mount", filesSuite},
	{"rules", "time to set up 20 file rules, beside find", setupSuite},
	{"masks", "work under the preset everyday, beside the same with no masks", masksSuite},
	{"image", "the start in an image, beside the default start and rootless runc on the same root", imageSuite},
	{"network", "speed, delay and memory of the relay, beside direct loopback", networkSuite},
	{"credentials", "the start, requests and downloads with a credential, beside direct TLS", credentialSuite},
	{"wasm", "metered guests beside plain wazero; a cached start beside a cold one", wasmSuite},
	{"wasi", "a C guest that does nothing but use files, beside plain wazero", wasiSuite},
}

func main() {
	if os.Getenv(syscallWorkerEnv) != "" {
		exit(syscallWorker(os.Args[1:]))
	}
	if os.Getenv(networkWorkerEnv) != "" {
		exit(networkWorker(os.Args[1:]))
	}
	if os.Getenv(credentialWorkerEnv) != "" {
		exit(credentialWorker(os.Args[1:]))
	}
	if os.Getenv(warmWorkerEnv) != "" {
		exit(warmWorker())
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	exit(err)
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "benchmarks:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(ctx context.Context, args []string, stdout io.Writer) (err error) {
	var opts options
	flags := flag.NewFlagSet("benchmarks", flag.ExitOnError)
	jsonPath := flags.String("json", "", "also write the results as JSON to `FILE`; - puts it on stdout and the tables on stderr")
	chartPath := flags.String("chart", "", "also draw the first table as an SVG `FILE`")
	flags.StringVar(&opts.isolate, "isolate", "", "measure the binary at `PATH` instead of building ./cmd/isolate")
	flags.UintVar(&opts.rounds, "rounds", 0, "take `N` samples of each contender (default: the suite's own number)")
	flags.UintVar(&opts.uid, "uid", 0, "as root, run the contenders as the user `UID`")
	flags.Usage = func() {
		fmt.Fprintln(flags.Output(), "usage: go run ./benchmarks [flags] [SUITE...]\n\nSuites (default: all):")
		for _, s := range suites {
			fmt.Fprintf(flags.Output(), "  %-10s %s\n", s.name, s.about)
		}
		fmt.Fprintln(flags.Output(), "\nFlags:")
		flags.PrintDefaults()
	}
	if err := flags.Parse(args); err != nil {
		return err
	}
	chosen, err := choose(flags.Args())
	if err != nil {
		return err
	}
	l, err := newLab(ctx, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.close()) }()

	tables := stdout
	if *jsonPath == "-" {
		tables = os.Stderr
	}
	doc := document{Version: 1, Host: describeHost(l.uid), Results: []result{}}
	fmt.Fprintln(tables, doc.Host)
	for _, s := range chosen {
		// One suite's failure does not cost the others' results.
		results, suiteErr := s.run(l)
		for _, r := range results {
			r.Suite = s.name
			doc.Results = append(doc.Results, r)
			err = errors.Join(err, r.print(tables))
		}
		if suiteErr != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", s.name, suiteErr))
		}
		if ctx.Err() != nil {
			break
		}
	}
	if *chartPath != "" && len(doc.Results) > 0 {
		err = errors.Join(err, doc.Results[0].writeChart(*chartPath))
	}
	return errors.Join(err, doc.write(*jsonPath, stdout))
}

func choose(names []string) ([]suite, error) {
	if len(names) == 0 {
		return suites, nil
	}
	var chosen []suite
	for _, name := range names {
		i := slices.IndexFunc(suites, func(s suite) bool { return s.name == name })
		if i < 0 {
			return nil, fmt.Errorf("unknown suite %q: -h lists them, and flags go first", name)
		}
		chosen = append(chosen, suites[i])
	}
	return chosen, nil
}
