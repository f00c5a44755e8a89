package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"golang.org/x/sys/unix"
)

// served is a running `isolate serve`. Each answer that a test gets through it is
// checked against the server's OpenAPI file.
type served struct {
	t      *testing.T
	cmd    *exec.Cmd
	where  string // the socket's path, or a URL
	header http.Header
	client http.Client
	spec   reply
}

// serve starts a server with the scanner on, and its socket in the default place.
func serve(t *testing.T, flags ...string) *served {
	t.Helper()
	return serveWith(t, isolate(t, append([]string{"serve", "--dangerous", "manual"}, flags...)...))
}

func serveWith(t *testing.T, cmd *exec.Cmd) *served {
	t.Helper()
	r, w, err := os.Pipe()
	must(t, err)
	cmd.Stderr = w
	must(t, cmd.Start())
	w.Close()
	s, log := &served{t: t, cmd: cmd, header: http.Header{}}, bufio.NewReader(r)
	first, _ := log.ReadString('\n')
	rest := make(chan []byte, 1)
	go func() { text, _ := io.ReadAll(log); r.Close(); rest <- text }()
	t.Cleanup(func() {
		s.client.CloseIdleConnections()
		if cmd.ProcessState == nil {
			_ = cmd.Process.Signal(unix.SIGTERM)
			if err := cmd.Wait(); err != nil {
				t.Errorf("the server ended with %v:\n%s", err, <-rest)
			}
		}
	})
	var ok bool
	if s.where, ok = strings.CutPrefix(strings.TrimSpace(first), "isolate: listening on "); !ok {
		t.Fatalf("the server said %q", first)
	}
	s.client.Transport = &http.Transport{ExpectContinueTimeout: time.Minute, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		if address, ok := strings.CutPrefix(s.where, "http://"); ok {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
		dir, err := os.Open(filepath.Dir(s.where)) // the whole path may be too long for an address
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(s.where)))
	}}
	for _, pair := range cmd.Env {
		if token, ok := strings.CutPrefix(pair, "ISOLATE_TOKEN="); ok {
			s.header.Set("Authorization", "Bearer "+token)
		}
	}
	response, err := s.open(t.Context(), "GET /api/openapi.json", nil)
	must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	s.spec = reply{t: t, body: strings.ReplaceAll(string(text), "#/components/schemas/", "#/$defs/")}
	return s
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open sends a request such as "GET /api/audit", and returns before the answer ends.
func (s *served) open(ctx context.Context, line string, body io.Reader) (*http.Response, error) {
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, body)
	if err != nil {
		return nil, err
	}
	request.Header, request.Host = s.header.Clone(), s.header.Get("Host")
	return s.client.Do(request)
}

// try sends a request, and may be called from any goroutine.
func (s *served) try(line, body string) reply {
	s.t.Helper()
	response, err := s.open(context.Background(), line, strings.NewReader(body))
	if err != nil {
		return reply{t: s.t, body: err.Error()}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err == nil {
		err = s.conforms(response, string(text))
	}
	if err != nil {
		s.t.Errorf("%s: %v\n%.2000s", line, err, text)
	}
	return reply{s.t, response.StatusCode, string(text)}
}

// do sends a request and wants that status.
func (s *served) do(status int, line, body string) reply {
	s.t.Helper()
	r := s.try(line, body)
	if r.status != status {
		s.t.Fatalf("%s %.200s: status %d, want %d\n%.2000s", line, body, r.status, status, r.body)
	}
	return r
}

func (s *served) conforms(response *http.Response, body string) error {
	path := regexp.MustCompile(`^(/api/(?:sandboxes|requests)/)[^/]+`).ReplaceAllString(response.Request.URL.Path, "${1}{id}")
	path = regexp.MustCompile(`/processes/[^/]+`).ReplaceAllString(path, "/processes/{process}")
	operation := s.spec.at("paths", path, strings.ToLower(response.Request.Method))
	if operation.body == "" && (response.StatusCode == http.StatusNotFound || response.StatusCode == http.StatusMethodNotAllowed) {
		return nil
	}
	documented := operation.at("responses", strconv.Itoa(response.StatusCode))
	if ref := documented.get("$ref"); ref != "" {
		documented = s.spec.at(strings.Split(ref, "/")[1:]...)
	}
	media := response.Header.Get("Content-Type")
	text := documented.at("content", media, "schema").body
	if text == "" {
		return fmt.Errorf("%s as %s is not in the OpenAPI file", response.Status, media)
	}
	var schema jsonschema.Schema
	if err := json.Unmarshal(fmt.Appendf(nil, `{"allOf": [%s], "$defs": %s}`, text, s.spec.get("components.schemas")), &schema); err != nil {
		return err
	}
	resolved, err := schema.Resolve(nil)
	for values := json.NewDecoder(strings.NewReader(body)); err == nil && strings.HasSuffix(media, "json") && values.More(); {
		var value any
		if err = values.Decode(&value); err == nil {
			err = resolved.Validate(value)
		}
	}
	return err
}

// create returns the path of a new sandbox.
func (s *served) create(policy string) string {
	s.t.Helper()
	if policy != "" {
		policy = `{"policy": ` + policy + `}`
	}
	return "/api/sandboxes/" + s.do(201, "POST /api/sandboxes", policy).get("id")
}

// sh runs a script and wants it to succeed.
func (s *served) sh(sandbox, script string) reply {
	s.t.Helper()
	return s.do(200, "POST "+sandbox+"/exec", asCommand(script)).has("exit_code", "0")
}

func asCommand(script string) string {
	text, _ := json.Marshal(map[string]string{"command": script})
	return string(text)
}

// file returns the host's name for a file in the workspace.
func (s *served) file(name string) string { return filepath.Join(s.cmd.Dir, name) }

// isolate returns a command with the server's home and workspace.
func (s *served) isolate(args ...string) *exec.Cmd {
	cmd := isolate(s.t, args...)
	cmd.Dir, cmd.Env = s.cmd.Dir, s.cmd.Env
	return cmd
}

// reply is JSON to look into.
type reply struct {
	t      *testing.T
	status int
	body   string
}

// at returns a part, which is empty if it is not there.
func (r reply) at(keys ...string) reply {
	for _, key := range keys {
		var object map[string]json.RawMessage
		var list []json.RawMessage
		if i, err := strconv.Atoi(key); err == nil && json.Unmarshal([]byte(r.body), &list) == nil && i < len(list) {
			r.body = string(list[i])
		} else {
			_ = json.Unmarshal([]byte(r.body), &object)
			r.body = string(object[key])
		}
	}
	return r
}

// get returns the part at a.0.b. A string loses its quotes.
func (r reply) get(path string) string {
	text := r.at(strings.Split(path, ".")...).body
	_ = json.Unmarshal([]byte(text), &text)
	return text
}

// has takes pairs of a path and a pattern that its value must match whole.
func (r reply) has(pairs ...string) reply {
	r.t.Helper()
	for ; len(pairs) > 0; pairs = pairs[2:] {
		if got := r.get(pairs[0]); !regexp.MustCompile(`^(?s:` + pairs[1] + `)$`).MatchString(got) {
			r.t.Fatalf("%s is %.500q, want %s\n%.2000s", pairs[0], got, pairs[1], r.body)
		}
	}
	return r
}

// holdLock is a script that holds the file "lock" until it is killed or 100 s pass.
const holdLock = "flock lock sh -c 'touch held; sleep 100'"

func awaitFile(t *testing.T, path string) {
	t.Helper()
	if !eventually(func() bool { _, err := os.Lstat(path); return err == nil }) {
		t.Fatalf("%s never appeared", path)
	}
}

// awaitLock waits until holdLock holds its lock in dir. The function that it returns
// waits until that process is gone.
func awaitLock(t *testing.T, dir string) (awaitEnd func()) {
	t.Helper()
	awaitFile(t, dir+"/held")
	must(t, os.Remove(dir+"/held"))
	free := func() bool {
		f, err := os.Open(dir + "/lock")
		must(t, err)
		defer f.Close()
		return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil
	}
	if free() {
		t.Fatal("the lock is not held")
	}
	return func() {
		t.Helper()
		if !eventually(free) {
			t.Fatal("the command is still running")
		}
	}
}

// contentOf returns "" for a file that cannot be read.
func contentOf(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}
