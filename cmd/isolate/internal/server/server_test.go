package server

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/danger"
)

func TestOnlyLoopbackIsAnAddress(t *testing.T) {
	for text, want := range map[string]string{
		"7077": "127.0.0.1:7077", ":0": "127.0.0.1:0", "localhost:1": "127.0.0.1:1", "[::1]:80": "[::1]:80", "127.0.0.2:9": "127.0.0.2:9",
		"0.0.0.0:80": "", "[::]:80": "", "192.0.2.1:80": "", "example.com:80": "", "127.0.0.1": "", "127.0.0.1:65536": "", "": "",
	} {
		if got, err := ParseAddress(text); (err != nil) != (want == "") || err == nil && got.String() != want {
			t.Errorf("%q gives %v, %v; want %q", text, got, err, want)
		}
	}
}

func TestEventsNeverDivideACharacter(t *testing.T) {
	const text = "aé日🙂z🙂"
	for size := 1; size <= len(text); size++ {
		var events []string
		w := outputWriter{send: func(text string) { events = append(events, text) }}
		for chunk := range slices.Chunk([]byte(text), size) {
			if _, err := w.Write(chunk); err != nil {
				t.Fatal(err)
			}
		}
		if strings.Join(events, "") != text || slices.ContainsFunc(events, func(e string) bool { return !utf8.ValidString(e) }) {
			t.Errorf("writes of %d bytes give %q", size, events)
		}
	}
}

func TestTheCommandOfARefusalCanBeAllowed(t *testing.T) {
	for _, target := range []string{"build", "a b", "it's", "", "$HOME", "*", "~", "a\nb", "é", `\`} {
		argv := []string{"rm", "-rf", "x", target}
		if len((danger.Scanner{}).Argv(argv).Blocking) == 0 {
			t.Fatalf("%q is not refused", argv)
		}
		if blocking := (danger.Scanner{AllowCommands: []string{danger.ShellText(argv)}}).Argv(argv).Blocking; len(blocking) > 0 {
			t.Errorf("%s does not allow %q", danger.ShellText(argv), argv)
		}
	}
}

func TestContentInPiecesIsTheWhole(t *testing.T) {
	content := strings.Repeat("a\x00é🙂\"", 30_000)
	for _, as := range []encoding{asText, asBase64} {
		var got strings.Builder
		writeContent(&got, content, as)
		if want, _ := encode(as.encode(content)); `"`+got.String()+"\"\n" != string(want) {
			t.Errorf("%s: the pieces differ from the whole", as)
		}
	}
}

func TestALargeBodyIsHeldOnlyInItsTurn(t *testing.T) {
	queue := warm.NewQueue(1, 0)
	web := httptest.NewServer(queued(queue, func(w http.ResponseWriter, r *http.Request) error {
		body, err := readBody(w, r, largeBody)
		if err != nil {
			return err
		}
		return answer(w, http.StatusOK, len(body))
	}))
	defer web.Close()
	want := func(size, status int, text string) {
		t.Helper()
		// The second reader hides the length, so that the body is sent in chunks.
		for _, body := range []io.Reader{bytes.NewReader(make([]byte, size)), io.MultiReader(bytes.NewReader(make([]byte, size)))} {
			response, err := web.Client().Post(web.URL, "", body)
			if err != nil {
				t.Fatal(err)
			}
			got, _ := io.ReadAll(response.Body)
			if response.Body.Close(); response.StatusCode != status || !strings.Contains(string(got), text) {
				t.Errorf("%d bytes: got %s: %s", size, response.Status, got)
			}
		}
	}
	leave, err := queue.Enter(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	want(100, http.StatusOK, "100")
	want(9<<20, http.StatusTooManyRequests, "too many calls")
	leave()
	want(9<<20, http.StatusOK, "9437184")
	want(freeBody, http.StatusOK, "65536")
}
