package gitmeta

import (
	"errors"
	"strings"
)

// entry is one setting of a config file. Section and key are in lower case.
type entry struct {
	section, subsection, key, value string
	// bare is set for a key without "=", which means true.
	bare bool
}

// name leaves out the subsection's text: "remote.*.url".
func (e entry) name() string {
	if e.subsection != "" {
		return e.section + ".*." + e.key
	}
	return e.section + "." + e.key
}

var errSyntax = errors.New("not valid as git config")

const blanks = " \t\r"

// parseConfig follows git-config(1). With an error it returns the entries that
// came before it.
func parseConfig(text string) (entries []entry, err error) {
	err = scanConfig(normalize(text), func(e entry, _, _ int) {
		if e.key != "" {
			entries = append(entries, e)
		}
	})
	return entries, err
}

// normalize drops a byte order mark and the carriage return of each line, as git does.
func normalize(text string) string {
	return strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
}

// scanConfig calls visit with each setting of a normalized text, and with each section's
// header, whose key is empty. text[start:end] is its source, without a comment after it.
func scanConfig(text string, visit func(e entry, start, end int)) (err error) {
	if strings.Contains(text, "\x00") {
		return errSyntax
	}
	var header entry
	for rest := text; ; {
		rest = strings.TrimLeft(rest, blanks+"\n")
		start, e := len(text)-len(rest), header
		switch {
		case rest == "":
			return nil
		case rest[0] == '#' || rest[0] == ';':
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		case rest[0] == '[':
			header, rest, err = parseHeader(rest[1:])
			e = header
		default:
			rest, err = parseSetting(&e, rest)
		}
		if err != nil {
			return err
		}
		visit(e, start, len(text)-len(rest))
	}
}

func cutName(text, extra string) (name, rest string) {
	end := strings.IndexFunc(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(extra, r)
	})
	if end < 0 {
		end = len(text)
	}
	return strings.ToLower(text[:end]), text[end:]
}

func parseHeader(text string) (e entry, rest string, err error) {
	name, text := cutName(text, "-.")
	var dotted bool
	e.section, e.subsection, dotted = strings.Cut(name, ".")
	if e.section == "" {
		return e, "", errSyntax
	}
	if rest, ok := strings.CutPrefix(text, "]"); ok {
		return e, rest, nil
	}
	quoted, ok := strings.CutPrefix(strings.TrimLeft(text, blanks), `"`)
	if !ok || text[0] == '"' {
		return e, "", errSyntax
	}
	sub := []byte(e.subsection)
	if dotted {
		sub = append(sub, '.')
	}
	for i := 0; i < len(quoted)-1 && quoted[i] != '\n'; i++ {
		if quoted[i] == '"' {
			e.subsection = string(sub)
			if quoted[i+1] == ']' {
				return e, quoted[i+2:], nil
			}
			break
		}
		if quoted[i] == '\\' && quoted[i+1] != '\n' {
			i++
		}
		sub = append(sub, quoted[i])
	}
	return e, "", errSyntax
}

func parseSetting(e *entry, text string) (rest string, err error) {
	e.key, text = cutName(text, "-")
	if e.key == "" || e.key[0] < 'a' || e.section == "" {
		return "", errSyntax
	}
	text = strings.TrimLeft(text, " \t")
	switch {
	case text == "" || text[0] == '\n':
		e.bare = true
		return text, nil
	case text[0] != '=':
		return "", errSyntax
	}
	e.value, rest, err = parseValue(text[1:])
	return rest, err
}

func parseValue(text string) (value, rest string, err error) {
	var out []byte
	quoted, kept, i := false, 0, 0
	for ; i < len(text) && text[i] != '\n'; i++ {
		switch c := text[i]; {
		case !quoted && strings.IndexByte(blanks, c) >= 0:
			if len(out) > 0 {
				out = append(out, c)
			}
			continue
		case !quoted && (c == '#' || c == ';'):
			return string(out[:kept]), text[i:], nil
		case c == '"':
			quoted = !quoted
		case c != '\\':
			out = append(out, c)
		case i+1 == len(text):
		case text[i+1] == '\n':
			i++
		default:
			i++
			escape := strings.IndexByte(`ntb\"`, text[i])
			if escape < 0 {
				return "", "", errSyntax
			}
			out = append(out, "\n\t\b\\\""[escape])
		}
		kept = len(out)
	}
	if quoted {
		return "", "", errSyntax
	}
	return string(out[:kept]), text[i:], nil
}

// formatConfig never returns "".
func formatConfig(comment string, entries []entry) string {
	return "# " + comment + "\n" + formatEntries(entries)
}

func formatEntries(entries []entry) string {
	var b strings.Builder
	for i, e := range entries {
		switch {
		case i > 0 && e.header() == entries[i-1].header():
		case e.subsection == "":
			b.WriteString("[" + e.section + "]\n")
		default:
			b.WriteString("[" + e.section + " " + quote(e.subsection) + "]\n")
		}
		b.WriteString("\t" + e.line() + "\n")
	}
	return b.String()
}

// header returns the entry of e's section.
func (e entry) header() entry { return entry{section: e.section, subsection: e.subsection} }

// line returns the setting as git would write it.
func (e entry) line() string {
	switch {
	case e.bare:
		return e.key
	case e.value == "" || e.value != strings.TrimSpace(e.value) || strings.ContainsAny(e.value, "#;\"\\\n\r\t\v\f"):
		return e.key + " = " + quote(e.value)
	}
	return e.key + " = " + e.value
}

func quote(text string) string {
	for _, pair := range [...][2]string{{`\`, `\\`}, {`"`, `\"`}, {"\n", `\n`}} {
		text = strings.ReplaceAll(text, pair[0], pair[1])
	}
	return `"` + text + `"`
}

func readConfig(path string) ([]entry, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	return parseConfig(text)
}

// lastValue returns the value that wins for a name without a subsection.
func lastValue(entries []entry, section, key string) (value string) {
	for _, e := range entries {
		if e.section == section && e.subsection == "" && e.key == key {
			value = e.value
		}
	}
	return value
}
