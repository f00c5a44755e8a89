package server

import (
	"slices"
	"testing"
)

func TestNoOutputIsSentAfterTheEnd(t *testing.T) {
	var sent []string
	w := &outputWriter{send: func(text string) { sent = append(sent, text) }}
	if _, err := w.Write([]byte("caf\xc3")); err != nil {
		t.Fatal(err)
	}
	w.end()
	if _, err := w.Write([]byte("late")); err == nil {
		t.Error("a write after the end succeeded")
	}
	if want := []string{"caf", "\xc3"}; !slices.Equal(sent, want) {
		t.Errorf("sent %q, want %q", sent, want)
	}
}
