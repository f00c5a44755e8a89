package danger

import (
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/isolate/isolate/report"
)

// Text that is not known before the run is stood in for by a private-use
// character that says where it comes from. So its origin follows it through
// variables, pipes, files and nested shells with no further bookkeeping. A
// command that itself holds these characters is only judged more strictly.
const (
	unknown    = "\ue000"
	downloaded = "\ue001"
	decoded    = "\ue002"
	found      = "\ue003" // a name that find printed
	setup      = "\ue004" // a known tool's settings for the shell
	self       = "\ue005" // $0
	fed        = "\ue006" // a name that xargs read
	markPrefix = "\xee\x80"
)

func known(text string) bool { return !strings.Contains(text, markPrefix) }

// unknownFrom returns unknown text of the same origins as text.
func unknownFrom(text string) string {
	out := unknown
	for _, mark := range [...]string{downloaded, decoded, found} {
		if strings.Contains(text, mark) {
			out += mark
		}
	}
	return out
}

// listed reports whether name is in a space-separated list.
func listed(list, name string) bool {
	for from := 0; name != ""; {
		i := strings.Index(list[from:], name)
		if i < 0 {
			break
		}
		start, end := from+i, from+i+len(name)
		if (start == 0 || list[start-1] == ' ') && (end == len(list) || list[end] == ' ') {
			return !strings.Contains(name, " ")
		}
		from = start + 1
	}
	return false
}

// mentions reports whether text holds any item of a space-separated list.
func mentions(text, list string) bool {
	for item := range strings.FieldsSeq(list) {
		if strings.Contains(text, item) {
			return true
		}
	}
	return false
}

func baseName(file string) string { return file[strings.LastIndexByte(file, '/')+1:] }

func excerpt(text string) string {
	const most = 300
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "…"
	}
	return strings.Map(func(r rune) rune {
		if !known(string(r)) {
			return '…'
		}
		return r
	}, text)
}

// Quote returns text as one word of a shell command, on one printable line.
func Quote(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:,+@%="
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	if report.Printable(text) != text {
		if quoted, err := syntax.Quote(text, syntax.LangBash); err == nil {
			return quoted
		}
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// ShellText returns argv as the shell text that [Scanner.AllowCommands] would take for it.
func ShellText(argv []string) string {
	quoted := make([]string, len(argv))
	for i, arg := range argv {
		quoted[i] = Quote(arg)
		if i == 0 && quoted[i] == arg && strings.Contains(arg, "=") {
			quoted[i] = "'" + arg + "'" // or it would be an assignment
		}
	}
	return strings.Join(quoted, " ")
}

// unescape decodes the backslash escapes of $'…', printf and echo -e.
func unescape(text string) string {
	var b strings.Builder
	for {
		before, rest, ok := strings.Cut(text, `\`)
		b.WriteString(before)
		if !ok || rest == "" {
			return b.String()
		}
		digits, start, width, base := "01234567", 0, 3, 8
		if i := strings.IndexByte("xuU", rest[0]); i >= 0 {
			digits, start, width, base = "0123456789abcdefABCDEF", 1, 2<<i, 16
		}
		end := start
		for end < len(rest) && end-start < width && strings.IndexByte(digits, rest[end]) >= 0 {
			end++
		}
		n, err := strconv.ParseInt(rest[start:end], base, 32)
		switch i := strings.IndexByte(`ntrabfveE\'"?`, rest[0]); {
		case err == nil && width > 3:
			b.WriteRune(rune(n))
		case err == nil:
			b.WriteByte(byte(n))
		case i >= 0:
			b.WriteByte("\n\t\r\a\b\f\v\x1b\x1b\\'\"?"[i])
			end = 1
		default:
			b.WriteByte('\\')
			end = 0
		}
		text = rest[end:]
	}
}

// unquote drops the backslash before any of special, or before anything if
// special is empty.
func unquote(text, special string) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	out := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' && i+1 < len(text) && (special == "" || strings.IndexByte(special, text[i+1]) >= 0) {
			i++
		}
		out = append(out, text[i])
	}
	return string(out)
}
