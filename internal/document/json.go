package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strconv"
)

// JSON parses one object. A key that is given twice is an error, since two
// readers could disagree on which counts.
func JSON(name string, data []byte) (*Document, error) {
	d, err := open(name, data, forPolicy())
	if err != nil {
		return nil, err
	}
	r := jsonReader{d, json.NewDecoder(bytes.NewReader(d.data))}
	r.decoder.UseNumber()
	if err := r.fill(d.Root, 0); err != nil {
		return nil, err
	}
	if d.Root.Kind != Table {
		return nil, d.Errorf(d.Root.At, "expected an object, found %s", d.Root.Kind)
	}
	if end := r.offset(); len(bytes.TrimSpace(d.data[r.decoder.InputOffset():])) > 0 {
		return nil, d.Errorf(end, "text follows the object")
	}
	return d, nil
}

type jsonReader struct {
	*Document
	decoder *json.Decoder
}

// offset returns where the next token starts.
func (r jsonReader) offset() int {
	return len(r.data) - len(bytes.TrimLeft(r.data[r.decoder.InputOffset():], " \t\r\n,:"))
}

func (r jsonReader) token() (json.Token, error) {
	at := r.offset()
	token, err := r.decoder.Token()
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, r.Errorf(at, "%w", err)
	}
	return token, nil
}

func (r jsonReader) fill(n *Node, depth int) error {
	n.At = r.offset()
	if err := r.admit(n.At, depth); err != nil {
		return err
	}
	token, err := r.token()
	switch v := token.(type) {
	case string:
		n.Kind, n.Text = String, v
	case json.Number:
		n.Kind, n.Text = Number, plainDecimal(string(v))
	case bool:
		n.Kind, n.Text = Bool, strconv.FormatBool(v)
	case json.Delim:
		n.Kind = List
		if v == '{' {
			n.Kind = Table
		}
		return r.children(n, depth)
	default:
		n.Kind = Other
	}
	return err
}

func (r jsonReader) children(n *Node, depth int) error {
	for r.decoder.More() {
		child := &Node{KeyAt: r.offset()}
		if n.Kind == Table {
			token, err := r.token()
			if err != nil {
				return err
			}
			if child.Key, _ = token.(string); n.Child(child.Key) != nil {
				return r.Errorf(child.KeyAt, "the key %q is given twice", child.Key)
			}
		}
		if err := r.fill(child, depth+1); err != nil {
			return err
		}
		n.Children = append(n.Children, child)
	}
	_, err := r.token()
	return err
}
