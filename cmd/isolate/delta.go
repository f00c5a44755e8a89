package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/filelock"
	"github.com/isolate/isolate/internal/githistory"
	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/planted"
	"github.com/isolate/isolate/internal/workspace/delta"
	"github.com/isolate/isolate/report"
)

func deltaCommand() *cobra.Command {
	cmd := group("delta", "Review, merge or drop the writes that a run kept",
		deltaListCommand(), deltaDiffCommand(), deltaCommitCommand(), deltaDiscardCommand())
	cmd.Example = "  isolate run --writes keep -- ./migrate.sh\n  isolate delta diff 5ccd7bf8\n  isolate delta commit 5ccd7bf8"
	return cmd
}

// deltaSubcommand returns a command that takes a delta's id, or the start of one.
func deltaSubcommand(use, short string, run func(store delta.Store, id string) error) *cobra.Command {
	return &cobra.Command{
		Use: use + " ID", Short: short, Example: "  isolate delta " + use + " 5ccd7bf8",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give one delta's id\n  see: isolate delta list")
			}
			return nil
		},
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			store, _ := delta.UserStore()
			ids, _ := store.IDs() // there is nowhere to show an error
			return ids, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(_ *cobra.Command, args []string) error {
			store, err := delta.UserStore()
			if err != nil {
				return err
			}
			id, err := store.Find(args[0])
			if err != nil {
				return err
			}
			return run(store, id)
		},
	}
}

func deltaDiffCommand() *cobra.Command {
	var summary bool
	cmd := deltaSubcommand("diff", "Print a delta as a patch that git apply takes", func(store delta.Store, id string) error {
		d, err := store.Open(id)
		if err != nil {
			return err
		}
		// It comes last, where a long patch cannot push it off the screen.
		defer func() {
			if history, err := reviewHistory(d); err == nil { // the diff itself has met the same error
				sayOutcome(&report.Report{Violations: history.Violations})
			}
		}()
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
	return cmd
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
	cmd := deltaSubcommand("commit", "Merge a delta into its workspace", func(store delta.Store, id string) error {
		d, err := store.Acquire(id)
		if err != nil {
			return err
		}
		// Stopping halfway loses nothing, but leaves a tree that nobody wrote. These signals
		// therefore end only the wait for another merge.
		signal.Ignore(unix.SIGPIPE)
		defer filelock.Heed(unix.SIGINT, unix.SIGHUP)()
		d.Notify = say
		// The merge meets the same error, and explains it.
		history, _ := reviewHistory(d)
		if history.LostHidden && !force {
			d.Close()
			sayOutcome(&report.Report{Violations: history.Violations})
			say("nothing was merged\nmerge it all the same with: isolate delta commit --force " + id)
			return exitCode(report.ExitUnmerged)
		}
		checkGit := watchGit(d)
		outcome, err := d.Commit(force)
		if err != nil && outcome.Merged == 0 && !d.Merging || !outcome.Kept && err != nil {
			sayOutcome(&report.Report{Violations: checkGit()})
			return err
		}
		r := new(report.Report)
		var notice string
		r.Violations, notice = d.Explain(outcome, err)
		if notice != "" {
			say(report.Printable(notice))
		}
		r.Violations = slices.Concat(r.Violations, checkGit(), history.Violations)
		sayOutcome(r)
		if outcome.Kept {
			return exitCode(report.ExitUnmerged)
		}
		return nil
	})
	cmd.Long = `Merge a delta into its workspace, and remove it. Every path is checked against the
rules of the run that wrote it. If a file that it changes has changed on the host
since that run began, or git has recorded a hidden file as deleted, nothing is merged.

The exit code is 123 if anything is left in the delta.`
	cmd.Flags().BoolVar(&force, "force", false, "overwrite what has changed on the host meanwhile, and accept commits that delete hidden files")
	return cmd
}

// watchGit returns the check that moves aside whatever a merge brought in that the
// host would run, as after a run with direct writes.
func watchGit(d *delta.Delta) (check func() []report.Violation) {
	if d.OpenGit {
		return func() []report.Violation { return nil }
	}
	var recovered []report.Violation
	records, err := gitmeta.RecordFolder()
	if err == nil {
		recovered, _ = planted.Recover(records, d.Root()) // gc reports what cannot be finished
	}
	guard := gitmeta.Survey(gitmeta.Scope{Root: d.Root(), Lifted: d.Granted(), Environ: os.Environ()})
	dir, _ := os.Getwd() // then only the workspace is where a relative PATH starts
	watch := planted.StartMerge(guard, d, dir)
	forget := func() {}
	if err == nil {
		if remove, err := guard.Record(records); err == nil {
			forget = remove
		}
	}
	return func() []report.Violation {
		defer forget()
		return append(recovered, watch.Check()...)
	}
}

// reviewHistory returns what a merge would bring into git's index and refs.
func reviewHistory(d *delta.Delta) (githistory.Result, error) {
	scope, err := githistory.ScopeOf(d)
	if err != nil {
		return githistory.Result{}, err
	}
	return githistory.Review(d, scope)
}

func deltaDiscardCommand() *cobra.Command {
	return deltaSubcommand("discard", "Drop a delta", delta.Store.Discard)
}
