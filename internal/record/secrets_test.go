package record

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestSecretsAreNeverPrinted(t *testing.T) {
	holder := struct{ Open, closed Secrets }{Secrets{newSecret("A", false, []byte("made-up"))}, Secrets{newSecret("B", true, []byte("made-up"))}}
	encoded, err := json.Marshal(holder)
	if err != nil {
		t.Fatal(err)
	}
	printed := string(encoded)
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
		printed += fmt.Sprintf(verb, holder)
	}
	for _, spelling := range []string{"made-up", "109 97 100", "0x6d, 0x61"} {
		if strings.Contains(printed, spelling) {
			t.Errorf("leaked: %s", printed)
		}
	}
}

func TestWipeOverwritesTheValue(t *testing.T) {
	held := []byte("made-up")
	s := Secrets{newSecret("A", false, held)}
	if s.Mask("made-up") == "made-up" {
		t.Fatal("it was not masked")
	}
	s.Wipe()
	if !bytes.Equal(held, make([]byte, len(held))) {
		t.Errorf("it still holds %q", held)
	}
}
