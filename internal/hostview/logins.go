package hostview

import (
	"bytes"
	"crypto/sha1" //nolint:gosec // npm's index has this checksum
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// loginPatterns match the secret parts of URLs. The first group is what stays before the
// secret, and the second is the secret. Java's properties write "\:" for a colon.
var loginPatterns = sync.OnceValue(func() []*regexp.Regexp {
	const word = `[^\x00-\x20"<>\x7f/?#]`
	return []*regexp.Regexp{
		regexp.MustCompile(`(://)(` + word + `+@)`),
		regexp.MustCompile(`(://` + word + `+/t/)([\w-]{8,}/)`), // a conda channel's token
		regexp.MustCompile(`(?i)([?&][\w-]*(?:token|key|secret|password|signature|sig|auth|credential)\\?=)([\w%.~+/-]+)`),
	}
})

// withoutLogins returns a tool's record without the logins and tokens in its URLs. In a
// binary file they are overwritten, since its lengths and offsets must stay true.
func withoutLogins(data []byte) []byte {
	binary := bytes.IndexByte(data, 0) >= 0
	var out []byte
	for line := range bytes.Lines(data) {
		if bytes.Contains(line, []byte("://")) {
			for _, pattern := range loginPatterns() {
				line = pattern.ReplaceAllFunc(line, func(match []byte) []byte {
					groups := pattern.FindSubmatch(match)
					return slices.Concat(groups[1], inPlaceOf(groups[2], binary))
				})
			}
		}
		out = append(out, line...)
	}
	return out
}

func inPlaceOf(secret []byte, sameLength bool) []byte {
	last := len(secret) - 1
	switch {
	case string(secret) == "git@":
		return secret
	case !sameLength:
		return nil
	case secret[last] == '@' || secret[last] == '/':
		return append(bytes.Repeat([]byte("x"), last), secret[last])
	}
	return bytes.Repeat([]byte("x"), len(secret))
}

// publicNpmIndex returns a file of npm's index without its logins. Each line is a SHA-1,
// a tab and the JSON that it is the sum of. npm looks an entry up by a key that has no
// login, so it still finds it. An entry is left out if the key has a token in its path.
func publicNpmIndex(data []byte) (out []byte) {
	for line := range bytes.SplitSeq(data, []byte("\n")) {
		_, entry, _ := bytes.Cut(line, []byte("\t"))
		entry = withoutLogins(entry)
		var fields struct{ Key string }
		if json.Unmarshal(entry, &fields) == nil && !hasTokenInPath(fields.Key) {
			out = fmt.Appendf(out, "\n%x\t%s", sha1.Sum(entry), entry) //nolint:gosec // see the import
		}
	}
	return out
}

// hasTokenInPath judges the part of an npm URL that is the registry's, as [publicURLs]
// does. The rest is NAME, or NAME/-/FILE, where a name may start with a @scope.
func hasTokenInPath(url string) bool {
	_, url, _ = strings.Cut(url, "://")
	url, _, _ = strings.Cut(url, "/-/")
	url, _, _ = strings.Cut(filepath.Dir(url), "/@")
	return slices.ContainsFunc(strings.Split(url, "/")[1:], looksLikeToken)
}
