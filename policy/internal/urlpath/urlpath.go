// Package urlpath reads the paths of HTTP requests, and the patterns that rules have for
// them. It refuses a path that servers read in different ways, since a rule could then
// allow one resource while the server acts on another.
package urlpath

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/isolate/isolate/internal/glob"
)

// encodedSlash stands for a slash that is a part of a segment. No other "%" is left in a Path.
const encodedSlash = "%2F"

const maxLength = 8 << 10

// A Path is a request's path with its escapes decoded, except for encoded slashes.
type Path struct {
	text string
	// onlyScopes is set if each encoded slash is that of an npm package, as in @scope%2Fname.
	onlyScopes bool
}

// Parse reads a path as it was sent. The error says why it is ambiguous.
func Parse(sent string) (Path, error) {
	if !strings.HasPrefix(sent, "/") {
		return Path{}, errors.New(`it does not start with "/"`)
	}
	if len(sent) > maxLength {
		return Path{}, fmt.Errorf("it has more than %d bytes", maxLength)
	}
	path, segments := Path{onlyScopes: true}, strings.Split(sent[1:], "/")
	for i, segment := range segments {
		decoded, err := url.PathUnescape(segment)
		if err != nil {
			return Path{}, errors.New(`it has a "%" that starts no escape`)
		}
		parts := strings.Split(decoded, "/")
		for _, part := range parts {
			isTrailingSlash := segment == "" && i == len(segments)-1
			if err := checkName(part); err != nil && !isTrailingSlash {
				return Path{}, err
			}
		}
		if len(parts) > 2 || len(parts) == 2 && decoded[0] != '@' {
			path.onlyScopes = false
		}
		segments[i] = strings.Join(parts, encodedSlash)
	}
	path.text = "/" + strings.Join(segments, "/")
	return path, nil
}

// checkName refuses a decoded segment that some server drops, cuts short or decodes again.
func checkName(name string) error {
	switch i := strings.IndexAny(name, `\;%?#`); {
	case name == "":
		return errors.New("it has an empty segment")
	case i >= 0:
		return fmt.Errorf("it holds %q, plain or encoded", name[i:i+1])
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return errors.New("it holds a control character, or bytes that are not UTF-8")
	// Unicode normalization turns these into dots, slashes and the characters above.
	case strings.ContainsAny(name, "․‥…︙︰﹒．／＼﹨；﹔％﹪"):
		return errors.New("it holds a character that some servers take for a dot or a separator")
	case strings.TrimFunc(name, func(r rune) bool { return r == '.' || unicode.IsSpace(r) }) == "":
		return errors.New("it has a dot segment")
	}
	return nil
}

// Pattern returns the one spelling of a pattern, in which "*" stays within a segment and
// "**" crosses them. It is written as a path in a URL is.
func Pattern(written string) (string, error) {
	if strings.Contains(written, "?") {
		return "", errors.New("rules do not look at the query: leave it out")
	}
	if strings.Contains(strings.ToUpper(written), "%2A") {
		return "", errors.New(`write "*" as it is: it is always a wildcard`)
	}
	path, err := Parse(written)
	return path.Pattern(), err
}

// Pattern returns a pattern that matches p.
func (p Path) Pattern() string { return strings.ReplaceAll(p.text, " ", "%20") }

func compile(pattern string) glob.Pattern { return glob.Path(strings.ReplaceAll(pattern, "%20", " ")) }

// Matches reports whether a result of [Pattern] allows p. A slash at the end makes no
// difference. Servers differ on whether an encoded slash divides segments, so it needs a
// pattern that has one too. In an npm package's name it is enough that both readings match.
func (p Path) Matches(pattern string) bool {
	compiled := compile(pattern)
	if !compiled.Match(p.text) {
		return false
	}
	if !strings.Contains(p.text, encodedSlash) || strings.Contains(pattern, encodedSlash) {
		return true
	}
	return p.onlyScopes && compiled.Match(strings.ReplaceAll(p.text, encodedSlash, "/"))
}

// Cover reports whether each narrow pattern matches only what one wide pattern does.
// Patterns that are too complex to compare count as not covered.
func Cover(comparison *glob.Comparison, wide, narrow []string) bool {
	for _, pattern := range narrow {
		covers := func(w string) bool {
			if strings.Contains(pattern, encodedSlash) && !strings.Contains(w, encodedSlash) {
				return false
			}
			covered, _ := comparison.Covers([]glob.Pattern{compile(w)}, compile(pattern))
			return covered
		}
		if !slices.Contains(wide, pattern) && !slices.ContainsFunc(wide, covers) {
			return false
		}
	}
	return true
}
