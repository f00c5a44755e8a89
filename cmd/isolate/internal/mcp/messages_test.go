package mcp

import (
	"bufio"
	"encoding/json"
	"io"
	"strings"
	"testing"
)

// filter returns what the SDK gets of input, and what the client is told meanwhile.
func filter(t *testing.T, input string, limit int) (passed, answered string) {
	t.Helper()
	var answers strings.Builder
	data, err := io.ReadAll(&incoming{from: bufio.NewReaderSize(strings.NewReader(input), 64), answers: &answers, limit: limit})
	if err != nil {
		t.Fatal(err)
	}
	return string(data), answers.String()
}

func TestALongMessageIsAnsweredAndPassedOver(t *testing.T) {
	params := `"params":{"id":1,"text":"` + strings.Repeat("x", 5000) + `","id":2}`
	for message, id := range map[string]string{
		`{"jsonrpc":"2.0","id":7,"method":"tools/call",` + params + `}`:     `7`,
		`{"method":"tools/call",` + params + `,"jsonrpc":"2.0","id":"a b"}`: `"a b"`,
		`{` + params + `, "id": 9, "jsonrpc": "2.0"}`:                       `9`,
		`{"method":"tools/call",` + params + `}`:                            `null`,
	} {
		passed, answered := filter(t, "{}\n"+message+"\n[]\n", 200)
		if passed != "{}\n[]\n" || !strings.Contains(answered, `"id":`+id+`,"error"`) {
			t.Errorf("id %s: passed %.50q, and answered %q", id, passed, answered)
		}
	}
}

func FuzzIncoming(f *testing.F) {
	f.Add(`{"id":01,"params":"` + strings.Repeat("x", 100) + "\"}\n{}")
	f.Fuzz(func(t *testing.T, input string) {
		const limit = 80
		var want string
		for line := range strings.Lines(input) {
			if len(line) <= limit {
				want += line
			}
		}
		passed, answered := filter(t, input, limit)
		for line := range strings.Lines(answered) {
			if !json.Valid([]byte(line)) {
				t.Errorf("answered %q", line)
			}
		}
		if passed != want {
			t.Errorf("passed %q, want %q", passed, want)
		}
	})
}
