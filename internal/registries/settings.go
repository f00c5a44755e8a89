package registries

import (
	"maps"
	"slices"
	"strings"
)

// settings holds the words of each key's value.
type settings map[string][]string

// readSettings reads files in the formats of npm, pip and conda. A line is KEY=VALUE or
// KEY: VALUE, and list items and further indented lines carry its value on. A key in a
// later file replaces that key in an earlier one. Within a file, sections add up.
func readSettings(texts []string) settings {
	all := settings{}
	for _, text := range texts {
		file, key, keyDepth := settings{}, "", len(text)
		for line := range strings.Lines(text) {
			value, depth := strings.TrimSpace(line), len(line)-len(strings.TrimLeft(line, " \t"))
			switch {
			case value == "":
				continue
			case depth <= keyDepth && value[0] == '[':
				key, keyDepth = "", len(text)
				continue
			case depth <= keyDepth && value[0] != '-':
				separators := "=:"
				if value[0] == '@' { // npm's @SCOPE:registry
					separators = "="
				}
				end := max(0, strings.IndexAny(value, separators))
				key, value, keyDepth = strings.ReplaceAll(strings.TrimSpace(value[:end]), "_", "-"), value[end+1:], depth
			}
			file[key] = append(file[key], words(value)...)
		}
		maps.Copy(all, file)
	}
	return all
}

// override gives a key the last of the values that is not empty, if there is one.
func (s settings) override(key string, values ...string) {
	for _, value := range values {
		if found := words(value); len(found) > 0 {
			s[key] = found
		}
	}
}

// words splits a list, and takes off the quotes, brackets and NAME= around each item.
func words(list string) (items []string) {
	for item := range strings.FieldsFuncSeq(list, func(r rune) bool { return strings.ContainsRune(" \t\r\n,\"'{}", r) }) {
		if name, rest, named := strings.Cut(item, "="); named && !strings.Contains(name, "/") {
			item = rest
		}
		item = strings.TrimPrefix(item, "[")
		if strings.Count(item, "]") > strings.Count(item, "[") { // an IPv6 address has both
			item = strings.TrimSuffix(item, "]")
		}
		if item != "" && item != "-" {
			items = append(items, item)
		}
	}
	return items
}

// asURL puts "https://" before an address that has no scheme.
func asURL(address string) string {
	if strings.Contains(address, "://") {
		return address
	}
	return "https://" + address
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
