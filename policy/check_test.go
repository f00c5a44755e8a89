package policy

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"

	"github.com/isolate/isolate/report"
)

func TestGrantsMatch(t *testing.T) {
	tested := map[Kind]bool{}
	for _, c := range []struct{ grant, allowed, denied string }{
		{"FileRead(*)", "/ /a/b", "a /a/../b"},
		{"FileRead(/data/*)", "/data/a /data/.a", "/data /data/a/b /data/../etc"},
		{"FileWrite(/data/**)", "/data /data/a/b", "/database /data/../etc /data/a/../b"},
		{"FileRead(/a/**/b/*.c)", "/a/b/x.c /a/x/y/b/z.c", "/a/xb/x.c /a/b/x/y.c"},
		{`FileRead(/a/\*[x]?)`, "/a/*[x]?", "/a/b[x]? /a/*xy"},
		{"NetConnect(*.example.com:443)", "a.example.com:443 A.b.Example.com.:443", "example.com:443 a.example.com:80 a.example.com.evil.test:443"},
		{"NetConnect(api.*)", "api.example.com:443", "www.api.test:443 api.example.com:22"},
		{"NetConnect(api.*.com)", "api.example.com", "api.example.test"},
		{"NetConnect(*)", "a.test:22 [2001:db8::1]:1", "a.test:0 * a.test:*"},
		{"NetListen(8080)", "8080", "80 x"},
		{"ToolInvoke(file_*)", "file_read", "shell"},
		{"LlmQuery(m*)", "m1/x", "x"},
		{"LlmMaxTokens(1000)", "0 1000", "1001 -1 NaN x"},
		{"EconSpend(2.5)", "2.5 0.01", "2.51 -3 Inf"},
		{"AgentMessage(a*)", "ab", "b"}, {"AgentKill(a)", "a", "ab"},
		{"MemoryRead(self.*)", "self.a", "other.a"}, {"MemoryWrite(a)", "a", "b"},
		{"ShellExec(git)", "git", "/tmp/git ./git gitk"},
		{"ShellExec(/usr/bin/*)", "/usr/bin/git", "/usr/bin/../../tmp/x git"},
		{"EnvRead(A_*)", "A_B", "B PATH"},
		{"OfpConnect(p*)", "peer", "x"}, {"EconTransfer(bob)", "bob", "eve"},
		{grant: "ToolAll"}, {grant: "AgentSpawn"}, {grant: "OfpDiscover"}, {grant: "OfpAdvertise"}, {grant: "EconEarn"},
	} {
		grant := must(ParseCapability(c.grant))
		equal(t, grant.String(), c.grant)
		tested[grant.Kind] = true
		none, p := with("trust=1").Guest(), with("trust=1", "capabilities="+c.grant).Guest()
		for value := range strings.SplitSeq(c.allowed, " ") {
			request := Capability{grant.Kind, value}
			if v := p.Check(request); !v.Allowed || v.Rule != "granted by "+c.grant || none.Check(request).Allowed {
				t.Errorf("%s should be allowed by %s alone: %+v", request, c.grant, v)
			}
		}
		for _, value := range strings.Fields(c.denied) {
			if p.Check(Capability{grant.Kind, value}).Allowed {
				t.Errorf("%s allows %q", c.grant, value)
			}
		}
	}
	equal(t, len(tested), 21)
	equal(t, with("capabilities=ToolAll").Check(Capability{ToolInvoke, "any"}).Allowed, true)
	equal(t, with("capabilities=FileWrite(/a)").Guest().Check(Capability{FileRead, "/a"}).Allowed, false)
}

func TestBadCapabilities(t *testing.T) {
	for text, want := range map[string]string{
		"FileRead": "needs a value", "FileRead(/a": "does not end", "ToolAll(x)": "takes no value",
		"FileRead(/a/*/../b)": "after a wildcard", "ShellExec(/bin/../x)": `".."`, "NetListen(70000)": "too large",
		"EconSpend(NaN)": "not a number", "LlmMaxTokens(-1)": "negative", "EnvRead(A B)": "not one variable",
	} {
		_, err := ParseCapability(text)
		wantError(t, err, want)
	}
}

func TestRings(t *testing.T) {
	for trust, ring := range map[string]int{"1": 1, "0.8": 1, "0.799": 2, "0.6": 2, "0.599": 3, "0": 3} {
		p := with("trust="+trust, "sandbox.read_write=/a", "network.allow=*", "network.host_ports=1", "capabilities=AgentSpawn")
		equal(t, p.Ring(), ring)
		equal(t, p.Check(Capability{Kind: AgentSpawn}).Allowed, ring == 1)
		for _, c := range []Capability{{FileWrite, "/a/b"}, {NetConnect, "a.test:1"}, {ShellExec, "ls"}} {
			v := p.Check(c)
			equal(t, []bool{v.Allowed, v.Kind != report.KindRing}, []bool{ring < 3, ring < 3})
		}
		equal(t, p.Check(Capability{FileRead, "/a/b"}).Allowed && p.CheckCommand("grep").Allowed, true)
		equal(t, p.CheckCommand("/bin/bash").Allowed, ring < 3)
		equal(t, p.Network().Empty(), ring == 3)
		equal(t, must(p.Mounts()), []Mount{{Path: "/a", Writable: ring < 3}})
	}
}

func TestTheSuggestedFlagWorks(t *testing.T) {
	p := must(with("files=none:*.key", "sandbox.read_only=/ws/docs", "hide=.env", "capabilities=ShellExec(git)").Rooted("/ws"))
	flagKeys := map[string]string{
		"--ro": "sandbox.read_only", "--rw": "sandbox.read_write", "--file": "files", "--env": "env.pass",
		"--allow-host": "network.allow", "--publish": "network.publish", "--grant": "capabilities",
	}
	for request, want := range map[Capability]string{
		{FileRead, "/data/a b*"}:   "--ro '/data/a b*'",
		{FileWrite, "/ws/docs/a"}:  "--rw /ws/docs/a",
		{FileRead, "/ws/[a].key"}:  `--file 'read:/\[a].key'`,
		{FileRead, "/ws/.env"}:     "",
		{EnvRead, "TOKEN"}:         "--env TOKEN",
		{NetConnect, "A.test:443"}: "--allow-host a.test",
		{NetConnect, "a.test:22"}:  "--allow-host a.test:22",
		{NetListen, "80"}:          "--publish 80",
		{ShellExec, "make"}:        "--grant 'ShellExec(make)'",
	} {
		v := p.Check(request)
		equal(t, []any{v.Allowed, v.Flag}, []any{false, want})
		if flag, value, ok := strings.Cut(want, " "); ok {
			equal(t, v.Violation().Hint, "allow it with: "+want)
			equal(t, must(p.With(Setting{Key: flagKeys[flag], Value: strings.Trim(value, "'")})).Check(request).Allowed, true)
		}
	}
	equal(t, p.Check(Capability{FileWrite, "/ws/a"}).Allowed, true)
	equal(t, p.Guest().Check(Capability{FileRead, "/ws/a"}).Allowed, false)
	equal(t, with("hide=a", "sandbox.read_only=/ws").Check(Capability{FileRead, "/ws/a"}).Allowed, false)
}

func TestMounts(t *testing.T) {
	p := with(`sandbox.read_only=/b/*[x]\`, "sandbox.read_write=/b/", "sandbox.read_only=/b", "capabilities=FileRead(/a/f)", "capabilities=FileWrite(/c/**)")
	equal(t, must(p.Mounts()), []Mount{{Path: "/a/f"}, {Path: "/b", Writable: true}, {Path: `/b/*[x]\`}, {Path: "/c", Writable: true}})
	for _, pattern := range []string{"*", "/a/*", "/a/*/**", "/a/**/b"} {
		_, err := with("capabilities=FileRead(" + pattern + ")").Mounts()
		wantError(t, err, "cannot be mounted")
	}
}

func TestEnviron(t *testing.T) {
	host := []string{"PATH=/bin", "TERM=x", "AWS_KEY=1", "CI_A=2", "CI_A=3", "TOKEN=4", "B=5", "odd"}
	p := with("env.pass=CI_*", "env.secrets=TOKEN", "capabilities=EnvRead(B)", "env.set=TERM=a=b")
	equal(t, p.Environ(host), []string{"PATH=/bin", "CI_A=2", "TOKEN=4", "B=5", "TERM=a=b"})
	equal(t, Default().Guest().Environ(host), nil)
	equal(t, []bool{p.NamesVariable("TERM"), p.NamesVariable("B"), with("env.pass=*").NamesVariable("HOME")}, []bool{true, true, false})
}

func TestAllowlist(t *testing.T) {
	t.Setenv("MIRROR", "https://mirror.test:8443/simple")
	t.Setenv("EMPTY", "")
	t.Setenv("STAR", "*")
	p := parse(`[network]
allow = ["Example.COM.", "example.com:22", "*.bücher.test:*", "${MIRROR}", "*${EMPTY}", "2001:DB8:0::1", "ssh://git.test", "*:993"]
allow_private = true
resolve = {"Example.com" = "192.0.2.1"}`)
	n := p.Network()
	equal(t, n.Hosts(), []string{"example.com", "example.com:22", "*.xn--bcher-kva.test:*", "mirror.test:8443", "[2001:db8::1]", "git.test:22", "*:993"})
	equal(t, len(p.Notices()), 2)
	equal(t, []bool{n.Allows("EXAMPLE.com.", 80), n.Allows("a.BÜCHER.test", 1), n.Allows("[2001:db8::1]", 443), n.Allows("any.test", 993)}, []bool{true, true, true, true})
	equal(t, []bool{n.Allows("example.com", 8080), n.Allows("bücher.test", 1), n.Allows("a/b.bücher.test", 1), n.Allows("a.bücher.test", -1)}, make([]bool, 4))
	equal(t, []bool{n.AllowsPrivate("example.com", 22), n.AllowsPrivate("example.com", 993)}, []bool{true, false})
	addr, _ := n.Pinned("example.com.")
	equal(t, addr, netip.MustParseAddr("192.0.2.1"))
	only := with("network.allow=a.test:22").Network()
	equal(t, []bool{only.AllowsName("a.test."), only.AllowsName("x.a.test"), only.AllowsPrivate("a.test", 22)}, []bool{true, false, false})

	for entry, want := range map[string]string{
		"localhost:80": "--host-port", "192.0.2.0/24": "ranges", "git@a.test:x/y": "HOST:22", ".a.test": `"*."`, "a.test,b.test": "by itself",
		"a.test:0": "port", "a.test:": "port", "ftp://a.test": "scheme", "a..test": "each part", "${STAR}": "wildcard", "${A": "${NAME}", "fe80::1%lo": "IPv6",
	} {
		_, err := Default().With(Setting{Key: "network.allow", Value: entry})
		wantError(t, err, want)
	}
}

func TestWarnings(t *testing.T) {
	for _, grant := range []string{"NetConnect(*)", "NetConnect(api.*)", "NetConnect(*example.com)", "ShellExec(*)", "MemoryRead(*)", "EnvRead(*)", "FileWrite(/**)", "ToolAll"} {
		if got := with("capabilities=" + grant).Warnings(); len(got) != 1 || !strings.HasPrefix(got[0], grant) {
			t.Errorf("%s: got %q", grant, got)
		}
	}
	equal(t, must(Load("testdata/full.toml")).Warnings(), nil)
	equal(t, with("trust=0", "network.allow=a.test").Warnings(), []string{"NetConnect(a.test) has no effect: ring 3 may not use the network"})
}

func TestValuesThatMayBeSecretAreNeverPrinted(t *testing.T) {
	const value = "made-up-token"
	t.Setenv("TOKEN", value)
	texts := []string{string(must(json.Marshal(with("env.set=A=" + value)))), show(with("env.secrets=TOKEN"))}
	for _, toml := range []string{
		"env.secrets = ['A=" + value + "']", "env.set.A = '" + value, "env.set.'A B' = '" + value + "'",
		"network.allow = ['https://u:" + value + "@a.test']", "network.allow = ['${TOKEN}']\nenv.secrets = ['TOKEN']",
	} {
		_, err := Parse([]byte(toml))
		texts = append(texts, err.Error())
	}
	for _, text := range texts {
		if strings.Contains(text, value) {
			t.Errorf("leaked: %s", text)
		}
	}
}

func TestALongRequestIsDeniedWithoutAFlag(t *testing.T) {
	for length, wantFlag := range map[int]bool{100: true, 100_000: false} {
		v := Default().Check(Capability{Kind: MemoryRead, Value: strings.Repeat("k", length)})
		if v.Allowed || (v.Flag != "") != wantFlag {
			t.Errorf("%d characters: allowed %v, flag %.40q", length, v.Allowed, v.Flag)
		}
	}
}
