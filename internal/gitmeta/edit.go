package gitmeta

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
)

// A variable is a key with its section. It may have several values.
type variable struct{ section, subsection, key string }

func (e entry) variable() variable { return variable{e.section, e.subsection, e.key} }

func (v variable) entry() entry {
	return entry{section: v.section, subsection: v.subsection, key: v.key}
}

// sibling returns another key of the same section.
func (v variable) sibling(key string) variable { return variable{v.section, v.subsection, key} }

// String returns the name that `git config` takes.
func (v variable) String() string {
	if v.subsection == "" {
		return v.section + "." + v.key
	}
	return v.section + "." + v.subsection + "." + v.key
}

// variables has the entries of each variable, in their order.
type variables map[variable][]entry

func variablesOf(entries []entry) variables {
	all := make(variables, len(entries))
	for _, e := range entries {
		all[e.variable()] = append(all[e.variable()], e)
	}
	return all
}

// last returns the value that wins, or "".
func (vs variables) last(v variable) string {
	if entries := vs[v]; len(entries) > 0 {
		return entries[len(entries)-1].value
	}
	return ""
}

func (vs variables) sorted() []variable {
	return slices.SortedFunc(maps.Keys(vs), func(a, b variable) int {
		// Backwards by key, which puts url before fetch and remote before merge, as git does.
		return cmp.Or(cmp.Compare(a.section, b.section), cmp.Compare(a.subsection, b.subsection), cmp.Compare(b.key, a.key))
	})
}

// changesTo returns the variables that differ in after, with no entries for one that is gone.
func (vs variables) changesTo(after variables) variables {
	changes := variables{}
	for _, side := range [...]variables{vs, after} {
		for v := range side {
			if !slices.Equal(vs[v], after[v]) {
				changes[v] = after[v]
			}
		}
	}
	return changes
}

var errEdit = errors.New("the config cannot be edited without changing its meaning")

// editConfig gives each changed variable its new entries, and leaves the rest of the text,
// comments included, as it is. A section that loses all its settings is removed.
func editConfig(text string, changes variables) (string, error) {
	text = normalize(text)
	type item struct {
		entry
		start, end int
	}
	var items []item
	expected := variables{}
	// By index in items: where each variable is set last, and where each section ends.
	lastOf, endOf := map[variable]int{}, map[entry]int{}
	err := scanConfig(text, func(e entry, start, end int) {
		if e.key != "" {
			lastOf[e.variable()], expected[e.variable()] = len(items), append(expected[e.variable()], e)
		}
		endOf[e.header()] = len(items)
		items = append(items, item{e, start, end})
	})
	if err != nil {
		return "", err
	}
	maps.Copy(expected, changes)
	inUse, touched := map[entry]bool{}, map[entry]bool{}
	for v, entries := range expected {
		inUse[v.entry().header()] = inUse[v.entry().header()] || len(entries) > 0
	}
	added := map[int][]entry{}
	var newSections []entry
	for _, v := range changes.sorted() {
		touched[v.entry().header()] = true
		if end, known := endOf[v.entry().header()]; !known {
			newSections = append(newSections, changes[v]...)
		} else if _, known := lastOf[v]; !known {
			added[end] = append(added[end], changes[v]...)
		}
	}

	var out []byte
	done := 0
	for i, it := range items {
		out, done = append(out, text[done:it.start]...), it.end
		source := text[it.start:it.end]
		restOfLine, _, _ := strings.Cut(text[done:], "\n")
		if entries, changed := changes[it.variable()]; changed && lastOf[it.variable()] == i {
			source = lines(entries) + source[len(strings.TrimRight(source, blanks)):]
			if len(entries) > 0 && entries[len(entries)-1].bare && restOfLine != "" {
				source = lines(entries) + "\n" // git allows no comment after a key without a value
			}
		} else if changed || it.key == "" && touched[it.entry] && !inUse[it.entry] {
			source = ""
		}
		out = append(out, source...)
		if len(added[i]) > 0 {
			if comment := strings.TrimLeft(restOfLine, blanks); comment == "" || comment[0] == '#' || comment[0] == ';' {
				out, done = append(out, restOfLine...), done+len(restOfLine)
			}
			out = append(out, "\n\t"+lines(added[i])+"\n"...)
			done += len(text[done:]) - len(strings.TrimPrefix(text[done:], "\n"))
		} else if source == "" && restOfLine == "" {
			out, done = dropEmptyLine(out, text, done)
		}
	}
	out = append(out, text[done:]...)
	if len(newSections) > 0 && len(out) > 0 && out[len(out)-1] != '\n' {
		out = append(out, '\n')
	}
	edited := string(out) + formatEntries(newSections)
	if entries, err := parseConfig(edited); err != nil || len(expected.changesTo(variablesOf(entries))) > 0 {
		return "", errEdit
	}
	return edited, nil
}

func lines(entries []entry) string {
	var all []string
	for _, e := range entries {
		all = append(all, e.line())
	}
	return strings.Join(all, "\n\t")
}

// dropEmptyLine removes the last line of out if it is blank, and skips its newline at text[done].
func dropEmptyLine(out []byte, text string, done int) ([]byte, int) {
	end := len(out)
	for end > 0 && (out[end-1] == ' ' || out[end-1] == '\t') {
		end--
	}
	if end > 0 && out[end-1] != '\n' {
		return out, done
	}
	return out[:end], min(done+1, len(text))
}
