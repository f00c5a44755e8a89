//go:build agents

package agents

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// apiHosts are those that the mock stands in for.
var apiHosts = []string{
	"api.anthropic.com", "platform.claude.com",
	"api.openai.com", "auth.openai.com", "chatgpt.com",
	"generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com", "www.googleapis.com",
}

// lastWords are what the model says once it has the result of every command.
const lastWords = "ThatWasAll"

// An api plays a model that asks for some shell commands, one after another.
type api struct {
	// address is its own on the loopback, so that each can have port 443.
	address  string
	commands []string

	mu sync.Mutex
	// results has what came back for each command, by its index.
	results map[int]string
	// logins has the value of each authentication header that came with a turn.
	logins map[string]bool
}

var started atomic.Int32

func startAPI(t *testing.T, authorityFile string, commands []string) *api {
	a := &api{address: fmt.Sprint("127.0.2.", started.Add(1)), commands: commands, results: map[int]string{}, logins: map[string]bool{}}
	routes := http.NewServeMux()
	a.serveAnthropic(routes)
	a.serveOpenAI(routes)
	a.serveGoogle(routes)
	server := &http.Server{
		ErrorLog:  log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{newCertificate(t, authorityFile)}},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			t.Log(r.Method, r.Host, r.URL.Path)
			routes.ServeHTTP(w, r)
		}),
	}
	l, err := net.Listen("tcp", a.address+":443")
	must(t, err)
	go func() { _ = server.ServeTLS(l, "", "") }()
	t.Cleanup(func() { server.Close() })
	return a
}

// next notes the login of a turn, and returns the first command that has no result yet.
func (a *api) next(r *http.Request) (id, command string, found bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, name := range []string{"Authorization", "X-Api-Key", "X-Goog-Api-Key"} {
		if value := r.Header.Get(name); value != "" {
			a.logins[strings.TrimPrefix(value, "Bearer ")] = true
		}
	}
	if i := len(a.results); i < len(a.commands) {
		return fmt.Sprint("call_", i), a.commands[i], true
	}
	return "", "", false
}

// answered notes the result of the call that has an id from [api.next].
func (a *api) answered(id string, result json.RawMessage) {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, number, _ := strings.Cut(id, "call_")
	if i, err := strconv.Atoi(number); err == nil {
		a.results[i] = string(result)
	}
}

// object is JSON that the mock sends.
type object = map[string]any

func encoded(value any) string {
	data, _ := json.Marshal(value) // maps and strings always encode
	return string(data)
}

// sendEvents answers with server-sent events, each named by its type if it has one.
func sendEvents(w http.ResponseWriter, events ...object) {
	w.Header().Set("Content-Type", "text/event-stream")
	for _, e := range events {
		if name, ok := e["type"]; ok {
			fmt.Fprintf(w, "event: %s\n", name)
		}
		fmt.Fprintf(w, "data: %s\n\n", encoded(e))
	}
}

func reply(value any) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, encoded(value))
	}
}

// newCertificate returns one for all of apiHosts, and writes its authority to a file.
func newCertificate(t *testing.T, authorityFile string) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	from, until := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	authority := &x509.Certificate{NotBefore: from, NotAfter: until, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	authority.Subject.CommonName = "mock authority"
	der, err := x509.CreateCertificate(rand.Reader, authority, authority, key.Public(), key)
	must(t, err)
	must(t, os.WriteFile(authorityFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644))
	leaf := &x509.Certificate{NotBefore: from, NotAfter: until, DNSNames: apiHosts}
	leaf.Subject.CommonName = "mock"
	der, err = x509.CreateCertificate(rand.Reader, leaf, authority, key.Public(), key)
	must(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}
