package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// createWith returns the path of a new sandbox, and its description.
func (s *served) createWith(request string) (string, reply) {
	s.t.Helper()
	r := s.do(201, "POST /api/sandboxes", request)
	return "/api/sandboxes/" + r.get("id"), r
}

func TestAPrivateWorkspaceIsOneSandboxs(t *testing.T) {
	onBothBackends(t, func(t *testing.T, backend string) {
		s := serveWith(t, isolate(t, "serve", backend))
		plant(t, s.cmd.Dir, "shared=x")
		s.sh(s.create(""), "cat "+s.file("shared"))
		a, first := s.createWith(`{"workspace": "private"}`)
		b, second := s.createWith(`{"workspace": "private"}`)
		root := first.get("root")
		s.sh(a, `test -z "$(ls -A)" && test $PWD = `+root+` && mkdir d && printf mine > d/f && ! sh -c 'cat "$0"d' `+s.file("share"))
		wantFiles(t, root, "d/f=mine")
		s.sh(a, "chmod 0 d")
		s.sh(b, `test -z "$(ls -A)" && ! sh -c 'ls "$0"' `+root)
		s.do(200, "DELETE "+a, "")
		if _, err := os.Lstat(root); err == nil {
			t.Error("the workspace has outlasted its sandbox")
		}
		wantFiles(t, second.get("root"))
		wantFiles(t, s.cmd.Dir, "shared=x")
		s.do(400, "POST /api/sandboxes", `{"workspace": "/var"}`)
	})
}

func TestAWorkspaceOfItsOwnStaysWithinTheCeiling(t *testing.T) {
	t.Parallel()
	cmd := isolate(t, "serve", "--hide", "*.key", "--writes", "keep", "--ro", "data")
	plant(t, cmd.Dir, "data/a.key=x", "sub/f=x")
	s := serveWith(t, cmd)
	s.do(403, "POST /api/sandboxes", `{"workspace": "private"}`).has("error", ".*data.*without its protections.*")
	a, _ := s.createWith(`{"workspace": "private", "policy": {"sandbox": {"read_only": []}}}`)
	s.do(403, "PUT "+a+"/file?path=new.key", "x")
	s.do(200, "PUT "+a+"/file?path=new", "x")
	s.do(200, "DELETE "+a, "").has("delta", "null")
	rooted := func(name string) string { return `{"policy": {"sandbox": {"root": "` + s.file(name) + `"}}}` }
	s.do(403, "POST /api/sandboxes", rooted("sub")).has("error", ".*would shift.*")

	cmd = isolate(t, "serve", "--ro", "vendor")
	plant(t, cmd.Dir, "sub/f=x", "top=x", "vendor/lib/f=x", "tools/hooks/f=x")
	must(t, os.Symlink("tools", cmd.Dir+"/link"))
	must(t, exec.Command("git", "init", "-q", cmd.Dir).Run())
	must(t, exec.Command("git", "-C", cmd.Dir, "config", "core.hooksPath", "tools/hooks").Run())
	s = serveWith(t, cmd)
	sub, description := s.createWith(rooted("sub"))
	description.has("root", s.file("sub"), "workdir", s.file("sub"))
	s.sh(sub, "cat f && touch new && ! cat ../top")
	tools, _ := s.createWith(rooted("tools"))
	s.sh(tools, "touch new && ! touch hooks/pre-commit")
	for name, reason := range map[string]string{".git/hooks": "dot", "link": "symlink", "vendor/lib": "read-only", "tools/hooks": "hooks", "..": "not a subset"} {
		s.do(403, "POST /api/sandboxes", rooted(name)).has("error", ".*"+reason+".*")
	}
	s.do(400, "POST /api/sandboxes", rooted("missing"))
}

func TestSandboxesHaveMetadataAndALifetime(t *testing.T) {
	t.Parallel()
	s := serve(t)
	_, first := s.createWith(`{"metadata": {"user": "a=b", "job": "1"}}`)
	first.has("metadata.user", "a=b", "expires", "null", "published", `\[\]`)
	s.createWith(`{"metadata": {"user": "a=b", "job": "2"}}`)
	s.do(200, "GET /api/health", "").has("status", "ok", "sandboxes", "2", "version", ".+")
	s.do(200, "GET /api/sandboxes?metadata=user=a=b", "").has("sandboxes.1.metadata.job", "2")
	s.do(200, "GET /api/sandboxes?metadata=user=a=b&metadata=job=1", "").has("sandboxes.0.id", first.get("id"), "sandboxes.1", "")
	s.do(200, "GET /api/sandboxes?metadata=other=", "").has("sandboxes", `\[\]`)
	s.do(400, "GET /api/sandboxes?metadata=user", "")
	s.do(400, "POST /api/sandboxes", `{"metadata": {"a=b": ""}}`)
	s.do(400, "POST /api/sandboxes", `{"lifetime": "soon"}`).has("error", `bad request body: lifetime: "soon" is not a time.*`)

	awaitEnd := func(s *served, request string) {
		t.Helper()
		sandbox, description := s.createWith(request)
		description.has("expires", `\d{4}-.*`)
		// A busy sandbox ends too, unless it has before the call arrives.
		if r := s.try("POST "+sandbox+"/exec", asCommand("sleep 50")); r.status != http.StatusGone && r.status != http.StatusNotFound {
			t.Errorf("a call that outlasts the lifetime gets %d %s", r.status, r.body)
		}
		if !eventually(func() bool { _, err := os.Lstat(description.get("root")); return err != nil }) {
			t.Error("the workspace has outlasted the lifetime")
		}
	}
	awaitEnd(s, `{"workspace": "private", "lifetime": 0.3}`)
	awaitEnd(serve(t, "--max-lifetime", "300ms"), `{"workspace": "private", "lifetime": "1h"}`)
}

func TestTheEndOfALifetimeMergesNoHalfDoneWork(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		// work reports whether it got far enough before the lifetime ended.
		work func(s *served, sandbox string) bool
		want string
	}{
		"idle": {want: "f=new", work: func(s *served, sandbox string) bool {
			return s.try("PUT "+sandbox+"/file?path=f", "new").status == http.StatusOK && s.try("GET /api/health", "").get("sandboxes") == "1"
		}},
		"call": {want: "f=old", work: func(s *served, sandbox string) bool {
			written := s.try("PUT "+sandbox+"/file?path=f", "half").status == http.StatusOK
			return s.try("POST "+sandbox+"/exec", asCommand("sleep 100")).status == http.StatusGone && written
		}},
		"process": {want: "f=old", work: func(s *served, sandbox string) bool {
			process := s.try("POST "+sandbox+"/processes", asCommand("printf half >f; echo written; sleep 100"))
			return process.status == http.StatusCreated &&
				s.try("GET "+sandbox+"/processes/"+process.get("id")+"/output?wait=60", "").get("data") != ""
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// On a slow machine, the lifetime has to be longer.
			for lifetime := 500 * time.Millisecond; lifetime < time.Minute; lifetime *= 2 {
				s := serve(t, "--writes", "apply")
				plant(t, s.cmd.Dir, "f=old")
				sandbox, _ := s.createWith(fmt.Sprintf(`{"lifetime": %q}`, lifetime))
				if !test.work(s, sandbox) {
					continue
				}
				if !eventually(func() bool { return s.try("GET /api/health", "").get("sandboxes") == "0" }) {
					t.Fatal("the sandbox has outlasted its lifetime")
				}
				must(t, s.cmd.Process.Signal(unix.SIGTERM)) // it waits for the sandbox to close
				must(t, s.cmd.Wait())
				wantFiles(t, s.cmd.Dir, test.want)
				patch, _ := s.isolate("delta", "diff").Output() // it fails if there is no delta
				if isKept := strings.Contains(string(patch), "+half"); isKept != (test.want == "f=old") {
					t.Errorf("the delta that is kept has %q", patch)
				}
				return
			}
			t.Fatal("the work never began within the lifetime")
		})
	}
}

func TestEachSandboxGetsAPortOfItsOwn(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	s := serve(t, "--publish", fmt.Sprint(taken.Addr().(*net.TCPAddr).Port, ":8000"))
	const script = `python3 -c 'import os, socket, sys
server = socket.create_server(("127.0.0.1", 8000))
server.settimeout(100)
if not os.fork():
    server.accept()[0].sendall(sys.argv[1].encode())' `
	ports := map[string]string{}
	for _, name := range []string{"first", "second"} {
		sandbox, description := s.createWith("")
		ports[name] = description.has("published.0.inside", "8000", "notices.0", ".*is taken.*").get("published.0.host")
		s.sh(sandbox, script+name).has("published.0.host", ports[name])
	}
	for name, port := range ports {
		conn, err := net.Dial("tcp", "127.0.0.1:"+port)
		must(t, err)
		got, err := io.ReadAll(conn)
		if conn.Close(); string(got) != name {
			t.Errorf("the port of the %s sandbox answers %q, %v", name, got, err)
		}
	}
}

func TestASandboxThatIsFullOfFilesRecovers(t *testing.T) {
	t.Parallel()
	s := serveWith(t, isolate(t, "serve"))
	const limited = `{"policy": {"limits": {"memory": "24m"}}}`
	if !hasCgroup() {
		s.do(422, "POST /api/sandboxes", limited)
		return
	}
	a, _ := s.createWith(limited)
	run := func(script string) reply {
		t.Helper()
		return s.do(200, "POST "+a+"/exec", asCommand(script))
	}
	const fill = "head -c 64000000 /dev/zero >> /tmp/big"
	run(fill).has("status", "oom", "violations.0.hint", ".*remove some.*")
	// The room for the removal cannot be filled with files.
	run(fill).has("exit_code", "[1-9].*")
	s.sh(a, "test $(stat -c %s /tmp/big) -le $((25 << 20)) && rm /tmp/big")
	// That room is taken back.
	s.sh(a, "dd if=/dev/zero of=/dev/null bs=12M count=1")
	run("dd if=/dev/zero of=/dev/null bs=26M count=1").has("status", "oom", "violations.0.hint", "raise it.*")

	run("mkdir /tmp/many && cd /tmp/many && head -c 64000000 /dev/zero | split -a 5 -b 4096").has("status", "oom")
	s.sh(a, "find /tmp/many -delete")

	run(fill).has("status", "oom")
	s.do(200, "DELETE "+a+"/file?path=/tmp/big", "")
	s.sh(a, "dd if=/dev/zero of=/dev/null bs=12M count=1")
	s.do(507, "PUT "+a+"/file?path=/tmp/big", string(make([]byte, 25<<20)))
}
