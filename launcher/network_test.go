package launcher_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
)

// openSockets returns the names of this process's sockets and pipes.
func openSockets(t *testing.T) map[string]bool {
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	open := map[string]bool{}
	for _, entry := range entries {
		if name, _ := os.Readlink("/proc/self/fd/" + entry.Name()); strings.HasPrefix(name, "socket:") || strings.HasPrefix(name, "pipe:") {
			open[name] = true
		}
	}
	return open
}

func TestEachCommandHasItsOwnNetworkEventsAndCloseLeavesNoSocket(t *testing.T) {
	server, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	served := make(chan struct{})
	go func() {
		defer close(served)
		for range 2 {
			if c, err := server.Accept(); err == nil {
				_, _ = c.Write(make([]byte, 1<<20))
				_, _ = io.Copy(io.Discard, c)
				c.Close()
			}
		}
	}()
	port := server.Addr().(*net.TCPAddr).Port
	p, err := policy.Parse(fmt.Appendf(nil, `
		sandbox.root = "none"
		shell.dangerous_commands = "off"
		audit.path = "off"
		network = { allow = ["a.test:*"], allow_private = true, resolve = { "a.test" = "127.0.0.1" }, host_ports = [%d] }`, port))
	if err != nil {
		t.Fatal(err)
	}
	before := openSockets(t)
	s, err := launcher.Start(t.Context(), p)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	for _, host := range []string{"a.test", "localhost"} {
		var out bytes.Buffer
		script := fmt.Sprintf("getent hosts b.test; head -c 1048576 </dev/tcp/%s/%d", host, port)
		r, err := s.Run(t.Context(), launcher.Command{Script: script, Stdout: &out})
		if err != nil || out.Len() != 1<<20 || len(r.Connections) != 1 || r.Connections[0].Host != host || len(r.Violations) != 1 {
			t.Fatalf("%s: got %d bytes, %v and %+v", host, out.Len(), err, r)
		}
	}
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	<-served
	for name := range openSockets(t) {
		if !before[name] {
			t.Errorf("%s is left", name)
		}
	}
}
