package credential

import (
	"crypto/sha256"
	"math/rand/v2"
	"strings"
)

// publicPrefixes start every key of their kind, and some clients insist on them. Of two that
// start alike, the longer comes first.
var publicPrefixes = [...]string{
	"sk-ant-api03-", "sk-ant-oat01-", "sk-ant-admin01-", "sk-ant-", "sk-proj-", "sk-svcacct-", "sk-or-v1-", "sk-",
	"sk_live_", "sk_test_", "rk_live_", "rk_test_", "AIza", "ya29.",
	"github_pat_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "glpat-", "gldt-", "glcbt-",
	"npm_", "pypi-", "hf_", "dckr_pat_", "xoxb-", "xoxp-", "xapp-", "Bearer ", "Basic ", "token ",
}

const (
	digits = "0123456789"
	lower  = "abcdefghijklmnopqrstuvwxyz"
	upper  = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

// newPlaceholder returns a random text of the value's shape. It has the same length, public
// prefix and punctuation, so every way of escaping makes the two equally long.
//
// In base64, the value's first and last bytes share a character with their neighbours. The
// placeholder has the same bits there, so that those two characters need no replacing.
func newPlaceholder(value, seed string) string {
	random := rand.New(rand.NewChaCha8(sha256.Sum256([]byte(seed))))
	start := 0
	for _, prefix := range publicPrefixes {
		if strings.HasPrefix(value, prefix) && alphanumerics(value[len(prefix):]) >= minLength {
			start = len(prefix)
			break
		}
	}
	alphabet, placeholder := alphabetOf(value[start:]), []byte(value)
	for string(placeholder) == value {
		for i := start; i < len(value); i++ {
			if strings.IndexByte(alphabet, value[i]) < 0 {
				continue
			}
			var kept byte
			switch i {
			case 0:
				kept = 0xf0
			case len(value) - 1:
				kept = 0x0f
			}
			placeholder[i] = alphabet[random.IntN(len(alphabet))]
			for (placeholder[i]^value[i])&kept != 0 {
				placeholder[i] = alphabet[random.IntN(len(alphabet))]
			}
		}
	}
	return string(placeholder)
}

func alphanumerics(text string) (count int) {
	for _, r := range text {
		if strings.ContainsRune(digits+lower+upper, r) {
			count++
		}
	}
	return count
}

// alphabetOf returns the digits and letters of the kinds that a text has.
func alphabetOf(text string) (alphabet string) {
	if strings.Trim(text, "0123456789abcdef-") == "" && strings.ContainsAny(text, "abcdef") {
		return digits + "abcdef"
	}
	for _, kind := range [...]string{digits, lower, upper} {
		if strings.ContainsAny(text, kind) {
			alphabet += kind
		}
	}
	return alphabet
}
