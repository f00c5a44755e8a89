package gitmeta

import (
	"slices"
	"strings"
	"unicode"
)

// aliasInside returns what a sandbox gets for an alias. In the place of one that may hold a
// secret comes one that fails and says why.
func (u user) aliasInside(e entry) entry {
	if mayHoldSecret(e.value) {
		e.value = "!" + u.refusal("the alias "+e.key) + " #" // git appends the arguments
	}
	return e
}

// loginWords are signs of a login in a command, beside secretWords.
var loginWords = [...]string{"authorization", "bearer", "credential", "curl", "wget", "sshpass", "_key", "pass="}

// mayHoldSecret reports whether a command has a URL with a login, a word that goes with
// secrets, a variable that it sets for a program, or a word that looks random.
func mayHoldSecret(command string) bool {
	lower := strings.ToLower(command)
	has := func(word string) bool { return strings.Contains(lower, word) }
	if withoutLogins(command) != command || slices.ContainsFunc(secretWords[:], has) || slices.ContainsFunc(loginWords[:], has) {
		return true
	}
	for word := range strings.FieldsSeq(strings.TrimPrefix(command, "!")) {
		name, value, _ := strings.Cut(word, "=")
		isVariable := isWord(name, "_") && name == strings.ToUpper(name) && !strings.HasPrefix(name, "GIT_")
		if value = strings.Trim(value, `"'`); isVariable && len(value) > 5 && value[0] != '$' {
			return true
		}
	}
	words := strings.FieldsFunc(command, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return slices.ContainsFunc(words, func(word string) bool {
		return len(word) >= 24 || len(word) >= 12 && strings.ContainsAny(word, "0123456789")
	})
}
