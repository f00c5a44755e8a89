package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// syntax is what TOML's inline values and JSON do not share.
type syntax struct {
	assign string
	comma  string
	json   bool
	// notUTF8, unless nil, is given each text that quote cannot write as it is.
	notUTF8 func(text string)
}

// quote writes a string that is also safe on a terminal.
func (s syntax) quote(text string) string {
	if s.notUTF8 != nil && !utf8.ValidString(text) {
		s.notUTF8(text)
	}
	b := append(make([]byte, 0, len(text)+2), '"')
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			b = append(b, '\\', byte(r))
		case unicode.IsGraphic(r):
			b = utf8.AppendRune(b, r)
		case r > 0xFFFF && s.json:
			high, low := utf16.EncodeRune(r)
			b = fmt.Appendf(b, `\u%04x\u%04x`, high, low)
		case r > 0xFFFF:
			b = fmt.Appendf(b, `\U%08x`, r)
		default:
			b = fmt.Appendf(b, `\u%04x`, r)
		}
	}
	return string(append(b, '"'))
}

func (s syntax) pair(name, value string) string {
	if s.json || !madeOf(name, "_-") {
		name = s.quote(name)
	}
	return name + s.assign + value
}

func (s syntax) list(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = s.quote(item)
	}
	return "[" + strings.Join(quoted, s.comma) + "]"
}

// value writes the items of a key. It returns "" for a key that is unset.
func (s syntax) value(k key, items []string) string {
	switch {
	case k.shape == shapeList:
		return s.list(items)
	case k.shape == shapePorts:
		for i, item := range items {
			if strings.Contains(item, ":") {
				items[i] = s.quote(item)
			}
		}
		return "[" + strings.Join(items, s.comma) + "]"
	case k.shape == shapeTable:
		pairs := make([]string, len(items))
		for i, item := range items {
			name, value, _ := strings.Cut(item, "=")
			// The log outlives the run, and --env TOKEN=… is a common mistake.
			if s.json && (k.name == "env.set" || k.name == keyConfigFiles) {
				value = redacted
			}
			if s.notUTF8 != nil && !utf8.ValidString(value) {
				s.notUTF8(name) // the value may be a secret
				value = ""
			}
			pairs[i] = s.pair(name, s.quote(value))
		}
		return "{" + strings.Join(pairs, s.comma) + "}"
	case len(items) == 0:
		return ""
	case k.shape == shapeBool, k.shape == shapeNumber && items[0][0] <= '9':
		return items[0]
	}
	return s.quote(items[0])
}

func (s syntax) rule(r FileRule) []string {
	return append([]string{
		s.pair("pattern", s.quote(r.Pattern)),
		s.pair("permission", s.quote(r.Level.String())),
		s.pair("priority", strconv.Itoa(r.Priority)),
	}, s.exceptions(r)...)
}

// masks returns "" if there are none.
func (s syntax) masks(masks []FileRule) string {
	if len(masks) == 0 {
		return ""
	}
	items := make([]string, len(masks))
	for i, m := range masks {
		items[i] = s.quote(m.Pattern)
		if exceptions := s.exceptions(m); len(exceptions) > 0 {
			items[i] = "{" + s.pair("pattern", items[i]) + s.comma + strings.Join(exceptions, s.comma) + "}"
		}
	}
	if s.json {
		return "[" + strings.Join(items, s.comma) + "]"
	}
	return "[\n  " + strings.Join(items, ",\n  ") + ",\n]"
}

func (s syntax) exceptions(r FileRule) (pairs []string) {
	if len(r.Except) > 0 {
		pairs = append(pairs, s.pair("except", s.list(r.Except)))
	}
	if r.ExceptSource {
		pairs = append(pairs, s.pair("except_source", "true"))
	}
	return pairs
}

// objects writes tables as a JSON list. It returns "" if there are none.
func (s syntax) objects(tables [][]string) string {
	if len(tables) == 0 {
		return ""
	}
	items := make([]string, len(tables))
	for i, pairs := range tables {
		items[i] = "{" + strings.Join(pairs, s.comma) + "}"
	}
	return "[" + strings.Join(items, s.comma) + "]"
}

type section struct {
	name  string
	pairs []string
}

// sections returns the keys, with the top level first. It leaves out the file rules, and
// in TOML every other [[table]] too.
func (p *Policy) sections(s syntax) []section {
	sections := []section{{pairs: []string{s.pair("version", "1")}}}
	for _, k := range keys() {
		var value string
		switch {
		case k.shape == shapeMasks:
			value = s.masks(p.masks)
		case k.tables != nil && s.json:
			value = s.objects(k.tables(p, s))
		case k.get != nil:
			value = s.value(k, k.get(p))
		}
		if value == "" {
			continue
		}
		table, name, nested := strings.Cut(k.name, ".")
		if !nested {
			table = ""
		}
		i := slices.IndexFunc(sections, func(s section) bool { return s.name == table })
		if i < 0 {
			i, sections = len(sections), append(sections, section{name: table})
		}
		sections[i].pairs = append(sections[i].pairs, s.pair(cmp.Or(name, k.name), value))
	}
	return sections
}

// MarshalTOML returns p as one file that loads to an equal policy. It shows the
// values of env.set. A policy never holds the value of a secret.
func (p *Policy) MarshalTOML() ([]byte, error) {
	var invalid []string
	s := syntax{assign: " = ", comma: ", ", notUTF8: func(text string) { invalid = append(invalid, text) }}
	sections := p.sections(s)
	for _, k := range keys() {
		if k.tables != nil {
			for _, pairs := range k.tables(p, s) {
				sections = append(sections, section{"[" + k.name + "]", pairs})
			}
		}
	}
	for _, r := range p.rules {
		sections = append(sections, section{"[files]", s.rule(r)})
	}
	if len(invalid) > 0 {
		return nil, fmt.Errorf("%q is not UTF-8, which TOML cannot hold", invalid[0])
	}
	var b []byte
	for _, section := range sections {
		if section.name != "" {
			b = fmt.Appendf(b, "\n[%s]\n", section.name)
		}
		b = append(b, strings.Join(section.pairs, "\n")+"\n"...)
	}
	return b, nil
}

// MarshalJSON returns p with the keys of a policy file, for logs. Every value
// of env.set and sandbox.config_files is <redacted>, which [Policy.NarrowJSON]
// takes for the value that the parent has.
func (p *Policy) MarshalJSON() ([]byte, error) {
	s := syntax{assign: ":", comma: ",", json: true}
	object := func(pairs []string) string { return "{" + strings.Join(pairs, ",") + "}" }
	sections := p.sections(s)
	top := sections[0].pairs
	for _, section := range sections[1:] {
		top = append(top, s.pair(section.name, object(section.pairs)))
	}
	if len(p.rules) > 0 {
		rules := make([][]string, len(p.rules))
		for i, r := range p.rules {
			rules[i] = s.rule(r)
		}
		top = append(top, s.pair("files", s.objects(rules)))
	}
	return []byte(object(top)), nil
}
