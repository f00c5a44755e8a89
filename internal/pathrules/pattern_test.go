package pathrules_test

import (
	"testing"

	"github.com/isolate/isolate/internal/pathrules"
)

func TestLeadsThrough(t *testing.T) {
	for text, want := range map[string]bool{
		"apps": true, "web": true, "apps/": true, "/apps": true, "./apps/web": true, "apps/**": true,
		"apps/web/.env": true, "apps/*/.env": true, "[!x]pps/w?b/.env": true, "*/web/.env": true,
		"**/web/.env": true, "apps/**/.env": true, "apps/**/other/.env": true,
		".env": false, "**/.env": false, "*.pem": false, "*": false, "**": false, "/": false,
		"/web": false, "web/.env": false, "docs/.env": false, "apps/api/.env": false, "**/apps/api": false,
	} {
		p, err := pathrules.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		if got := p.LeadsThrough([]string{"apps", "web"}); got != want {
			t.Errorf("%q leads through apps/web: %v, want %v", text, got, want)
		}
		if p.LeadsThrough(nil) {
			t.Errorf("%q leads through an empty chain", text)
		}
	}
}
