package program_test

import (
	"bytes"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/isolate/isolate/launcher/internal/program"
)

func TestScripts(t *testing.T) {
	for start, want := range map[string][]string{
		"#!/bin/sh\necho":                   {"/bin/sh"},
		"#! /usr/bin/awk  -f -x \n":         {"/usr/bin/awk", "-f -x"},
		"#!/usr/bin/env python3\n":          {"python3"},
		"#!/usr/bin/env -S node --flag=1\n": {"node", "--flag=1"},
		"#!/usr/bin/env -S A=b node\n":      {"/usr/bin/env", "-S A=b node"},
		"#!/usr/bin/env python3 -u\n":       {"/usr/bin/env", "python3 -u"},
		"#!\n":                              nil,
		"echo\n":                            nil,
	} {
		got := program.ReadHeader(strings.NewReader(start))
		if !reflect.DeepEqual(got.Interpreter, want) || (got.Format == program.Text) != (want == nil) {
			t.Errorf("%q: got %+v, want %q", start, got, want)
		}
	}
}

func TestLoader(t *testing.T) {
	f, err := os.Open("/bin/sh")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	got := program.ReadHeader(f)
	if _, err := os.Stat(got.Loader); err != nil || got.Format != program.Binary || !strings.Contains(got.Loader, "/ld-") {
		t.Errorf("got %+v, %v", got, err)
	}
}

func FuzzReadHeader(f *testing.F) {
	f.Add([]byte("#!/usr/bin/env -S a b\n"))
	f.Add(append([]byte("\x7fELF\x02\x01"), make([]byte, 200)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		if h := program.ReadHeader(bytes.NewReader(data)); (h.Format == program.Script) != (len(h.Interpreter) > 0) {
			t.Errorf("got %+v", h)
		}
	})
}
