package wasm_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/wasm"
)

// narrower makes one request as a guest that has chosen its grant beneath the parent's rules.
// It returns the reply and the notices.
type narrower func(b bench, parent, grant, request string) string

var narrowers = map[string]narrower{
	"skill": func(b bench, parent, grant, request string) string {
		b.write("ws/skill/main.wasm", string(b.module("proxy")))
		b.write("ws/skill/skill.toml", b.expand(fmt.Sprintf("runtime.entry = 'main.wasm'\nrequirements.capabilities = [%q]", grant)))
		return b.reply(b.policy(parent), wasm.Guest{Path: "skill"}, request)
	},
	"spawned guest": func(b bench, parent, grant, message string) string {
		b.write("ws/proxy.wasm", string(b.module("proxy")))
		return b.reply(b.policy(parent+" AgentSpawn AgentMessage(kid) trust=0.9"), wasm.Guest{Module: b.module("proxy")},
			request("agent_spawn", "manifest", fmt.Sprintf("name = 'kid'\nmodule = 'proxy.wasm'\ncapabilities = [%q]", grant)),
			request("agent_send", "target", "kid", "message", message))
	},
	"child policy": func(b bench, parent, grant, request string) string {
		return b.reply(b.child(b.policy(parent), grant), wasm.Guest{Module: b.module("proxy")}, request)
	},
	"grandchild policy": func(b bench, parent, grant, request string) string {
		return b.reply(b.child(b.child(b.policy(parent), grant), grant), wasm.Guest{Module: b.module("proxy")}, request)
	},
}

func (b bench) child(parent *policy.Policy, grants ...string) *policy.Policy {
	b.Helper()
	list, _ := json.Marshal(grants)
	p, err := parent.NarrowJSON([]byte(b.expand(`{"capabilities": ` + string(list) + `}`)))
	b.must(err)
	return p
}

// reply makes the requests in turn, and returns the last reply with the notices after it.
func (b bench) reply(p *policy.Policy, g wasm.Guest, requests ...string) string {
	b.Helper()
	var stdout, notices bytes.Buffer
	g.Input, g.Stdout = []byte("[\n"+b.expand(strings.Join(requests, "\n,\n"))+"\n]"), &stdout
	opts := []wasm.Option{wasm.WithDir(b.ws), wasm.WithNotices(func(text string) { notices.WriteString(text) })}
	if b.inProcess {
		opts = append(opts, wasm.InProcess())
	}
	_, err := wasm.Run(b.Context(), p, g, opts...)
	b.must(err)
	return stdout.String() + notices.String()
}

// wants fails unless a reply holds one of the texts.
func (b bench) wants(reply string, texts ...string) {
	b.Helper()
	for _, text := range texts {
		if strings.Contains(reply, b.expand(text)) {
			return
		}
	}
	b.Errorf("got %s\nwant one of %q", reply, texts)
}

// A path that the sandbox does not show is missing. Without a sandbox it is denied.
var unshown = []string{"no such file", "outside the sandbox"}

func TestNamingAFolderGainsNothingUnderAGrantOfEverything(t *testing.T) {
	for name, ask := range narrowers {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, func(b bench) {
				b.write("home/secret", "made up")
				secret := read("$TOP/home/secret")
				b.wants(ask(b, "FileRead(*) FileRead($TOP/home/**)", "FileRead($TOP/home/secret)", secret), `{"ok":"made up"}`)
				for _, grant := range []string{"FileRead($TOP/home/secret)", "FileRead($TOP/home/s*)", "FileRead($TOP/**)"} {
					b.wants(ask(b, "FileRead(*)", grant, secret), unshown...)
				}
				b.wants(ask(b, "FileRead(/**)", "FileRead($TOP/home/**)", secret), unshown...)
				for _, grant := range []string{"FileRead($TOP/**)", "FileRead($WS/**)", "FileRead($WS/a.txt)"} {
					b.wants(ask(b, "FileRead(*)", grant, read("a.txt")), `{"ok":"alpha"}`)
				}

				const grant = "FileWrite($TOP/home/**)"
				b.wants(ask(b, "FileWrite(*) "+grant, grant, write("$TOP/home/made")), `{"ok":true}`)
				b.wants(ask(b, "FileWrite(*)", grant, write("$TOP/home/secret")), "outside the sandbox")
				b.wants(ask(b, "FileWrite(*) FileRead($TOP/home/*)", grant, write("$TOP/home/secret")), "outside the sandbox")
				b.wants(ask(b, "FileWrite(*)", "FileWrite($TOP/**)", write("made")), `{"ok":true}`)
				if got := b.read("home/secret") + b.read("home/made") + b.read("ws/made"); got != "made upnewnew" {
					b.Errorf("the files hold %q", got)
				}
			})
		})
	}
}

func TestWhatAGrantOfEverythingStillShows(t *testing.T) {
	b := newBench(t, false)
	b.write("home/secret", "made up")
	b.wants(narrowers["skill"](b, "FileRead(*)", "FileRead(/usr/bin/**)", list("/usr/bin")), `"env"`)
	b.wants(narrowers["skill"](b, "FileRead(*)", "FileRead($TOP/home/*)", read("a.txt")), "show what is requested with: --ro $TOP/home")

	// What the caller adds to a child is its own word.
	p, err := b.child(b.policy("FileRead(*)"), "FileRead($WS/**)").With(policy.Setting{Key: "sandbox.read_only", Value: b.top + "/home"})
	b.must(err)
	b.wants(b.reply(p, wasm.Guest{Module: b.module("proxy")}, read("$TOP/home/secret")), `{"ok":"made up"}`)
}

func TestAChildsCommandGainsNothingUnderAGrantOfEverything(t *testing.T) {
	b := newBench(t, false)
	b.write("home/secret", "made up")
	for parent, want := range map[string]string{"FileRead(*) FileRead($TOP/home/**)": `"stdout":"made up"`, "FileRead(*)": "No such file"} {
		p := b.child(b.policy("ShellExec(cat) "+parent), "ShellExec(cat)", "FileRead($TOP/home/**)")
		b.wants(b.reply(p, wasm.Guest{Module: b.module("proxy")}, request("shell_exec", "command", "cat", "args", []string{"$TOP/home/secret"})), want)
	}
}

func TestAChildFollowsOnlyTheCallersSymlinks(t *testing.T) {
	inBothModes(t, func(b bench) {
		b.write("home/secret", "made up")
		b.write("data/real/secret", "shared")
		b.must(os.Symlink("data", b.top+"/alias"))
		proxy := wasm.Guest{Module: b.module("proxy")}
		b.wants(b.reply(b.child(b.policy("FileRead($TOP/alias/**)"), "FileRead($TOP/alias/real/**)"), proxy, read("$TOP/alias/real/secret")), `{"ok":"shared"}`)

		const grant = "FileRead($TOP/data/late/**)"
		var children []*policy.Policy
		// Under the last parent, another of its children could have made the link.
		for _, parent := range []string{"FileRead(*)", "FileRead($TOP/data/**)", "FileWrite($TOP/data/**) " + grant} {
			children = append(children, b.child(b.policy(parent), grant))
		}
		b.must(os.Symlink("../home", b.top+"/data/late"))
		secret := read("$TOP/data/late/secret")
		b.wants(b.reply(b.policy(grant), proxy, secret), `{"ok":"made up"}`)
		for _, child := range children {
			b.wants(b.reply(child, proxy, secret), append(unshown, "a symlink leads out")...)
		}
	})
}
