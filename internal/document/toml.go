package document

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/isolate/isolate/report"
)

// TOML parses a policy. Errors call it by name.
func TOML(name string, data []byte) (*Document, error) { return parseTOML(name, data, forPolicy()) }

// Manifest is [TOML] for the manifest of a WASM guest.
func Manifest(name string, data []byte) (*Document, error) {
	return parseTOML(name, data, forManifest())
}

func parseTOML(name string, data []byte, p purpose) (*Document, error) {
	d, err := open(name, data, p)
	if err != nil {
		return nil, err
	}
	// The low-level parser knows where values are, and the decoder whether
	// they are valid together. The parser goes first because it can be bounded.
	var parser unstable.Parser
	parser.Reset(d.data)
	for table := d.Root; err == nil && parser.NextExpression(); {
		switch e := parser.Expression(); e.Kind {
		case unstable.Table, unstable.ArrayTable:
			table, err = d.header(e)
		case unstable.KeyValue:
			err = d.keyValue(table, e, 0)
		}
	}
	if err != nil {
		return nil, err
	}
	if err := toml.Unmarshal(d.data, new(map[string]any)); err != nil {
		return nil, d.syntaxError(err)
	}
	return d, parser.Error()
}

// descend follows a dotted key from a table, making what is not there yet.
func (d *Document) descend(n *Node, key unstable.Iterator) (*Node, error) {
	for depth := 0; key.Next(); depth++ {
		name, at := string(key.Node().Data), int(key.Node().Raw.Offset)
		if n.Kind == List && len(n.Children) > 0 {
			n = n.Children[len(n.Children)-1]
		}
		child := n.Child(name)
		if child == nil {
			if err := d.admit(at, depth); err != nil {
				return nil, err
			}
			child = &Node{Kind: Table, Key: name, KeyAt: at, At: at}
			n.Children = append(n.Children, child)
		}
		n = child
	}
	return n, nil
}

func (d *Document) header(e *unstable.Node) (*Node, error) {
	n, err := d.descend(d.Root, e.Key())
	if err != nil || e.Kind == unstable.Table {
		return n, err
	}
	key := e.Key()
	key.Next()
	item := &Node{Kind: Table, At: int(key.Node().Raw.Offset)}
	n.Kind, n.Children = List, append(n.Children, item)
	return item, d.admit(item.At, 0)
}

func (d *Document) keyValue(table *Node, e *unstable.Node, depth int) error {
	n, err := d.descend(table, e.Key())
	if err != nil {
		return err
	}
	return d.fill(n, e.Value(), depth)
}

func (d *Document) fill(n *Node, v *unstable.Node, depth int) error {
	if v.Raw.Length > 0 {
		n.At = int(v.Raw.Offset)
	}
	n.Text = string(v.Data)
	switch v.Kind {
	case unstable.String:
		n.Kind = String
	case unstable.Bool:
		n.Kind = Bool
	case unstable.Integer, unstable.Float:
		n.Kind, n.Text = Number, plainDecimal(n.Text)
	case unstable.Array:
		n.Kind = List
		for items := v.Children(); items.Next(); {
			item := &Node{At: n.At}
			n.Children = append(n.Children, item)
			if err := d.admit(n.At, depth); err != nil {
				return err
			}
			if err := d.fill(item, items.Node(), depth+1); err != nil {
				return err
			}
		}
	case unstable.InlineTable:
		n.Kind = Table
		for entries := v.Children(); entries.Next(); {
			if err := d.admit(n.At, depth); err != nil {
				return err
			}
			if err := d.keyValue(n, entries.Node(), depth+1); err != nil {
				return err
			}
		}
	default:
		n.Kind = Other
	}
	return nil
}

// plainDecimal rewrites forms such as 0x10, +1_000 and 1e6. It keeps "3.10" as
// written, which matters in the value of a variable.
func plainDecimal(number string) string {
	if n, err := strconv.ParseInt(number, 0, 64); err == nil {
		return strconv.FormatInt(n, 10)
	}
	number = strings.TrimPrefix(strings.ReplaceAll(number, "_", ""), "+")
	if f, err := strconv.ParseFloat(number, 64); err == nil && f != 0 && strings.ContainsAny(number, "eE") {
		return strconv.FormatFloat(f, 'f', -1, 64)
	}
	return number
}

// syntaxError adds advice for the usual slips. It never quotes the line, which
// may hold a token.
func (d *Document) syntaxError(err error) error {
	offset := 0
	var line []byte
	if decode, ok := errors.AsType[*toml.DecodeError](err); ok {
		row, column := decode.Position()
		for line = range bytes.Lines(d.data) {
			row--
			if row <= 0 {
				break
			}
			offset += len(line)
		}
		offset += column - 1
	}
	message := report.Printable(strings.TrimPrefix(err.Error(), "toml: "))
	_, value, assigns := bytes.Cut(line, []byte("="))
	value = bytes.TrimSpace(value)
	at, _ := utf8.DecodeRune(d.data[min(offset, len(d.data)):])
	switch {
	case bytes.Contains(bytes.TrimSuffix(line, []byte("\r\n")), []byte("\r")):
		message += " (end lines with LF or CRLF, not CR alone)"
	case bytes.HasPrefix(line, []byte("```")):
		message += " (remove the Markdown fence)"
	case bytes.ContainsAny(line, "“”‘’"):
		message += ` (use straight quotes: ")`
	case bytes.ContainsRune(line, '\u00a0') || at == '\ufeff':
		message += " (the line holds an invisible character, such as a no-break space)"
	case strings.Contains(message, "already"):
	case bytes.EqualFold(value, []byte("true")), bytes.EqualFold(value, []byte("false")):
		message += " (write true and false in lower case)"
	case assigns && len(value) > 0 && !bytes.ContainsAny(value, `"'`):
		message += ` (text needs quotes, as in memory = "512m")`
	case !assigns && bytes.Contains(line, []byte(":")) && !bytes.ContainsAny(line, "[,"):
		message += " (" + d.noun + " is TOML: write key = value)"
	}
	return d.Errorf(offset, "%s", message)
}
