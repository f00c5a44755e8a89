package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/isolate/isolate/cmd/isolate/internal/server"
	"github.com/isolate/isolate/internal/input"
	"github.com/isolate/isolate/launcher"
)

// detachKey is Ctrl-], which leaves a process's terminal.
const detachKey = 0x1d

var errDetached = errors.New("detached")

// attachment is how `isolate process attach` joins a process.
type attachment struct {
	process             server.RemoteProcess
	onlyNew, closeStdin bool
}

func processAttachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "attach --sandbox ID [--new] [--close-stdin] PROCESS",
		Short: "Show a process's output, and pass stdin on to it",
		Long: `Show the output that is kept of a process and all that follows, pass stdin on to
it, and exit with its code. To leave it running, press Ctrl-] if it has a
terminal, and otherwise Ctrl-C.`,
		Example: "  isolate process attach --sandbox 4f1c09a2b7d3e865 9b20c4e1d7aa",
		Args:    cobra.ExactArgs(1),
	}
	var a attachment
	cmd.Flags().BoolVar(&a.onlyNew, "new", false, "leave out the output so far")
	cmd.Flags().BoolVar(&a.closeStdin, "close-stdin", false, "end the process's input when stdin ends")
	return inRemoteSandbox(cmd, func(at server.Endpoint, sandbox string, args []string) error {
		a.process = at.Process(sandbox, args[0])
		switch err := a.relay(); {
		case errors.Is(err, errDetached):
			fmt.Fprintln(os.Stderr)
			say("detached: the process goes on")
			return nil
		case err != nil:
			return err
		}
		return exitAs(a.process)
	})
}

// relay connects this process's streams to the remote one's, until its output ends.
func (a attachment) relay() error {
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	info, err := a.process.Info(ctx)
	if err != nil {
		return err
	}
	if !a.onlyNew {
		info.StdoutSize, info.StderrSize = 0, 0
	}
	typed := info.Running && info.Pty && isTerminal(0)
	if typed {
		defer lendTerminal(a.process)()
	}
	if info.Running && !inBackground() {
		go func() {
			if err := a.relayInput(ctx, typed); err != nil && !errors.Is(err, launcher.ErrStdinClosed) {
				stop(err)
			}
		}()
	}
	missed := func(bytes int64) { say(fmt.Sprintf("%d bytes of output are no longer kept", bytes)) }
	results := make(chan error, 2)
	go func() { results <- a.process.Follow(ctx, "stdout", info.StdoutSize, os.Stdout, missed) }()
	go func() { results <- a.process.Follow(ctx, "stderr", info.StderrSize, os.Stderr, missed) }()
	for range cap(results) {
		if err := <-results; err != nil {
			stop(err)
			return context.Cause(ctx)
		}
	}
	return nil
}

// relayInput passes stdin on until it ends. If it is typed, it returns errDetached at the detachKey.
func (a attachment) relayInput(ctx context.Context, typed bool) error {
	for buf := make([]byte, 64<<10); ; {
		n, readErr := os.Stdin.Read(buf)
		data, detaches := buf[:n], false
		if typed {
			data, _, detaches = bytes.Cut(data, []byte{detachKey})
		}
		ended := input.IsEnd(os.Stdin, readErr)
		if last := ended && a.closeStdin; len(data) > 0 || last {
			if err := a.process.WriteStdin(ctx, data, last); err != nil {
				return err
			}
		}
		switch {
		case detaches:
			return errDetached
		case ended:
			return nil
		case readErr != nil:
			return fmt.Errorf("read stdin: %w", readErr)
		}
	}
}
