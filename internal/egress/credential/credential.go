// Package credential keeps the values of a sandbox's credentials outside it. It makes the
// placeholders that commands hold, swaps the values into requests, and scrubs them from
// answers. It opens no connection: its caller must know which host it is talking to.
package credential

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/isolate/isolate/policy"
)

// minLength is the least number of letters and digits in a value. With fewer, ordinary
// text would be taken for the value or its placeholder, and be changed.
const minLength = 4

// DistinctLength is the length from which a value is unlikely to occur in other text by chance.
const DistinctLength = 8

// usualHeaders get a value unless its credential names a header.
var usualHeaders = [...]string{
	"Authorization", "X-Api-Key", "Api-Key", "Apikey", "X-Goog-Api-Key", "X-Auth-Token", "X-Access-Token", "X-Api-Token",
	"Private-Token", "Job-Token", "Deploy-Token", "X-Vault-Token", "X-Nuget-Apikey", "X-Jfrog-Art-Api",
}

// A Set holds the credentials of one sandbox that have a value. It is safe for many goroutines.
type Set struct {
	held []held
	// scrubber is built on first use, to keep it out of the sandbox's start.
	scrubber func() *scrubber
}

type held struct {
	policy.Credential
	placeholder string
	// value is a function, because fmt prints unexported fields.
	value func() string
}

// NewSet makes a placeholder for each credential. valueOf returns "" for a variable that has
// no value, which is an error unless its credential is optional. No error quotes a value.
//
// Sets with the same seed have the same placeholder for a variable, as long as its value keeps
// its shape. With no seed, each set has its own.
func NewSet(credentials []policy.Credential, valueOf func(name string) string, seed string) (*Set, error) {
	s, seed := new(Set), cmp.Or(seed, rand.Text())
	placeholders := map[string]string{}
	for _, c := range credentials {
		value := valueOf(c.Env)
		if value == "" && c.Optional {
			continue
		}
		if err := checkValue(c.Env, value); err != nil {
			return nil, err
		}
		// Two variables with one value share a placeholder, since an echo could be of either.
		if placeholders[value] == "" {
			placeholders[value] = newPlaceholder(value, seed+"\x00"+c.Env)
		}
		s.held = append(s.held, held{c, placeholders[value], func() string { return value }})
	}
	s.scrubber = sync.OnceValue(func() *scrubber { return newScrubber(placeholders) })
	return s, nil
}

func checkValue(name, value string) error {
	for i := range len(value) {
		if value[i] < ' ' || value[i] > '~' {
			return fmt.Errorf("the credential %s holds a line break or another character that a header cannot", name)
		}
	}
	switch {
	case value == "":
		return fmt.Errorf("the credential %s is empty or not set: export it, and isolate keeps its value outside", name)
	case value != strings.TrimSpace(value):
		return fmt.Errorf("the credential %s starts or ends with a space", name)
	case alphanumerics(value) < minLength:
		return fmt.Errorf("the credential %s has fewer than %d letters and digits, too few to tell it from other text", name, minLength)
	}
	return nil
}

// secretStarts returns where the parts of a value start that are secrets by themselves. Each goes
// on to the value's end. The first is the whole, and others are the token in "Bearer TOKEN" or
// "token=TOKEN" and the password in "USER:PASSWORD", which a server may echo alone.
func secretStarts(value string) []int {
	const separators = " :="
	starts := []int{0}
	for _, at := range [...]int{strings.IndexAny(value, separators), strings.LastIndexAny(strings.TrimRight(value, "="), separators)} {
		if !slices.Contains(starts, at+1) && alphanumerics(value[at+1:]) >= DistinctLength {
			starts = append(starts, at+1)
		}
	}
	return starts
}

// Each calls use with every credential that has a value, and its placeholder.
func (s *Set) Each(use func(c policy.Credential, placeholder string)) {
	for _, h := range s.held {
		use(h.Credential, h.placeholder)
	}
}

// GoesTo reports whether any value may be sent to a host and port.
func (s *Set) GoesTo(host string, port int) bool { return len(s.For(host, port).held) > 0 }

// Scrub returns text with the placeholder wherever it had a value.
func (s *Set) Scrub(text string) string {
	if len(s.held) == 0 {
		return text
	}
	return s.scrubber().text(text)
}

// Conceal is [Set.Scrub] for an argument or a NAME=VALUE pair. A short value could be an
// ordinary word there, so it is replaced only as the whole of a variable.
func (s *Set) Conceal(text string) string {
	for _, h := range s.held {
		if name, value, _ := strings.Cut(text, "="); value == h.value() {
			text = name + "=" + h.placeholder
		} else if len(h.placeholder) >= DistinctLength {
			for _, start := range secretStarts(h.value()) {
				text = strings.ReplaceAll(text, h.value()[start:], h.placeholder[start:])
			}
		}
	}
	return text
}

// FindIn returns the name of a credential whose value [Set.Conceal] would replace in text.
func (s *Set) FindIn(text string) (name string, found bool) {
	for i, h := range s.held {
		if one := (Set{held: s.held[i : i+1]}); one.Conceal(text) != text {
			return h.Env, true
		}
	}
	return "", false
}

// Empty reports whether no credential has a value.
func (s *Set) Empty() bool { return len(s.held) == 0 }

// A Swap is the part of a [Set] that may be sent to one host and port.
type Swap struct{ held []held }

// For returns the credentials of a host and port.
func (s *Set) For(host string, port int) Swap {
	return Swap{slices.DeleteFunc(slices.Clone(s.held), func(h held) bool { return !h.GoesTo(host, port) })}
}

// Apply puts the values in the place of their placeholders, in the headers that may hold
// them. The request must go to the swap's host, over TLS that was verified.
func (s Swap) Apply(header http.Header) {
	for _, h := range s.held {
		names := usualHeaders[:]
		if h.Header != "" {
			names = []string{http.CanonicalHeaderKey(h.Header)}
		}
		for _, name := range names {
			for i, text := range header[name] {
				header[name][i] = h.swap(text)
			}
		}
	}
}

func (h held) swap(text string) string {
	if strings.Contains(text, h.placeholder) {
		return strings.ReplaceAll(text, h.placeholder, h.value())
	}
	scheme, encoded, _ := strings.Cut(text, " ")
	if !strings.EqualFold(scheme, "Basic") {
		return text
	}
	login, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	if err != nil || !strings.Contains(string(login), h.placeholder) {
		return text
	}
	return scheme + " " + base64.StdEncoding.EncodeToString([]byte(strings.ReplaceAll(string(login), h.placeholder, h.value())))
}
