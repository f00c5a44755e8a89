package server_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/isolate/isolate/cmd/isolate/internal/server"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
)

const token = "a-made-up-token-for-tests"

func TestMain(m *testing.M) {
	launcher.Init()
	os.Exit(m.Run())
}

// api is a server on a loopback port, with a workspace and a home of its own.
type api struct {
	t              *testing.T
	url, workspace string
}

// serve starts a server whose policy has this TOML beside its workspace. It holds two
// sandboxes, and runs one call at a time with none waiting.
func serve(t *testing.T, toml string) api {
	t.Helper()
	workspace, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("HOME", t.TempDir())
	for _, kind := range []string{"STATE", "CACHE", "CONFIG", "DATA"} {
		t.Setenv("XDG_"+kind+"_HOME", "")
	}
	t.Setenv("PATH", "/usr/bin:/bin")
	t.Chdir(workspace)
	p, err := policy.Parse(fmt.Appendf(nil, "%s\n[sandbox]\nroot = %q", toml, workspace))
	if err != nil {
		t.Fatal(err)
	}
	listening, ended := make(chan string, 1), make(chan error, 1)
	config := server.Config{Policy: p, Running: 1, MaxProcesses: 1, MaxSandboxes: 2, Notify: func(text string) {
		if url, ok := strings.CutPrefix(text, "listening on "); ok {
			listening <- url
		}
	}}
	at := server.Endpoint{Address: netip.MustParseAddrPort("127.0.0.1:0"), Token: token}
	go func() { ended <- server.Serve(t.Context(), context.Background(), at, config) }()
	select {
	case err := <-ended:
		t.Fatalf("the server did not start: %v", err)
		return api{}
	case url := <-listening:
		t.Cleanup(func() {
			if err := <-ended; err != nil {
				t.Error(err)
			}
		})
		return api{t, url, workspace}
	}
}

// request returns a request that bears the token. The route is such as "GET /api/audit".
func (a api) request(route, body string) *http.Request {
	a.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	r, err := http.NewRequest(method, a.url+path, strings.NewReader(body))
	if err != nil {
		a.t.Fatal(err)
	}
	r.Header.Set("Authorization", "Bearer "+token)
	return r
}

// reply holds the fields that the tests read, of any route.
type reply struct {
	header             http.Header
	text               string
	ID, Stdout         string
	Content, Encoding  string
	ExitCode           int `json:"exit_code"`
	Next               *int
	Entries, Sandboxes []struct{ Seq int }
}

// send wants a JSON answer with this status, in which each of the texts occurs.
func (a api) send(r *http.Request, status int, texts ...string) reply {
	a.t.Helper()
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		a.t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	got := reply{header: response.Header, text: string(body)}
	err = errors.Join(err, json.Unmarshal(body, &got))
	if err != nil || response.StatusCode != status || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(got.text, text) }) {
		a.t.Errorf("%s %s answers %d %.300s (%v), want %d with %q", r.Method, r.URL.RequestURI(), response.StatusCode, body, err, status, texts)
	}
	return got
}

func (a api) call(route, body string, status int, texts ...string) reply {
	a.t.Helper()
	return a.send(a.request(route, body), status, texts...)
}

// create returns the path of a new sandbox.
func (a api) create(body string) string {
	a.t.Helper()
	return "/api/sandboxes/" + a.call("POST /api/sandboxes", body, http.StatusCreated).ID
}

func TestOnlyALocalClientWithTheTokenIsAdmitted(t *testing.T) {
	a := serve(t, "")
	for _, c := range []struct {
		header, value string
		status        int
		text          string
	}{
		{"Authorization", "bearer " + token, 200, "sandboxes"},
		{"Authorization", "", 401, "token"},
		{"Authorization", "Bearer " + token[:len(token)-1], 401, "token"},
		{"Authorization", "Bearer " + token + "x", 401, "token"},
		{"Authorization", "Basic " + token, 401, "token"},
		{"Origin", "null", 403, "web pages"},
		{"Host", "localhost:1", 200, "sandboxes"},
		{"Host", "localhost.example.test", 403, "must name loopback"},
	} {
		r := a.request("GET /api/sandboxes", "")
		if c.header == "Host" {
			r.Host = c.value
		} else {
			r.Header.Set(c.header, c.value)
		}
		a.send(r, c.status, c.text)
	}
}

func TestAMistakeGetsItsStatusAndItsCause(t *testing.T) {
	a := serve(t, "")
	box := a.create("")
	for _, c := range []struct {
		route, body string
		status      int
		text        string
	}{
		{"GET /api/nothing", "", 404, "no such route"},
		{"PUT /api/sandboxes", "", 405, "POST, GET"},
		{"GET /api/sandboxes/nothing", "", 404, "no sandbox"},
		{"POST /api/sandboxes", `{"polcy": {}}`, 400, "polcy"},
		{"POST /api/sandboxes", `{"policy": {"limits": {"memroy": 1}}}`, 400, "memroy"},
		{"POST /api/sandboxes", `[]`, 400, "must be a JSON object"},
		{"POST /api/sandboxes", `{} {}`, 400, "more after"},
		{"GET /api/audit?agent=a", "", 400, "unknown parameter"},
		{"GET /api/audit?limit=1&limit=2", "", 400, "twice"},
		{"GET /api/audit?limit=0", "", 400, "from 1 to 1000"},
		{"GET /api/audit?limit=1001", "", 400, "from 1 to 1000"},
		{"GET /api/audit?after=-1", "", 400, "whole number"},
		{"POST /api/check", `{"capability": "FileRead(relative)"}`, 400, "absolute"},
		{"POST " + box + "/exec", `{"argv": "true"}`, 400, "cannot hold a JSON string"},
		{"POST " + box + "/exec", `{"command": "true", "encoding": "hex"}`, 400, "neither"},
		{"GET " + box + "/file?path=missing", "", 404, "missing"},
		{"GET " + box + "/diff", "", 409, "delta"},
	} {
		a.call(c.route, c.body, c.status, c.text)
	}
}

func TestASandboxServesCommandsAndFilesUntilItIsDeleted(t *testing.T) {
	a := serve(t, "")
	box := a.create("")
	a.call("PUT "+box+"/file?path=sub/in", "text", 200)
	got := a.call("POST "+box+"/exec", `{"command": "cat sub/in -; printf '\\377' >out; exit 3", "stdin": "+input"}`, 200)
	if got.Stdout != "text+input" || got.ExitCode != 3 {
		t.Errorf("the command gives %s", got.text)
	}
	if got := a.call("GET "+box+"/file?path=out", "", 200); got.Encoding != "base64" || got.Content != "/w==" {
		t.Errorf("a file that is not UTF-8 gives %s", got.text)
	}
	a.call("GET "+box+"/dir?path=sub", "", 200, `"name":"in"`)
	a.call("DELETE "+box, "", 200)
	a.call("POST "+box+"/exec", `{"command": "true"}`, 404, "no sandbox")
}

func TestARequestMayOnlyNarrowThePolicy(t *testing.T) {
	a := serve(t, "trust = 0.7\n[limits]\ntimeout = \"1m\"")
	for _, wider := range []string{`{"trust": 0.9}`, `{"limits": {"timeout": "2m"}}`, `{"network": {"allow": ["example.test"]}}`, `{"sandbox": {"read_only": ["/srv"]}}`} {
		a.call("POST /api/sandboxes", `{"policy": `+wider+`}`, 403, policy.ErrEscalation.Error())
	}
	if got := a.call("GET /api/sandboxes", "", 200); len(got.Sandboxes) != 0 {
		t.Errorf("refused requests left %s", got.text)
	}
	whole, narrowed := a.create(""), a.create(`{"policy": {"trust": 0.1}}`)
	a.call("PUT "+whole+"/file?path=file", "old", 200)
	a.call("PUT "+narrowed+"/file?path=file", "new", 403, "ring 3")
	if got, err := os.ReadFile(a.workspace + "/file"); string(got) != "old" {
		t.Errorf("the file holds %q: %v", got, err)
	}
}

func TestABodyMayReachItsLimitButNotPassIt(t *testing.T) {
	a := serve(t, "")
	const check = `{"capability": "ToolAll"}`
	atLimit := check + strings.Repeat(" ", 1<<20-len(check))
	a.call("POST /api/check", atLimit, 200)
	// Without a length, the server must find out by reading.
	r := a.request("POST /api/check", atLimit+" ")
	r.ContentLength = -1
	a.send(r, 413, "larger than 1 MiB")
}

func TestAFullServerAsksClientsToRetry(t *testing.T) {
	a := serve(t, "")
	first, second := a.create(""), a.create("")
	if got := a.call("POST /api/sandboxes", "", 429, "limit of 2 sandboxes"); got.header.Get("Retry-After") == "" {
		t.Error("there is no Retry-After")
	}

	// A streamed call needs a turn only to start, and then counts among the processes.
	a.call("POST "+second+"/exec", `{"argv": ["true"]}`, 200)
	stream, err := http.DefaultClient.Do(a.request("POST "+first+"/exec", `{"command": "exec sleep 60", "stream": true}`))
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Body.Close()
	a.call("POST "+second+"/exec", `{"argv": ["true"]}`, 200)
	a.call("POST "+second+"/exec", `{"argv": ["true"], "stream": true}`, 429, "--max-processes")
	a.call("POST "+second+"/processes", `{"argv": ["true"]}`, 429, "--max-processes")

	a.call("DELETE "+first, "", 200)
	a.create("")
}

func TestPagesOfTheAuditLogAddUpToTheWhole(t *testing.T) {
	a := serve(t, "")
	box := a.create("")
	for range 3 {
		a.call("POST "+box+"/exec", `{"argv": ["true"]}`, 200)
	}
	a.call("DELETE "+box, "", 200)
	whole := a.call("GET /api/audit", "", 200)
	if len(whole.Entries) < 5 || whole.Next != nil {
		t.Fatalf("the whole log is %s", whole.text)
	}
	for _, size := range []int{1, 2, len(whole.Entries)} {
		after := 0
		for want := range slices.Chunk(whole.Entries, size) {
			page := a.call(fmt.Sprintf("GET /api/audit?limit=%d&after=%d", size, after), "", 200)
			isLast := want[len(want)-1] == whole.Entries[len(whole.Entries)-1]
			if !slices.Equal(page.Entries, want) || (page.Next == nil) != isLast {
				t.Fatalf("%d entries after %d are %s, want %v", size, after, page.text, want)
			}
			if !isLast {
				after = *page.Next
			}
		}
	}
	if page := a.call("GET /api/audit?offset=2", "", 200); !slices.Equal(page.Entries, whole.Entries[2:]) {
		t.Errorf("from the offset 2, the log is %s", page.text)
	}
	a.call("GET /api/audit?agent_id=nobody", "", 200, `"entries":[]`)
}
