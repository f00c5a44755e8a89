package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/worker"
	"github.com/isolate/isolate/launcher/internal/judge"
)

// Command is something to run in a sandbox. Set either Args or Script.
type Command struct {
	// Args is the program and its arguments. A program without a slash is looked
	// up on the sandbox's PATH.
	Args []string
	// Script is run by bash -c, or by sh -c where there is no bash. It may be as long as
	// the danger scanner reads, which is 1 MiB.
	Script string
	// Source is the shell text that Args will run from a file. The danger scanner
	// judges it in the place of Args, and it is not the report's command.
	Source string
	// Env holds NAME=VALUE pairs to add to the sandbox's environment.
	Env []string
	// Dir is where the command starts, by default [Sandbox.Workdir].
	Dir string
	// A nil stream is /dev/null. As with os/exec, Stdout and Stderr may be the same
	// writer, which is then not called concurrently.
	//
	// If Stdin fails, the command is killed before it sees an end of input, and the error
	// is returned. What a command leaves unread goes back into an [io.Seeker], a
	// [bytes.Buffer] or a [bufio.Reader]. Of another reader, it goes to the next command that
	// is given the same pointer, unless the reader has a Reset method. A Read that blocks
	// can outlast the command, and what it returns goes to that next command too.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// ExtraFiles become the descriptors 3, 4 and so on; a nil one is not passed. Each is
	// treated as Stdin is if it was opened for reading, and as Stdout if for writing.
	ExtraFiles []*os.File
	// Timeout, unless it is 0, shortens the policy's.
	Timeout time.Duration
	// Grace is how long the command may clean up when it is cancelled. All its processes get
	// SIGTERM, and those that are left after Grace are killed. The limits hold meanwhile.
	// With 0, the default, they are killed at once.
	Grace time.Duration
	// Terminal, if set, makes the command's three streams a new terminal of this size. What
	// it shows goes to Stdout, and [Process.WriteStdin] types on it. TERM is xterm-256color
	// unless Env or the policy names it. It excludes Stdin, ExtraFiles and Foreground.
	Terminal *WindowSize
	// Foreground has the command stand in for this process, as under `isolate run`:
	// it gets this process's signals and, if a stream is one, its terminal. Only
	// one command at a time should have it.
	Foreground bool
	// HandOver allows Stdin, Stdout and ExtraFiles to be pointed at /dev/null once the command
	// has them, so that the other end of a pipe sees it when the command closes its own.
	HandOver bool
	// Screen treats the output as captured: secrets are masked in it, and unless
	// the policy says otherwise it is scanned for prompt injection.
	Screen bool
	// Allow adds to the policy's shell.allow: exact commands that the danger
	// scanner lets through. It is for what a person has approved.
	Allow []string
	// Worker is for package wasm. Other modules cannot set it.
	Worker *worker.Spec
}

// WindowSize is the size of a terminal. A 0 stands for 24 rows, or for 80 columns.
type WindowSize struct{ Rows, Columns uint16 }

const defaultTerm = "xterm-256color"

func (w WindowSize) orDefault() (rows, columns uint16) {
	return cmp.Or(w.Rows, 24), cmp.Or(w.Columns, 80)
}

func (c Command) argv() []string {
	if c.Script == "" {
		return c.Args
	}
	bash, ok := hostpath.Bash()
	if !ok {
		bash = "/bin/sh"
	}
	return []string{bash, "-c", c.Script}
}

func (c Command) forJudge() judge.Command {
	return judge.Command{Args: c.Args, Script: c.Script, Source: c.Source, Dir: c.Dir, Allow: c.Allow}
}

func (c Command) validate() error {
	switch {
	case c.Script != "" && len(c.Args) > 0:
		return errors.New("a command has both Args and a Script")
	case c.Script == "" && len(c.Args) == 0:
		return errors.New("no command was given")
	case c.Timeout < 0:
		return fmt.Errorf("the timeout %v is negative", c.Timeout)
	case c.Grace < 0:
		return fmt.Errorf("the grace %v is negative", c.Grace)
	case c.Terminal != nil && (c.Stdin != nil || len(c.ExtraFiles) > 0 || c.Foreground || c.Worker != nil):
		return errors.New("a command with a Terminal can have no Stdin, ExtraFiles or Foreground")
	}
	for i, variable := range c.Env {
		// The text may be a secret, so errors do not repeat it.
		if strings.IndexByte(variable, '=') < 1 || strings.ContainsRune(variable, 0) {
			return fmt.Errorf("variable %d of the command is not NAME=VALUE", i+1)
		}
	}
	return nil
}
