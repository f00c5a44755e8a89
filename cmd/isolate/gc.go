package main

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/isolate/isolate/cgroups"
	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/internal/planted"
	"github.com/isolate/isolate/internal/rundir"
	"github.com/isolate/isolate/internal/workspace/delta"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm"
)

// sweepers each free one kind of thing that is not in use and can be made again.
// None may touch a kept home or an unmerged delta.
var sweepers = []struct {
	what  string
	sweep func() (freedBytes int64, err error)
}{
	{"cache layers", sweepCacheLayers},
	{"image layers", sweepImages},
	{"compiled WASM", wasm.ClearCache},
	{"lists of folders", sweepTreeMemos},
	{"checks of killed runs", finishChecks},
	{"masks of killed runs", sweepDeltas},
	{"homes and temporary files of killed runs", rundir.Sweep},
}

func gcCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "Free the space of caches, and clear up after killed runs",
		Long: `Remove what runs have added to caches, the layers that no stored image has, and what
killed runs left behind. Running sandboxes, kept homes and unmerged deltas are left alone.`,
		Example: "  isolate gc",
		Args:    cobra.NoArgs,
	}
	parent := cmd.Flags().String("cgroup-parent", "", "look for stale cgroups in `PATH` too")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (failures error) {
		// First, so that no stray process is left to write to what goes next.
		cgroups.Sweep("")
		if *parent != "" {
			cgroups.Sweep(*parent)
		}
		for _, s := range sweepers {
			freed, err := s.sweep()
			if freed > 0 {
				fmt.Fprintf(cmd.OutOrStdout(), "%s: freed %.1f MiB\n", s.what, float64(freed)/(1<<20))
			}
			if err != nil {
				failures = errors.Join(failures, fmt.Errorf("%s: %w", s.what, err))
			}
		}
		return failures
	}
	return cmd
}

func sweepCacheLayers() (int64, error) {
	store, err := hostview.LayerStore()
	if err != nil {
		return 0, err
	}
	return hostview.SweepLayers(store)
}

func sweepTreeMemos() (int64, error) {
	dir, err := planted.MemoFolder()
	if err != nil {
		return 0, err
	}
	freed, err := hostpath.RemoveTree(filepath.Dir(dir), filepath.Base(dir))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return freed, err
}

func finishChecks() (int64, error) {
	dir, err := gitmeta.RecordFolder()
	if err != nil {
		return 0, err
	}
	violations, err := planted.Recover(dir, gitmeta.AnyRoot)
	sayOutcome(&report.Report{Violations: violations})
	return 0, err
}

func sweepDeltas() (int64, error) {
	store, err := delta.UserStore()
	if err == nil {
		err = store.Sweep()
	}
	return 0, err
}
