package hostview

import (
	"strings"
	"testing"
)

// No text before it may let a credential's line through.
func FuzzSettings(f *testing.F) {
	f.Add("registry=https://u:p@a.test/ ; c\n[global]\nindex-url =\n  https://a.test/t/x\nchannels:\n- x")
	f.Add("[[index]]\nurl = 'https://a.test'\n[tools]\na = [1, {version = '2'}]")
	f.Add("<settings><mirrors><mirror><url>https://u:p@a.test</url></mirror></mirrors></settings>")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "MADEUP") {
			return
		}
		for _, public := range []func(string) string{publicNpmrc, publicPipConfig, publicYarnrc, publicCondarc, publicTOML(uvKeys), publicTOML(cargoKeys), publicMavenSettings} {
			if got := public(text + "\npassword = 'MADEUP'\n"); strings.Contains(got, "MADEUP") {
				t.Errorf("got %q", got)
			}
		}
		versionsOf("a", "mise.toml", text)
		versionsOf("a", ".tool-versions", text)
	})
}

func FuzzPublicURLs(f *testing.F) {
	f.Add("https://a.test,", "p,q/r@s")
	f.Fuzz(func(t *testing.T, before, password string) {
		if strings.Contains(before, "MADEUP") || strings.ContainsAny(password, " \t\n") || strings.Contains(password, "://") {
			return
		}
		if got := publicURLs(before + " https://u:MADEUP" + password + "@a.test/x"); strings.Contains(got, "MADEUP") {
			t.Errorf("got %q", got)
		}
	})
}
