package sshagent

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/policy"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newAgent returns an Agent whose audit log is at log, which may be "off".
func newAgent(t testing.TB, log string) *Agent {
	p := must(policy.Default().With(policy.Setting{Key: "audit.path", Value: log}))
	a := &Agent{recorder: record.New(p, func(string) {})}
	if err := a.recorder.Open(p, nil, nil); err != nil {
		t.Fatal(err)
	}
	return a
}

// connect returns a client of a, behind which is a keyring that holds key.
func connect(t *testing.T, a *Agent, key any) (client agent.ExtendedAgent, keyring agent.Agent) {
	keyring = agent.NewKeyring()
	if err := keyring.Add(agent.AddedKey{PrivateKey: key}); err != nil {
		t.Fatal(err)
	}
	inside, ours := net.Pipe()
	upstream, outside := net.Pipe()
	t.Cleanup(func() { inside.Close(); upstream.Close() })
	go func() { _ = agent.ServeAgent(keyring, outside) }()
	go a.relay(ours, upstream)
	return agent.NewClient(inside), keyring
}

func TestOnlyListingAndSigningReachTheAgent(t *testing.T) {
	log := t.TempDir() + "/audit.jsonl"
	a := newAgent(t, log)
	client, keyring := connect(t, a, must(rsa.GenerateKey(rand.Reader, 2048)))
	key := must(client.List())[0]
	_, other, _ := ed25519.GenerateKey(rand.Reader)
	_, extensionErr := client.Extension("query", nil)
	for name, err := range map[string]error{
		"add": client.Add(agent.AddedKey{PrivateKey: other}), "add for a time": client.Add(agent.AddedKey{PrivateKey: other, LifetimeSecs: 9}),
		"remove": client.Remove(key), "remove all": client.RemoveAll(), "lock": client.Lock([]byte("x")), "extension": extensionErr,
	} {
		if err == nil {
			t.Errorf("%s succeeded", name)
		}
	}
	if violations, _ := a.recorder.Between(); len(violations) != 3 || len(must(keyring.List())) != 1 {
		t.Errorf("the keys are %v, after %v", must(keyring.List()), violations)
	}

	for range 2 {
		signature := must(client.SignWithFlags(key, []byte("data"), agent.SignatureFlagRsaSha512))
		if err := key.Verify([]byte("data"), signature); err != nil || signature.Format != ssh.KeyAlgoRSASHA512 {
			t.Errorf("a signature in the format %s: %v", signature.Format, err)
		}
	}
	if _, err := client.Sign(must(ssh.NewPublicKey(other.Public())), nil); err == nil {
		t.Error("a key that the agent lacks has signed")
	}
	text := string(must(os.ReadFile(log)))
	if strings.Count(text, `"ssh_signature"`) != 2 || strings.Count(text, ssh.FingerprintSHA256(key)) != 2 {
		t.Errorf("the log is:\n%s", text)
	}
}

func TestNoSignatureGoesUnlogged(t *testing.T) {
	_, private, _ := ed25519.GenerateKey(rand.Reader)
	for name, spoil := range map[string]func(a *Agent, log string){
		"too many":   func(a *Agent, _ string) { a.signatures.Store(maxSignatures) },
		"broken log": func(_ *Agent, log string) { _, _ = os.Remove(log), os.Mkdir(log, 0o700) },
	} {
		log := t.TempDir() + "/audit.jsonl"
		a := newAgent(t, log)
		client, _ := connect(t, a, private)
		key := must(client.List())[0]
		must(client.Sign(key, nil))
		spoil(a, log)
		if _, err := client.Sign(key, nil); err == nil {
			t.Errorf("%s: it was signed", name)
		}
	}
}

// The agent behind the relay signs whatever it gets.
func FuzzRelay(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x01\x0b\x00\x00\x00\x01\x13"))
	f.Add([]byte("\x00\x00\x00\x16\x0d\x00\x00\x00\x00\x00\x00\x00\x0dSSHSIG\x00\x00\x00\x03git"))
	f.Add([]byte("\x00\x00\x00\x1d\x1b\x00\x00\x00\x18" + sessionBind))
	type duplex struct {
		io.Reader
		io.Writer
	}
	f.Fuzz(func(t *testing.T, requests []byte) {
		var passed bytes.Buffer
		answers := strings.NewReader(strings.Repeat("\x00\x00\x00\x01\x0e", len(requests)))
		newAgent(t, "off").relay(duplex{bytes.NewReader(requests), io.Discard}, duplex{answers, &passed})
		for passed.Len() > 0 {
			m := must(readMessage(&passed))
			if m[0] != listRequest && m[0] != signRequest && !bytes.HasPrefix(m, []byte("\x1b\x00\x00\x00\x18"+sessionBind)) {
				t.Fatalf("the agent got %q", m)
			}
		}
	})
}
