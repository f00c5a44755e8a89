package sshagent

import (
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestOnlyTheHarmlessPartOfTheConfigIsCopied(t *testing.T) {
	home := t.TempDir()
	if err := os.CopyFS(home+"/.ssh", fstest.MapFS{
		"conf.d/work": {Data: []byte("Host work\nHostName=git.example.com\n")},
		"inner":       {Data: []byte("Port 2222\nHost *\nUser wrong\nInclude inner\n")},
	}); err != nil {
		t.Fatal(err)
	}
	c := configCopy{home: home, read: func(path string) string { return string(must(os.ReadFile(path))) }}
	c.add(`Include conf.d/*
User me
# User commented
Host a b
  ProxyCommand connect --password made-up
  SetEnv TOKEN=made-up
  IdentityFile "~/.ssh/id work"
  Include ~/.ssh/inner
Match exec "true"
  User wrong
`, "*")
	want := "Host work\n\thostname git.example.com\nHost *\n\tuser me\nHost a b\n\tidentityfile \"~/.ssh/id work\"\nHost a b\n\tport 2222\n"
	if c.text.String() != want || !slices.Equal(c.keys, []string{home + "/.ssh/id work"}) {
		t.Errorf("the keys are %q, and the text is:\n%s", c.keys, &c.text)
	}
}

func TestOnlyAPublicKeyIsCopied(t *testing.T) {
	const key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
	for text, want := range map[string]string{key + " me@example.com\nmore": key + "\n", "password AAAA": "", "-----BEGIN OPENSSH PRIVATE KEY-----": "", "": ""} {
		if got := publicKey(text); got != want {
			t.Errorf("%q: got %q", text, got)
		}
	}
}

func FuzzConfigCopy(f *testing.F) {
	f.Add("Host a\nUser=b\nMatch all\nLocalCommand c\n")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(strings.ToLower(text), "include") {
			return // it would search the host's folders
		}
		var c configCopy
		c.add(text, "*")
		for line := range strings.Lines(c.text.String()) {
			if keyword := strings.Fields(line)[0]; keyword != "Host" && !slices.Contains(copiedKeywords[:], keyword) {
				t.Fatalf("%q was copied", line)
			}
		}
	})
}
