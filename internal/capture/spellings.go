package capture

import (
	"bytes"
	"encoding/json"
	"io"
	"strconv"
	"strings"

	"github.com/isolate/isolate/report"
)

// Mask returns a text of our own, for a report, a log or an error, without the
// secrets. It also knows them quoted, and in lower case as in a host's name.
func Mask(text string, secrets ...[]byte) string {
	spellings, wipe := spellingsOf(secrets)
	defer wipe()
	var out strings.Builder
	m := NewMasker(&out, spellings...)
	_, _ = io.WriteString(m, text) // a Builder cannot fail
	_ = m.Close()
	return out.String()
}

// spellingsOf returns each form in which [Mask] knows the secrets, and a function that wipes
// the copies in lower case.
func spellingsOf(secrets [][]byte) (spellings [][]byte, wipe func()) {
	var copies [][]byte
	for _, value := range secrets {
		lower := bytes.ToLower(value)
		spellings, copies = append(append(spellings, value, lower), quotedForms(value)...), append(copies, lower)
	}
	return spellings, func() {
		for _, lower := range copies {
			clear(lower)
		}
	}
}

// quotedForms returns what our own texts may turn value into: hints quote it for a
// shell, even twice, errors for Go, and the log for JSON.
func quotedForms(value []byte) (forms [][]byte) {
	if !bytes.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune(`'"\<>&`, r) }) {
		return nil
	}
	text := string(value)
	for range 3 {
		quoted, _ := json.Marshal(text) // a string always encodes
		lenient := strings.NewReplacer(`\u003c`, "<", `\u003e`, ">", `\u0026`, "&").Replace(string(quoted))
		for _, form := range [...]string{`"` + text + `"`, string(quoted), lenient, strconv.Quote(text), `"` + report.Printable(text) + `"`} {
			forms = append(forms, []byte(form[1:len(form)-1]))
		}
		text = strings.ReplaceAll(text, "'", `'\''`)
	}
	return forms
}
