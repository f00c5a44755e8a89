package wasm_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/wasm"
)

const denied = `{"error":"Capability denied: `

// request takes a method, and then names and values in turn.
func request(method string, pairs ...any) string {
	params := map[string]any{}
	for ; len(pairs) > 0; pairs = pairs[2:] {
		params[pairs[0].(string)] = pairs[1]
	}
	text, _ := json.Marshal(map[string]any{"method": method, "params": params})
	return string(text)
}

// ask makes the requests in turn, and wants the last reply to start with want.
func (b bench) ask(rules, want string, requests ...string) result {
	b.Helper()
	input := "[\n" + b.expand(strings.Join(requests, "\n,\n")) + "\n]"
	r := b.run(b.Context(), rules, wasm.Guest{Module: b.module("proxy"), Input: []byte(input)})
	refused := strings.HasPrefix(want, denied) || strings.Contains(want, "SSRF") || strings.Contains(want, "traversal")
	if !strings.HasPrefix(r.stdout, b.expand(want)) || refused && len(r.Violations) == 0 {
		b.Errorf("%s: %.300s\ngot  %.300s (%v, %v)\nwant %s", rules, requests, r.stdout, r.err, r.Violations, want)
	}
	return r
}

func read(path string) string  { return request("fs_read", "path", path) }
func write(path string) string { return request("fs_write", "path", path, "content", "new") }
func list(path string) string  { return request("fs_list", "path", path) }

func TestRequests(t *testing.T) {
	t.Setenv("WASM_TEST", "seen")
	inBothModes(t, func(b bench) {
		b.ask("", `{"error":"Unknown host method: fly"}`, request("fly"))
		b.ask("", `{"error":"Missing 'path' parameter"}`, `{"method":"fs_read"}`)
		b.ask("", `{"error":"Invalid 'key' parameter"}`, request("kv_get", "key", 1))
		b.ask("", `{"error":"Invalid 'key' parameter: it is longer`, request("kv_get", "key", strings.Repeat("k", 1025)))
		b.ask("", denied+"EnvRead(WASM_TEST)", request("env_read", "name", "WASM_TEST"))
		b.ask("", denied+"EnvRead(PATH)", request("env_read", "name", "PATH"))
		b.ask("EnvRead(WASM_*)", `{"ok":"seen"}`, request("env_read", "name", "WASM_TEST"))
		b.ask("EnvRead(WASM_*)", `{"ok":null}`, request("env_read", "name", "WASM_UNSET"))
		b.ask("env.set=A=${b}", `{"ok":"${b}"}`, request("env_read", "name", "A"))
	})
}

func TestReading(t *testing.T) {
	const traversal = `{"error":"Path traversal denied`
	inBothModes(t, func(b bench) {
		b.write("outside/secret", "made up")
		b.write("ws/sub/b.md", "beta")
		b.write("ws/big", strings.Repeat("x", 1<<20+1))
		b.must(errors.Join(os.Symlink(b.top+"/outside/secret", b.ws+"/out"), os.Symlink("../outside", b.ws+"/outdir"),
			os.Symlink(b.ws+"/a.txt", b.ws+"/sub/in"), os.Symlink("outside", b.top+"/alias"), unix.Mkfifo(b.ws+"/fifo", 0o644)))

		b.ask("FileRead($WS/**)", `{"ok":"alpha"}`, read("a.txt"))
		b.ask("FileRead($WS/*.txt)", `{"ok":"alpha"}`, read("$WS/a.txt"))
		b.ask("FileRead($WS/*.txt)", denied, read("sub/b.md"))
		b.ask("FileRead($TOP/outside/secret)", `{"ok":"made up"}`, read("$TOP/outside/secret"))
		b.ask("FileRead($TOP/alias/**)", `{"ok":"made up"}`, read("$TOP/alias/secret"))
		b.ask("FileWrite($WS/**)", denied, read("a.txt"))
		there, missing := b.ask("", denied, read("$WS/a.txt")), b.ask("", denied, read("$WS/z.txt"))
		if strings.ReplaceAll(there.stdout, "a.txt", "z.txt") != missing.stdout {
			b.Errorf("the replies tell which file exists: %s%s", there.stdout, missing.stdout)
		}

		b.ask("", denied, read("$WS/../outside/secret"))
		for _, up := range []string{"..", "%2e%2E", "%252e.", "sub%2f.."} {
			b.ask("FileRead($WS/**)", traversal, read("$WS/"+up+"/outside/secret"))
		}

		b.ask("FileRead($WS/**)", `{"ok":"alpha"}`, read("sub/in"))
		b.ask("FileRead($WS/sub/**)", denied, read("sub/in"))
		b.ask("FileRead($WS/**)", denied, read("out"))
		b.ask("FileRead($WS/**)", denied, read("outdir/secret"))
		b.ask("FileRead($WS/outdir/**)", denied, read("outdir/secret"))
		b.ask("FileRead(*)", `{"ok":"alpha"}`, read("a.txt"))
		for _, path := range []string{"out", "$TOP/outside/secret", "/proc/self/environ", "/proc/1/root$TOP/outside/secret", "/dev/zero"} {
			b.ask("FileRead(*)", `{"error":`, read(path))
		}
		b.ask("FileRead($WS/**)", `{"error":"fs_read failed: operation not supported`, read("fifo"))
		b.ask("FileRead($WS/**)", `{"error":"fs_read failed: the file is larger than 1 MiB`, read("big"))

		b.ask("FileRead($WS/**)", `{"ok":["b.md","in"]}`, list("sub"))
		b.ask("ToolInvoke(file_read)", `{"ok":"alpha"}`, read("a.txt"))
		b.ask("ToolInvoke(file_read)", denied, list("sub"))
		b.ask("ToolInvoke(file_read)", denied, read("$TOP/outside/secret"))
		b.ask("ToolInvoke(file_list)", `{"ok":["b.md","in"]}`, list("sub"))
		b.ask("ToolInvoke(file_list)", denied, read("a.txt"))
	})
}

func TestWriting(t *testing.T) {
	inBothModes(t, func(b bench) {
		b.write("outside/kept", "old")
		b.write("ws/.git/hooks/pre-commit", "old")
		b.write("ws/.git/HEAD", "ref: refs/heads/main\n")
		b.write("ws/.git/refs/x", "")
		b.write("ws/.git/objects/x", "")
		b.must(errors.Join(os.Symlink("../outside/kept", b.ws+"/out"), os.Symlink("../outside/made", b.ws+"/dangling")))
		b.ask("FileWrite($WS/**)", `{"ok":true}`, write("one"))
		b.ask("ToolInvoke(file_write)", `{"ok":true}`, write("two"))
		b.ask("FileWrite($TOP/outside/three)", `{"ok":true}`, write("$TOP/outside/three"))
		if got := b.read("ws/one") + b.read("ws/two") + b.read("outside/three"); got != "newnewnew" {
			b.Errorf("wrote %q", got)
		}
		b.ask("FileRead($WS/**)", denied, write("a.txt"))
		b.ask("FileWrite($WS/**) trust=0.3", denied, write("a.txt"))
		b.ask("FileWrite($TOP/outside/three)", denied, write("$TOP/outside/kept"))
		b.ask("FileWrite($WS/**)", denied, write("out"), write("dangling"))
		b.ask("FileWrite(*)", `{"error":`, write("out"), write("dangling"), write(".git/hooks/pre-commit"))
		if got := b.read("ws/a.txt") + b.read("outside/kept") + b.read("outside/made") + b.read("ws/.git/hooks/pre-commit"); got != "alphaoldold" {
			b.Errorf("the files hold %q", got)
		}
	})
}

func TestOwnFoldersAreOutOfReach(t *testing.T) {
	inBothModes(t, func(b bench) {
		b.Setenv("XDG_CACHE_HOME", b.ws+"/cache")
		b.write("ws/cache/isolate/wasm/entry", "old")
		b.ask("sandbox.read_write=$WS", `{"ok":true}`, write("cache/other"))
		b.ask("sandbox.read_write=$WS", `{"error":`, write("cache/isolate/wasm/entry"))
		b.ask("sandbox.read_write=$WS", `{"error":`, read("cache/isolate/wasm/entry"))
		if got := b.read("ws/cache/isolate/wasm/entry"); got != "old" {
			b.Errorf("the cache holds %q", got)
		}
	})
}

func TestFileLevels(t *testing.T) {
	const rules = "sandbox.read_write=$WS files=none:none.txt files=view:view.txt files=read:read.txt"
	inBothModes(t, func(b bench) {
		for _, name := range []string{"none", "view", "read"} {
			b.write("ws/"+name+".txt", "old")
		}
		b.must(os.Symlink("none.txt", b.ws+"/link"))
		b.ask("sandbox.read_write=$WS", `{"ok":"old"}`, read("link"))
		b.ask(rules, `{"ok":["a.txt","link","read.txt","view.txt"]}`, list("."))
		b.ask(rules, denied, read("none.txt"))
		b.ask(rules, denied, read("link"))
		b.ask(rules, denied, read("view.txt"))
		b.ask(rules, `{"ok":"old"}`, read("read.txt"))
		b.ask(rules, denied, write("a.txt"), write("none.txt"), write("link"), write("view.txt"), write("read.txt"))
		if got := b.read("ws/a.txt") + b.read("ws/none.txt") + b.read("ws/view.txt") + b.read("ws/read.txt"); got != "newoldoldold" {
			b.Errorf("the files hold %q", got)
		}
	})
}

func TestValues(t *testing.T) {
	inBothModes(t, func(b bench) {
		b.Setenv("XDG_STATE_HOME", b.top+"/state")
		get, set := request("kv_get", "key", "k"), request("kv_set", "key", "k", "value", []int{1})
		b.ask("MemoryRead(*)", denied, set)
		b.ask("MemoryWrite(k) trust=0.3", denied, set)
		b.ask("MemoryRead(*)", `{"ok":null}`, get)
		b.ask("MemoryWrite(k)", `{"ok":true}`, set)
		b.ask("MemoryRead(k)", `{"ok":[1]}`, get)
		b.ask("MemoryRead(k) label=other", `{"ok":null}`, get)
		b.ask("MemoryRead(j) MemoryWrite(k)", denied, get)
		if log := b.read("state/isolate/audit.jsonl"); strings.Count(log, `"event":"violation"`) != 3 {
			b.Errorf("want three violations in the log:\n%s", log)
		}
	})
}

func TestParametersReachTheBrokerUnchanged(t *testing.T) {
	inBothModes(t, func(b bench) {
		b.Setenv("XDG_STATE_HOME", b.top+"/state")
		set := func(value string) string { return `{"method":"kv_set","params":{"key":"k","value":` + value + `}}` }
		markup := `"` + strings.Repeat("<", 200_000) + `"`
		b.ask("MemoryWrite(k) MemoryRead(k)", `{"ok":`+markup+`}`, set(markup), request("kv_get", "key", "k"))

		const deepest = 10_000 - 2 // for encoding/json, with the request around it
		deep := set(strings.Repeat("[", deepest) + strings.Repeat("]", deepest))
		if r := b.run(b.Context(), "MemoryWrite(k)", wasm.Guest{Module: b.module("proxy"), Input: []byte(deep)}); r.stdout != "{\"ok\":true}\n" {
			b.Errorf("a deep value: %q, %v", r.stdout, r.err)
		}
	})
}

func TestADeniedHostKeepsASecretOut(t *testing.T) {
	t.Setenv("TOKEN", "Made-Up-7F3A")
	inBothModes(t, func(b bench) {
		for rules, shown := range map[string]string{"env.pass=TOKEN": "made-up-7f3a.test", "env.secrets=TOKEN": "<redacted>.test"} {
			r := b.ask("NetConnect(other.test) "+rules, denied, request("net_fetch", "url", "http://Made-Up-7F3A.test"))
			if len(r.Violations) != 1 || !strings.HasPrefix(r.Violations[0].Target, shown) {
				b.Errorf("%s: %v", rules, r.Violations)
			}
		}
	})
}

func TestFetch(t *testing.T) {
	var reached atomic.Int32
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Add(1) }))
	defer other.Close()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch query := r.URL.Query(); {
		case query.Has("to"):
			http.Redirect(w, r, query.Get("to"), http.StatusFound)
		case query.Has("size"):
			size, _ := strconv.Atoi(query.Get("size"))
			fmt.Fprint(w, strings.Repeat("x", size))
		case query.Has("hang"):
			<-r.Context().Done()
		default:
			w.WriteHeader(http.StatusTeapot)
			fmt.Fprintf(w, "%s %s", r.Method, body)
		}
	}))
	defer server.Close()
	const blocked = `{"error":"SSRF blocked: `
	fetch := func(query string) string { return request("net_fetch", "url", server.URL+query) }
	listed := "NetConnect(" + server.Listener.Addr().String() + ")"
	allowed := listed + " network.allow_private=true"
	inBothModes(t, func(b bench) {
		r := b.ask(allowed, `{"ok":{"status":418,"body":"POST <hi>"}}`, request("net_fetch", "url", server.URL, "method", "post", "body", "<hi>"))
		if len(r.Connections) != 1 || r.Connections[0].Host != "127.0.0.1" {
			b.Errorf("connections: %v", r.Connections)
		}
		b.ask("", denied, fetch(""))
		b.ask(allowed+" trust=0.3", denied, fetch(""))
		b.ask(listed, blocked, fetch(""))
		b.ask(allowed+" network.deny=localhost", denied, fetch(""))
		named := strings.Replace(server.Listener.Addr().String(), "127.0.0.1", "localhost", 1)
		byName := request("net_fetch", "url", "http://"+named)
		for rules, refusal := range map[string]string{"NetConnect(*)": blocked, "": denied} {
			if r := b.ask(rules, refusal, byName); !strings.HasSuffix(r.Violations[0].Hint, "--allow-private --allow-host "+server.Listener.Addr().String()) {
				b.Errorf("under %q, violations: %v", rules, r.Violations)
			}
		}
		b.ask("NetConnect(*) network.allow_private=true", blocked, fetch(""))
		b.ask(allowed, `{"ok":{"status":418`, fetch("?to=/"))
		b.ask(allowed, blocked, fetch("?to="+other.URL))
		b.ask(allowed, blocked, request("net_fetch", "url", "file://$WS/a.txt"))
		b.ask(allowed, `{"ok":{"status":200,"body":"xxx`, request("net_fetch", "url", server.URL+"?size=1000000"))
		b.ask(allowed, `{"error":"net_fetch failed: the body is larger than 10 MiB`, fetch("?size=10485761"))
		if r := b.ask(allowed+" wasm.timeout=100ms", "", fetch("?hang")); !errors.Is(r.err, wasm.ErrTimeout) {
			b.Errorf("a blocked fetch: %v", r.err)
		}
	})
	if reached.Load() != 0 {
		t.Error("a redirect reached a host that is not listed")
	}
}

func TestShellExec(t *testing.T) {
	t.Setenv("WASM_TEST", "made-up-secret")
	exec := func(command string, args ...string) string {
		return request("shell_exec", "command", command, "args", args)
	}
	const fails = `{"ok":{"exit_code":1,"stdout":""`
	b := newBench(t, false)
	b.write("ws/sub/b.md", "beta")
	b.write("ws/sub/.env", "made up")
	b.ask("ShellExec(echo)", `{"ok":{"exit_code":0,"stdout":"$HOME; id\n","stderr":""}}`, exec("echo", "$HOME;", "id"))
	b.ask("ShellExec(echo)", denied, exec("cat"))
	b.ask("ShellExec(echo) trust=0.3", denied, exec("echo"))
	b.ask("ShellExec(absent)", `{"error":"shell_exec failed: absent: command not found`, exec("absent"))
	b.ask("ShellExec(env)", `{"ok":{"exit_code":126`, exec("env", "echo"))
	if r := b.ask("ShellExec(*)", denied, exec("rm", "-rf", "$WS/absent")); !r.violated("dangerous_command") {
		t.Errorf("violations: %v", r.Violations)
	}

	b.ask("ShellExec(printenv)", fails, exec("printenv", "WASM_TEST"))
	b.ask("ShellExec(printenv) env.secrets=WASM_TEST", `{"ok":{"exit_code":0,"stdout":"<redacted>\n"`, exec("printenv", "WASM_TEST"))

	b.ask("ShellExec(cat) FileRead($WS/**)", `{"ok":{"exit_code":0,"stdout":"alpha"`, exec("cat", "a.txt"))
	b.ask("ShellExec(cat) FileRead($WS/sub/**)", `{"ok":{"exit_code":0,"stdout":"made up"`, exec("cat", "sub/.env"))
	for _, rules := range []string{"", "FileRead($WS/sub/**)", "FileRead($WS/*.md)", "FileRead($WS)", "FileWrite($WS/**)", "FileRead($WS/**) hide=a.txt"} {
		b.ask("ShellExec(cat) "+rules, fails, exec("cat", "$WS/a.txt"))
	}
	if r := b.ask("ShellExec(cat) FileRead($WS/sub/**) hide=.env", `{"ok":`, exec("cat", "sub/.env", "sub/b.md")); !strings.Contains(r.stdout, `"stdout":"beta"`) {
		t.Errorf("got %s", r.stdout)
	}
	b.ask("ShellExec(touch) FileRead($WS/**)", fails, exec("touch", "no"))
	b.ask("ShellExec(touch) FileRead($WS/**) FileWrite($WS/sub/**)", fails, exec("touch", "sub/yes", "no"))
	if _, err := os.Stat(b.ws + "/no"); err == nil {
		t.Error("a command wrote outside the guest's grants")
	}
	_, err := os.Stat(b.ws + "/sub/yes")
	b.must(err)
	if r := b.ask("ShellExec(sleep) wasm.timeout=100ms", "", exec("sleep", "60")); !errors.Is(r.err, wasm.ErrTimeout) {
		t.Errorf("a blocked command: %v", r.err)
	}
}

func TestChildren(t *testing.T) {
	const parent = "AgentSpawn AgentMessage(kid) trust=0.9 FileRead($WS/*.txt)"
	spawn := func(module, capabilities string) string {
		return request("agent_spawn", "manifest", fmt.Sprintf("name = 'kid'\nmodule = '%s'\ncapabilities = [%s]", module, capabilities))
	}
	send := func(message any) string { return request("agent_send", "target", "kid", "message", message) }
	inBothModes(t, func(b bench) {
		b.write("ws/proxy.wasm", string(b.module("proxy")))
		b.write("ws/unruly.wasm", string(b.module("unruly")))
		b.write("outside/proxy.wasm", string(b.module("proxy")))
		b.ask(parent, `{"ok":{"id":"`, spawn("wasm:proxy.wasm", ""))
		b.ask("trust=0.9", denied, spawn("proxy.wasm", ""))
		b.ask("AgentSpawn", denied, spawn("proxy.wasm", ""))
		b.ask(parent, denied, spawn("proxy.wasm", "'FileRead($WS/**)'"))
		b.ask(parent, denied, spawn("proxy.wasm", "'ShellExec(ls)'"))
		b.ask(parent, denied, spawn("$TOP/outside/proxy.wasm", ""))
		b.ask(parent, `{"error":"agent_spawn failed: a.txt: not a WebAssembly binary`, spawn("a.txt", ""))
		b.ask(parent, `{"error":"agent_send failed: there is no child`, send("hi"))
		b.ask("AgentSpawn trust=0.9", denied, spawn("proxy.wasm", ""), send("hi"))
		b.ask(parent, `{"ok":"hi"}`, spawn("proxy.wasm", ""), send("hi"))
		b.ask(parent, `{"ok":{"ok":"alpha"}}`, spawn("proxy.wasm", "'FileRead(a.txt)'"), send(read("a.txt")))
		if r := b.ask(parent, `{"ok":`+denied, spawn("proxy.wasm", ""), send(read("a.txt"))); !r.violated("FileRead") {
			b.Errorf("violations: %v", r.Violations)
		}
		b.ask(parent, `{"error":"agent_send failed: ABI violation`, spawn("unruly.wasm", ""), send("hi"))
		if r := b.ask(parent, "", spawn("unruly.wasm", ""), send(0)); !errors.Is(r.err, wasm.ErrFuelExhausted) || *r.FuelConsumed != 10_000_000 {
			b.Errorf("a child that loops: %v", r.err)
		}
		if r := b.ask(parent+" wasm.fuel=0 wasm.timeout=300ms", "", spawn("unruly.wasm", ""), send(0)); !errors.Is(r.err, wasm.ErrTimeout) {
			b.Errorf("a child that loops: %v", r.err)
		}
	})
}

func TestSkillFolder(t *testing.T) {
	inBothModes(t, func(b bench) {
		b.write("ws/skill/main.wasm", string(b.module("proxy")))
		b.write("ws/skill/skill.toml", "[runtime]\nentry = 'main.wasm'\n[requirements]\ncapabilities = ['FileRead(a.txt)', 'EnvRead(ASKED)']\n")
		const wide = "FileRead($WS/**) env.set=ASKED=yes env.set=OTHER=no"
		for input, want := range map[string]string{
			read("a.txt"):                        `{"ok":"alpha"}`,
			read("skill/skill.toml"):             denied,
			request("env_read", "name", "ASKED"): `{"ok":"yes"}`,
			request("env_read", "name", "OTHER"): denied,
		} {
			if r := b.run(b.Context(), wide, wasm.Guest{Path: "skill", Input: []byte(input)}); !strings.HasPrefix(r.stdout, want) {
				b.Errorf("%s: got %s, %v", input, r.stdout, r.err)
			}
		}
		if r := b.run(b.Context(), "EnvRead(*)", wasm.Guest{Path: "skill"}); r.err != nil || r.Status != "denied" || len(r.Violations) != 1 || r.stderr != "" {
			b.Errorf("%+v", r.Report)
		}
		b.write("ws/main.wasm", string(b.module("proxy")))
		b.write("ws/skill/skill.toml", "[runtime]\nentry = '../main.wasm'\n")
		if r := b.run(b.Context(), "", wasm.Guest{Path: "skill"}); r.ExitCode != 125 || !strings.Contains(r.Error, "escapes") {
			b.Errorf("%+v", r.Report)
		}
	})
}
