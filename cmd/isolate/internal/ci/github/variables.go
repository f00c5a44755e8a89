package github

import (
	"crypto/rand"
	"fmt"
	"strings"
)

// variable is an entry of GITHUB_ENV or GITHUB_OUTPUT.
type variable struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// parseVariables reads lines of NAME=VALUE, and NAME<<END with the lines up to END.
// Its errors do not quote the text, which may be a secret.
func parseVariables(text string) (list []variable, err error) {
	if strings.ContainsRune(text, 0) {
		return nil, fmt.Errorf("it has a NUL byte at offset %d", strings.IndexByte(text, 0))
	}
	lines := strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n")
	for i := 0; i < len(lines); i++ {
		line, number := lines[i], i+1
		if line == "" {
			continue
		}
		name, value, ok := strings.Cut(line, "=")
		if before, end, found := strings.Cut(line, "<<"); found && len(before) < len(name) {
			for i++; i < len(lines) && lines[i] != end; {
				i++
			}
			if end == "" || i == len(lines) {
				return nil, fmt.Errorf("line %d: the value's closing delimiter is missing", number)
			}
			name, value, ok = before, strings.Join(lines[number:i], "\n"), true
		}
		if !ok {
			return nil, fmt.Errorf("line %d is neither NAME=VALUE nor NAME<<DELIMITER", number)
		}
		if name == "" || strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r > '~' || r == '<' }) {
			return nil, fmt.Errorf("line %d: a name must be printable ASCII, without <", number)
		}
		list = append(list, variable{name, value})
	}
	return list, nil
}

// formatVariables writes the list anew, so that no reader of the format, however
// it treats line ends, finds another name in it.
func formatVariables(list []variable) string {
	var out strings.Builder
	for _, v := range list {
		if strings.ContainsAny(v.Value, "\r\n") || strings.Contains(v.Value, "<<") {
			fmt.Fprintf(&out, "%s<<%s\n%s\n%[2]s\n", v.Name, "isolate_"+rand.Text(), v.Value)
		} else {
			fmt.Fprintf(&out, "%s=%s\n", v.Name, v.Value)
		}
	}
	return out.String()
}
