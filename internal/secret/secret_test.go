package secret

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

const text = "made-up-token"

func TestValueIsNeverPrinted(t *testing.T) {
	value := New(text)
	holder := struct{ Open, closed Value }{value, value}
	encoded, err := json.Marshal(holder)
	if err != nil {
		t.Fatal(err)
	}
	printed := string(encoded)
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
		if got := fmt.Sprintf(verb, value); got != "<redacted>" {
			t.Errorf("%s gives %s", verb, got)
		}
		printed += fmt.Sprintf(verb, holder)
	}
	for _, spelling := range []string{text, "109 97 100", "0x6d, 0x61"} {
		if strings.Contains(printed, spelling) {
			t.Errorf("leaked: %s", printed)
		}
	}
}

func TestWipeOverwritesTheValue(t *testing.T) {
	value := New(text)
	var held []byte
	if value.Use(func(b []byte) { held = b }); string(held) != text {
		t.Fatalf("it holds %q", held)
	}
	if value.Wipe(); !bytes.Equal(held, make([]byte, len(text))) {
		t.Errorf("it still holds %q", held)
	}
}
