package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/cmd/isolate/internal/server"
	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/filelock"
	"github.com/isolate/isolate/policy"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve [flags]",
		Short: "Serve warm sandboxes over HTTP",
		Long: `Serve warm sandboxes over HTTP and JSON, on a Unix socket or on loopback.

The policy that these flags give is a ceiling: a request may only narrow it.
GET /api/openapi.json describes the routes. SIGTERM lets calls finish and then
closes every sandbox; a second signal ends the calls at once.`,
		Example: `  isolate serve --socket /tmp/isolate.sock --memory 1g
  curl --unix-socket /tmp/isolate.sock -X POST localhost/api/sandboxes
  isolate serve --listen 127.0.0.1:7077 --token-file ~/.isolate-token`,
		Args:                  cobra.NoArgs,
		DisableFlagsInUseLine: true,
	}
	where := addEndpointFlags(cmd, "listen", "listen")
	c := server.Config{QueueTimeout: warm.DefaultPatience, IdleTimeout: 30 * time.Minute, DrainTimeout: 30 * time.Second, Notify: say, Version: version()}
	cmd.Flags().Func("idle-timeout", "close a sandbox with no call and no process after `TIME`; 0 is never (default 30m)", timeFlag(&c.IdleTimeout))
	cmd.Flags().Func("drain-timeout", "let calls go on for `TIME` after SIGTERM (default 30s)", timeFlag(&c.DrainTimeout))
	cmd.Flags().Func("max-lifetime", "close a sandbox `TIME` after its start, even if it is busy; 0 is never (default 0)", timeFlag(&c.MaxLifetime))
	cmd.Flags().Func("max-file-size", "refuse an upload or a download of more than `SIZE` (default 4g)", fileSizeFlag(&c.MaxFileSize))
	cmd.Flags().IntVar(&c.MaxSandboxes, "max-sandboxes", 256, "hold at most `N` sandboxes")
	cmd.Flags().IntVar(&c.Running, "max-running", warm.DefaultRunning, "run at most `N` calls at once")
	cmd.Flags().IntVar(&c.Waiting, "max-waiting", warm.DefaultWaiting, "let at most `N` more calls wait")
	cmd.Flags().Func("queue-timeout", "refuse a call that has waited `TIME` for its turn; 0 is never (default 30s)", timeFlag(&c.QueueTimeout))
	cmd.Flags().IntVar(&c.MaxProcesses, "max-processes", warm.DefaultProcesses, "run at most `N` processes and streamed commands, beside the calls")
	private := cmd.Flags().Bool("private", false, "serve the program that started this one: read a policy from stdin, print a new socket's path, and stop when stdin closes")
	flags := addPolicyFlags(cmd, runFlags()...)
	cmd.RunE = func(*cobra.Command, []string) error {
		const most = 1_000_000
		if min(c.MaxSandboxes, c.MaxProcesses, c.Running, c.Waiting+1) < 1 || max(c.Running, c.Waiting) > most {
			return fmt.Errorf("--max-processes, --max-sandboxes and --max-running take 1 to %d, and --max-waiting also 0", most)
		}
		if *private {
			return servePrivately(where, flags, c)
		}
		at, err := where.endpoint()
		if err != nil {
			return err
		}
		// A pipe, as from <(…), has no name to hide.
		if info, err := os.Stat(where.tokenFile); err == nil && info.Mode().IsRegular() {
			file, err := filepath.Abs(where.tokenFile)
			if err != nil {
				return err
			}
			c.Hidden = []string{file}
		}
		if c.Policy, err = flags.load(); err != nil {
			return err
		}
		first, second := stopSignals()
		return server.Serve(first, second, at, c)
	}
	return cmd
}

func timeFlag(to *time.Duration) func(string) error {
	return func(text string) error {
		t, err := warm.ParseTimeout(text)
		*to = time.Duration(t)
		return err
	}
}

// fileSizeFlag reads a size as policies write it.
func fileSizeFlag(to *int64) func(string) error {
	return func(text string) error {
		p, err := policy.Default().With(policy.Setting{Key: "limits.output", Value: text, Source: "size"})
		if err != nil {
			return err
		}
		if *to = p.Limits().Output; *to == 0 {
			return errors.New("the size must be more than 0")
		}
		return nil
	}
}

// stopSignals returns contexts that end at the first and at the second request to
// stop. A closed stdout or stderr no longer ends the process, which has sandboxes to close.
func stopSignals() (first, second context.Context) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, unix.SIGTERM, unix.SIGINT)
	if !signal.Ignored(unix.SIGHUP) { // as under nohup
		signal.Notify(signals, unix.SIGHUP)
	}
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	filelock.Heed(unix.SIGTERM, unix.SIGINT, unix.SIGHUP) // for as long as the process lasts
	first, stop := context.WithCancel(context.Background())
	second, hurry := context.WithCancel(context.Background())
	go func() {
		<-signals
		stop()
		<-signals
		hurry()
	}()
	return first, second
}

// endpointFlags say where a server is.
type endpointFlags struct{ socket, address, tokenFile string }

func addEndpointFlags(cmd *cobra.Command, addressFlag, verb string) *endpointFlags {
	f := new(endpointFlags)
	cmd.Flags().Func("socket", verb+" on the Unix socket `PATH` (default: $ISOLATE_SOCKET, else ~/.local/state/isolate/server.sock)", nonEmpty(&f.socket))
	cmd.Flags().Func(addressFlag, verb+" on the loopback `ADDRESS`, such as 127.0.0.1:7077, with a token", nonEmpty(&f.address))
	cmd.Flags().Func("token-file", "read the server's token from `FILE` (default: $"+server.TokenVariable+")", nonEmpty(&f.tokenFile))
	return f
}

func (f *endpointFlags) endpoint() (at server.Endpoint, err error) {
	if at.Token, err = server.TakeToken(f.tokenFile); err != nil {
		return at, err
	}
	switch socket := os.Getenv("ISOLATE_SOCKET"); {
	case f.address != "" && f.socket != "":
		err = errors.New("give either a socket or an address, not both")
	case f.address != "":
		at.Address, err = server.ParseAddress(f.address)
	case f.socket != "":
		at.Socket, err = filepath.Abs(f.socket)
	case socket != "":
		at.Socket, err = filepath.Abs(socket)
	default:
		at.Socket, err = server.DefaultSocket()
	}
	return at, err
}
