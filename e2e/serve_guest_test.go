package e2e

import (
	"encoding/base64"
	"os"
	"path"
	"testing"
)

const (
	// fibonacciModule exports run(n i32) i64.
	fibonacciModule = "AGFzbQEAAAABBgFgAX8BfgMCAQAHBwEDcnVuAAAKHwEdACAAQQJJBH4gAK0FIABBAWsQACAAQQJrEAB8Cws="
	// relayModule is a skill that passes its input to host_call, and returns the reply.
	relayModule = "AGFzbQEAAAABDAJgAn9/AX5gAX8BfwIVAQdpc29sYXRlCWhvc3RfY2FsbAAAAwMCAQAFAwEAAQccAwZtZW1vcnkCAAVhbGxvYwABB2V4ZWN1dGUAAgoPAgQAQRALCAAgACABEAAL"
)

func TestServeRunsGuests(t *testing.T) {
	t.Parallel()
	s := serve(t, "--grant", "ToolInvoke(file_read)")
	const run, fibonacci = "POST /api/wasm", `{"module": "` + fibonacciModule + `", "invoke": "run", "args": ["20"]`
	s.do(200, run, fibonacci+`}`).has("stdout", "6765\n", "fuel_consumed", "229852")
	s.do(200, run, fibonacci+`, "policy": {"wasm": {"fuel": 1000}}}`).has("status", "fuel_exhausted", "exit_code", "124")
	s.do(403, run, fibonacci+`, "policy": {"wasm": {"fuel": 0}}}`)
	s.do(200, run, `{"module": "AAAA"}`).has("exit_code", "126", "error", "compilation.*")
	for _, bad := range []string{`{}`, `{"module": "!"}`, `{"path": "/bin/true"}`, fibonacci + `, "input": {}}`} {
		s.do(400, run, bad)
	}

	must(t, os.WriteFile(s.file("f"), []byte("text"), 0o644))
	read := `"input": {"method": "fs_read", "params": {"path": "f"}}}`
	s.do(200, run, `{"module": "`+relayModule+`", `+read).has("stdout", `\{"ok":"text"\}\n`)
	// A module from a sandbox's own /tmp runs under that sandbox's policy.
	a := s.create(`{"capabilities": []}`)
	module, err := base64.StdEncoding.DecodeString(relayModule)
	must(t, err)
	s.do(200, "PUT "+a+"/file?path=/tmp/m.wasm", string(module))
	s.do(200, run, `{"path": "/tmp/m.wasm", "sandbox_id": "`+path.Base(a)+`", `+read).has("stdout", ".*Capability denied.*")
}
