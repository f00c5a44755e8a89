package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/isolate/isolate/cmd/isolate/internal/server"
)

// maxPolicyLine is more than a policy may have, so that the policy's own limit is the one reported.
const maxPolicyLine = 2 << 20

// servePrivately is `isolate serve --private`, a server that belongs to the program that
// started it. That program writes one line to stdin, reads the socket's path from stdout, and
// keeps stdin open. However it ends, the kernel closes the pipe, and the server stops.
func servePrivately(where *endpointFlags, flags *policyFlags, c server.Config) (err error) {
	if *where != (endpointFlags{}) {
		return errors.New("--private makes a socket of its own, and takes no --socket, --listen or --token-file")
	}
	// The token is another server's, and no policy may pass it on.
	if err := os.Unsetenv(server.TokenVariable); err != nil {
		return err
	}
	line, err := bufio.NewReader(io.LimitReader(os.Stdin, maxPolicyLine)).ReadBytes('\n')
	if err != nil {
		return errors.New("--private reads a line of at most 1 MiB from stdin: the policy as JSON, or an empty line")
	}
	if flags.json = bytes.TrimSpace(line); len(flags.json) > 0 && flags.file != "" {
		return errors.New("give the policy either on stdin or with --policy, not both")
	}
	if c.Policy, err = flags.load(); err != nil {
		return err
	}
	first, second := stopSignals()
	first, stop := context.WithCancel(first)
	second, hurry := context.WithCancel(second)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // an error means the same as the end
		// Nobody is left to wait for the calls that are running.
		stop()
		hurry()
	}()

	socket, remove, err := server.PrivateSocket()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, remove()) }()
	if strings.Contains(socket, "\n") {
		return fmt.Errorf("the socket's path %q has a newline", socket)
	}
	c.Listening = func() { fmt.Println(socket) }
	return server.Serve(first, second, server.Endpoint{Socket: socket}, c)
}
