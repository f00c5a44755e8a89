package wire

import (
	"encoding/binary"
	"errors"
	"os"
)

var errMalformed = errors.New("malformed message")

// codec writes or reads a message. Each type lists its fields once, in a code
// method that serves both directions. JSON would mangle arguments that are not
// UTF-8, and gob takes a tenth of the whole start to set itself up.
type codec struct {
	reading bool
	data    []byte
	files   []*os.File
	err     error
}

type integer interface {
	~int | ~int32 | ~int64 | ~uint8 | ~uint32 | ~uint64 | ~uintptr
}

func number[T integer](c *codec, v *T) {
	if !c.reading {
		c.data = binary.AppendUvarint(c.data, uint64(*v))
		return
	}
	value, size := binary.Uvarint(c.data)
	if size <= 0 {
		c.err = errMalformed
		return
	}
	*v, c.data = T(value), c.data[size:]
}

func flag(c *codec, v *bool) {
	var n uint8
	if *v {
		n = 1
	}
	number(c, &n)
	if c.reading {
		*v = n != 0
	}
}

// length codes the size of something that takes at least a byte an element.
func length(c *codec, n int) int {
	number(c, &n)
	if c.reading && (c.err != nil || n < 0 || n > len(c.data)) {
		c.err = errMalformed
		return 0
	}
	return n
}

func text[T ~string | ~[]byte](c *codec, v *T) {
	n := length(c, len(*v))
	if !c.reading {
		c.data = append(c.data, *v...)
	} else if n > 0 {
		*v, c.data = T(c.data[:n:n]), c.data[n:]
	}
}

func list[T any](c *codec, v *[]T, element func(*codec, *T)) {
	if n := length(c, len(*v)); c.reading && n > 0 {
		*v = make([]T, n)
	}
	for i := range *v {
		element(c, &(*v)[i])
	}
}

func optional[T any](c *codec, v **T, value func(*codec, *T)) {
	present := *v != nil
	flag(c, &present)
	if !present {
		return
	}
	if c.reading {
		*v = new(T)
	}
	value(c, *v)
}

// file codes a descriptor, which travels beside the bytes. It may be nil.
func file(c *codec, v **os.File) {
	present := *v != nil
	flag(c, &present)
	switch {
	case !present:
	case !c.reading:
		c.files = append(c.files, *v)
	case len(c.files) == 0:
		c.err = errMalformed
	default:
		*v, c.files = c.files[0], c.files[1:]
	}
}
