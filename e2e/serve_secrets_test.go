package e2e

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"testing"
)

func TestServeTakesValuesForEachSandbox(t *testing.T) {
	t.Parallel()
	// The answer tells which value arrived, in a form that is not scrubbed.
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, strings.ToUpper(r.Header.Get("X-Api-Key")))
	}))
	defer api.Close()
	authority := t.TempDir() + "/ca.pem"
	must(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw}), 0o644))
	host := strings.Replace(api.Listener.Addr().String(), "127.0.0.1", "example.com", 1)
	cmd := isolate(t, "serve", "--credential", "KEY="+host, "--allow-private", "--allow-http", "GET ruled.test/open",
		"--resolve", "example.com=127.0.0.1", "--resolve", "ruled.test=127.0.0.1")
	cmd.Env = append(cmd.Env, "SSL_CERT_FILE="+authority, "KEY=made-up-servers", "OWN=made-up-hidden")
	s := serveWith(t, cmd)
	create := func(body string) string { return "/api/sandboxes/" + s.do(201, "POST /api/sandboxes", body).get("id") }
	ask := func(name string) string { return `curl -sS -H "X-Api-Key: $` + name + `" https://` + host }

	s.sh(create(`{}`), ask("KEY")).has("stdout", "MADE-UP-SERVERS")
	s.sh(create(`{"secrets": {"KEY": "made-up-first"}}`), ask("KEY")+"; env | grep made-up | wc -l").has("stdout", "MADE-UP-FIRST0\n")
	asCredential := `"policy": {"network": {"credentials": [{"env": "OWN", "hosts": ["` + host + `"]}]}}`
	s.sh(create(`{"secrets": {"OWN": "made-up-second"}, `+asCredential+`}`), ask("OWN")+"; env | grep made-up | wc -l").has("stdout", "MADE-UP-SECOND0\n")
	withSecret := create(`{"secrets": {"OWN": "made-up-third"}}`)
	s.sh(withSecret, `echo $OWN ${OWN^^}`).has("stdout", "<redacted> MADE-UP-THIRD\n")

	// A client's name for a value uncovers no variable of the server's.
	s.sh(create(`{"secrets": {"OWN": ""}}`), `echo "[${OWN^^}]"`).has("stdout", `\[\]\n`)
	s.do(403, "POST /api/sandboxes", `{`+asCredential+`}`)
	s.do(422, "POST /api/wasm", `{"module": "`+fibonacciModule+`", "sandbox_id": "`+path.Base(withSecret)+`"}`)
	s.do(403, "POST /api/sandboxes", `{"secrets": {"BASH_ENV": "/tmp/script"}}`)
	s.do(422, "POST /api/sandboxes", `{"secrets": {"OWN": "made-up"}, "policy": {"env": {"secrets": []}}}`)

	// A guest gets no credential.
	s.do(200, "POST /api/wasm", `{"module": "`+relayModule+`", "input": {"method": "net_fetch", "params": {"url": "https://`+host+`"}}}`).
		has("stdout", ".*a WASM guest cannot use.*\n")
	s.do(200, "POST /api/wasm", `{"module": "`+relayModule+`", "input": {"method": "net_fetch", "params": {"url": "https://ruled.test/closed"}}}`).
		has("stdout", ".*HTTP rules allow only.*\n")
}
