package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/tetratelabs/wazero"
)

// wasiSuite times a file-heavy guest in a git repository. Plain wazero only confines the
// text of its paths. isolate meters it, judges each path, and runs it in a sandbox.
func wasiSuite(l *lab) ([]result, error) {
	source, err := l.sourceFolder()
	if err != nil {
		return nil, err
	}
	module := filepath.Join(l.dir, "files.wasm")
	if out, err := exec.CommandContext(l.ctx, source+"/scripts/build-guest", source+"/benchmarks/testdata/files.c", module).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build the guest: %w\n%s", err, out)
	}
	guest, err := l.compilePlain(module)
	if err != nil {
		return nil, err
	}
	defer guest.Close(l.ctx)
	// The other suites keep their empty workspace.
	project := *l
	if project.workspace, err = l.sourceTree(3000, "git init -q"); err != nil {
		return nil, err
	}

	compared := func(name, work string) comparison {
		with := func(name string, flags ...string) contender {
			args := slices.Concat(flags, []string{"--dir", ".", module, "--", work})
			return contender{name: name, sample: func() (float64, error) { return project.timeGuest(args...) }}
		}
		folders := wazero.NewFSConfig().WithDirMount(project.workspace, ".")
		config := wazero.NewModuleConfig().WithArgs("files", work).WithFSConfig(folders).WithStderr(os.Stderr)
		return comparison{
			name: name, unit: "ms", rounds: 20, warmups: 1, baseline: plainWazero, target: &target{Contender: isolate.name, MaxRatio: 1.3},
			contenders: []contender{
				with(isolate.name),
				with("with masks", "--preset", "everyday"),
				with("with 20 file rules", ruleFlags("apply")...),
				{name: plainWazero, sample: func() (float64, error) { return guest.time(config, 0) }},
			},
		}
	}
	return l.compare(
		compared("make, list, read, rename and remove 2,000 files", "small"),
		compared("write and read 64 MiB in pieces of 4 KiB", "large"),
	)
}
