package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/filelock"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/kept"
	"github.com/isolate/isolate/internal/workspace/delta"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

func deltaCommand() *cobra.Command {
	cmd := group("delta", "Review, merge or drop the writes that a run kept",
		deltaListCommand(), deltaDiffCommand(), deltaCommitCommand(), deltaDiscardCommand())
	cmd.Example = "  isolate run --writes keep -- ./migrate.sh\n  isolate delta diff\n  isolate run --delta 5ccd7bf8 -- make test\n  isolate delta commit 5ccd7bf8"
	return cmd
}

// deltaSubcommand returns a command whose first argument is a delta's id, or the start of one.
// use has the arguments after the name, and accepts says whether they are enough. Without an
// id, run gets the latest delta of the current folder's workspace.
func deltaSubcommand(use, short string, accepts func(count int) bool, run func(store delta.Store, id string, paths []string) error) *cobra.Command {
	name, _, _ := strings.Cut(use, " ")
	return &cobra.Command{
		Use: use, Short: short, Example: "  isolate delta " + name + " 5ccd7bf8",
		Args: func(_ *cobra.Command, args []string) error {
			if !accepts(len(args)) {
				return errors.New("give one delta's id\n  see: isolate delta list")
			}
			return nil
		},
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return completeDelta(cmd, args, typed)
		},
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				id, err := latestDelta()
				if err != nil {
					return err
				}
				args = []string{id}
			}
			store, id, err := delta.Locate(args[0])
			if err != nil {
				return err
			}
			return run(store, id, args[1:])
		},
	}
}

func completeDelta(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	store, _ := delta.UserStore()
	ids, _ := store.IDs() // there is nowhere to show an error
	return ids, cobra.ShellCompDirectiveNoFileComp
}

// latestDelta names the delta that it finds, so that the same one can be committed.
func latestDelta() (string, error) {
	store, storeErr := delta.UserStore()
	dir, err := os.Getwd()
	if err := errors.Join(storeErr, err); err != nil {
		return "", err
	}
	id, err := kept.Latest(store, dir)
	if err == nil {
		say("the latest delta of this workspace is " + report.Printable(id))
	}
	return id, err
}

// choosePaths limits d to paths. As in git, a relative one starts at the current folder if
// that is in the workspace, and otherwise at the workspace.
func choosePaths(d *delta.Delta, paths []string) error {
	if dir, err := unix.Getwd(); err == nil && hostpath.Within(dir, d.Root()) {
		for i, path := range paths {
			if path != "" && !filepath.IsAbs(path) {
				paths[i] = filepath.Join(dir, path)
			}
		}
	}
	return d.Choose(paths...)
}

// addDeltaFlag gives run the flag for a kept delta. The function that it returns gives the
// launcher's options for it.
func addDeltaFlag(cmd *cobra.Command) func() ([]launcher.Option, error) {
	var id string
	cmd.Flags().Func("delta", "run on top of the kept delta `ID`, which stays as it is", nonEmpty(&id))
	_ = cmd.RegisterFlagCompletionFunc("delta", completeDelta) // the flag is there
	return func() ([]launcher.Option, error) {
		if id == "" {
			return nil, nil
		}
		for _, setting := range cmd.Flags().Lookup("writes").Value.(*keyValue).into.settings {
			if mode := policy.WriteMode(strings.ToLower(setting.Value)); setting.Key == "sandbox.writes" && mode != policy.WritesKeep && mode != policy.WritesDiscard {
				return nil, errors.New("a run on a delta never writes to the host\n  keep its writes, with the delta's, in a new delta with: --writes keep")
			}
		}
		return []launcher.Option{launcher.WithDelta(id)}, nil
	}
}

func deltaDiffCommand() *cobra.Command {
	var summary, skipIgnored bool
	anyCount := func(int) bool { return true }
	cmd := deltaSubcommand("diff [ID [PATH...]]", "Print a delta as a patch that git apply takes", anyCount, func(store delta.Store, id string, paths []string) error {
		d, err := store.Open(id)
		if err == nil {
			err = choosePaths(d, paths)
		}
		if err != nil {
			return err
		}
		// It comes last, where a long patch cannot push it off the screen.
		defer func() {
			if history, err := kept.Review(d); err == nil { // the diff itself has met the same error
				sayOutcome(&report.Report{Violations: history.Violations})
			}
		}()
		if skipIgnored {
			defer omitIgnored(d)()
		}
		if summary {
			changes, err := d.Changes()
			out := bufio.NewWriter(os.Stdout)
			for _, c := range changes {
				fmt.Fprintln(out, c)
			}
			return errors.Join(err, out.Flush())
		}
		var out io.Writer = os.Stdout
		if _, err := unix.IoctlGetTermios(1, unix.TCGETS); err == nil {
			out = &inertLines{to: out}
		}
		omitted, err := d.Patch(out)
		if len(omitted) > 0 {
			say(fmt.Sprintf("the patch leaves out %d changes that are refused, unreadable, very sparse or in .git, such as: %s\nsee them with: isolate delta diff --summary %s", len(omitted), omitted[0], id))
		}
		return err
	})
	cmd.Flags().BoolVar(&summary, "summary", false, "print a line for each path instead")
	cmd.Flags().BoolVar(&skipIgnored, "skip-ignored", false, "leave out what git on the host ignores")
	cmd.Long = `Print a delta, or the given files and folders of it, as a patch that git apply takes.
Without an id, it is the latest delta of the current folder's workspace.`
	return cmd
}

// omitIgnored leaves out of d's changes those that git ignores, until the function that it
// returns is called. That tells the user of them, since a commit would merge them too. A
// change that is refused or in conflict is always shown.
func omitIgnored(d *delta.Delta) (end func()) {
	ignored, count := kept.Ignored(d), 0
	d.Omit(func(c delta.Change) bool {
		omit := c.Refusal == "" && c.Conflict == "" && ignored(c)
		if omit {
			count++
		}
		return omit
	})
	return func() {
		d.Omit(nil)
		if count > 0 {
			say(fmt.Sprintf("changes that git ignores are not shown, and a commit merges them too: %d", count))
		}
	}
}

// inertLines keeps a file's content from rewriting the screen that it is reviewed on.
type inertLines struct {
	to   io.Writer
	rest string
}

func (w *inertLines) Write(data []byte) (int, error) {
	text := w.rest + string(data)
	end := strings.LastIndexByte(text, '\n') + 1
	w.rest = text[end:]
	var out strings.Builder
	for text = text[:end]; text != ""; {
		stop := strings.IndexAny(text, "\t\n")
		out.WriteString(report.Printable(text[:stop]) + text[stop:stop+1])
		text = text[stop+1:]
	}
	_, err := io.WriteString(w.to, out.String())
	return len(data), err
}

func deltaCommitCommand() *cobra.Command {
	var force bool
	atLeastOne := func(count int) bool { return count > 0 }
	cmd := deltaSubcommand("commit ID [PATH...]", "Merge a delta, or some of its paths, into its workspace", atLeastOne, func(store delta.Store, id string, paths []string) error {
		d, err := store.Acquire(id)
		if err != nil {
			return err
		}
		defer d.Close()
		if err := choosePaths(d, paths); err != nil {
			return err
		}
		// Stopping halfway loses nothing, but leaves a tree that nobody wrote. These signals
		// therefore end only the wait for another merge.
		signal.Ignore(unix.SIGPIPE)
		defer filelock.Heed(unix.SIGINT, unix.SIGHUP)()
		d.Notify = say
		result, err := kept.Commit(d, force)
		sayOutcome(&report.Report{Violations: result.Violations})
		if result.Notice != "" {
			say(result.Notice)
		}
		switch {
		case err != nil:
			return err
		case result.Unmerged:
			return exitCode(report.ExitUnmerged)
		case result.Kept:
			say("the rest is still in delta " + report.Printable(id))
		}
		return nil
	})
	cmd.Long = `Merge a delta into its workspace, and remove it. Every path is checked against the
rules of the run that wrote it. If a file that it changes has changed on the host
since that run began, or git has recorded a hidden file as deleted, nothing is merged.

With paths, only those files and folders are merged, and the rest stays in the delta.

The exit code is 123 if anything that was to be merged is left in the delta.`
	cmd.Flags().BoolVar(&force, "force", false, "overwrite what has changed on the host meanwhile, and accept commits that delete hidden files")
	return cmd
}

func deltaDiscardCommand() *cobra.Command {
	justOne := func(count int) bool { return count == 1 }
	return deltaSubcommand("discard ID", "Drop a delta", justOne, func(store delta.Store, id string, _ []string) error { return store.Discard(id) })
}
