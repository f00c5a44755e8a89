package audit

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// MaxLine is the most bytes that a new line of the log has. Logs that were written
// without this limit may have longer lines, which are read all the same.
const MaxLine = 1 << 20

// maxDetails leaves room for the entry's other fields.
const maxDetails = MaxLine - 8<<10

// cut is added to details that were shortened, and identifies the whole.
type cut struct {
	Bytes  int    `json:"bytes"`
	SHA256 string `json:"sha256"`
}

// fitted returns a JSON object of details in at most maxDetails bytes. One that is too
// long keeps its fields and their types, loses the middle of its longest texts and
// lists, and gains the field "cut".
func fitted(details []byte) ([]byte, error) {
	if len(details) <= maxDetails {
		return details, nil
	}
	var fields map[string]any
	decoder := json.NewDecoder(bytes.NewReader(details))
	decoder.UseNumber()
	if err := decoder.Decode(&fields); err != nil {
		return nil, err
	}
	details = bytes.TrimSpace(details)
	short := map[string]any{"cut": cut{len(details), digest(details)}}
	var out bytes.Buffer
	for keep := maxDetails / 4; ; keep /= 2 {
		for name, value := range fields {
			short[name] = shortened(value, keep)
		}
		out.Reset()
		if err := encode(&out, short); err != nil || out.Len() <= maxDetails || keep == 0 {
			return out.Bytes(), err
		}
	}
}

// shortened returns a JSON value in which each text, list and object has only its first
// and its last keep bytes or items.
func shortened(value any, keep int) any {
	switch v := value.(type) {
	case string:
		if len(v) > 2*keep {
			return strings.ToValidUTF8(v[:keep]+"…"+v[len(v)-keep:], "")
		}
	case []any:
		items := []any{}
		for _, item := range ends(v, keep) {
			items = append(items, shortened(item, keep))
		}
		return items
	case map[string]any:
		fields := map[string]any{}
		for _, name := range ends(slices.Sorted(maps.Keys(v)), keep) {
			fields[name] = shortened(v[name], keep)
		}
		return fields
	}
	return value
}

func ends[T any](list []T, keep int) []T {
	if len(list) <= 2*keep {
		return list
	}
	return slices.Concat(list[:keep], list[len(list)-keep:])
}
