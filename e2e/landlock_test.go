package e2e

import (
	"os"
	"testing"
)

func TestTerminalUnderLandlock(t *testing.T) {
	term := newTerminal(t)
	term.say("isolate run --backend landlock --env 'PS1=in''side> ' -- bash --norc --noediting\n", "inside> ")
	term.say("stty size > /dev/stdout; echo $((6*7)) > /dev/tty\n", `(?s)30 100.*42.*inside> `)
	term.say("sh -c 'echo sl''eeping; exec sleep 60'\n", "sleeping")
	term.say("\x1a", `(?s)Stopped.*inside> `)
	term.say("exec sh -c 'exit 7'\n", "host> ")
	term.say("echo status $?\n", "status 7")
}

func TestServeUnderLandlock(t *testing.T) {
	t.Parallel()
	s := serveWith(t, isolate(t, "serve", "--backend", "landlock"))
	outside := t.TempDir()
	must(t, os.WriteFile(outside+"/private", []byte("host"), 0o644))
	a := s.create("")
	get, put := "GET "+a+"/file?path=", "PUT "+a+"/file?path="

	s.do(200, put+"new/deep/f", "text")
	s.sh(a, "grep -q text new/deep/f && ln -s "+outside+" out && ! cat out/private")
	s.do(200, get+"new/deep/f", "").has("content", "text")
	s.do(403, get+"out/private", "")
	s.do(403, put+"out/private", "changed")
	s.do(403, put+"out/made/f", "x")
	s.do(403, "GET "+a+"/dir?path=out", "")
	if entries, _ := os.ReadDir(outside); len(entries) != 1 || contentOf(outside+"/private") != "host" {
		t.Errorf("the folder outside has changed: %v", entries)
	}
}
