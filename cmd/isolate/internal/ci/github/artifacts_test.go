package github

import (
	"slices"
	"strings"
	"testing"
)

func TestParseArtifacts(t *testing.T) {
	image := "example.com/app@sha256:" + strings.Repeat("a", 64)
	got, err := parseArtifacts("\ufeff# a comment\r\n\n dist/app \rFILE://" + image + "\n" + image + "\noci://" + image + "\napp@sha256:short")
	if want := []artifact{{file: "dist/app"}, {file: image}, {image: image}, {image: image}, {file: "app@sha256:short"}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q and %v", got, err)
	}
	for _, bad := range []string{"https://example.com/a", "oci://example.com/app:1", "file://", "a\x00b", "\xff"} {
		if _, err := parseArtifacts(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func FuzzParseArtifacts(f *testing.F) {
	f.Add("a\r\nfile://b\noci://c@sha256:" + strings.Repeat("0", 64))
	f.Fuzz(func(t *testing.T, text string) {
		list, _ := parseArtifacts(text)
		for _, a := range list {
			if (a.file == "") == (a.image == "") || strings.ContainsAny(a.file+a.image, "\r\n\x00") {
				t.Errorf("%q gave %q", text, a)
			}
		}
	})
}
