package server

import (
	"strings"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
)

// metadata is what a client has noted about a sandbox. The server gives it no meaning.
type metadata map[string]string

// metadataFilter is the parameter that selects by it. It may be given many times.
const metadataFilter = "metadata"

func (m metadata) check() error {
	const mostKeys, longestKey, longestValue = 64, 128, 1024
	if len(m) > mostKeys {
		return warm.Invalidf("metadata: there are %d keys, and the most is %d", len(m), mostKeys)
	}
	for key, value := range m {
		if key == "" || len(key) > longestKey || strings.Contains(key, "=") {
			return warm.Invalidf(`metadata: the key %.80q must have 1 to %d bytes, and no "="`, key, longestKey)
		}
		if len(value) > longestValue {
			return warm.Invalidf("metadata: the value of %q has %d bytes, and the most is %d", key, len(value), longestValue)
		}
	}
	return nil
}

// masked returns a copy that is never nil.
func (m metadata) masked(mask func(string) string) metadata {
	copied := metadata{}
	for key, value := range m {
		copied[mask(key)] = mask(value)
	}
	return copied
}

// matches reports whether m has all of the pairs, each of which is KEY=VALUE.
func (m metadata) matches(pairs []string) bool {
	for _, pair := range pairs {
		key, want, _ := strings.Cut(pair, "=")
		if value, found := m[key]; !found || value != want {
			return false
		}
	}
	return true
}
