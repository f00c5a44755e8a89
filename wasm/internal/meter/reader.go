package meter

import (
	"encoding/binary"
	"fmt"
	"unicode/utf8"
)

// reader decodes a part of a module. After the first error it is empty and
// returns zeros, so that callers need to look at the error only once.
type reader struct {
	data     []byte // the whole module, so that errors give an offset in the file
	pos, end int
	err      *error
}

func (r *reader) failf(format string, args ...any) {
	if *r.err == nil {
		*r.err = fmt.Errorf("at byte %#x: %s", r.pos, fmt.Sprintf(format, args...))
	}
	r.pos = r.end
}

func (r *reader) ok() bool   { return *r.err == nil }
func (r *reader) more() bool { return r.pos < r.end && r.ok() }

func (r *reader) byte() byte {
	if r.pos >= r.end {
		r.failf("unexpected end")
		return 0
	}
	r.pos++
	return r.data[r.pos-1]
}

func (r *reader) bytes(n uint32) []byte {
	if int(n) > r.end-r.pos {
		r.failf("unexpected end")
		return nil
	}
	r.pos += int(n)
	return r.data[r.pos-int(n) : r.pos]
}

func (r *reader) since(start int) []byte { return r.data[start:r.pos] }

// sized returns a reader of the bytes that follow their length.
func (r *reader) sized() *reader {
	n := len(r.bytes(r.u32()))
	return &reader{r.data, r.pos - n, r.pos, r.err}
}

func (r *reader) finish() {
	if r.more() {
		r.failf("%d bytes too many", r.end-r.pos)
	}
}

func (r *reader) u32() (n uint32) {
	for shift := 0; ; shift += 7 {
		b := r.byte()
		if shift == 28 && b > 0x0f {
			r.failf("integer too large")
			return 0
		}
		n |= uint32(b&0x7f) << shift
		if b < 0x80 {
			return n
		}
	}
}

func (r *reader) signed(bits int) (n int64) {
	for shift := 0; shift < bits; shift += 7 {
		b := r.byte()
		n |= int64(b&0x7f) << shift
		if b >= 0x80 {
			continue
		}
		if used := bits - shift; used < 7 && b>>(used-1) != 0 && b>>(used-1) != 0x7f>>(used-1) {
			break
		}
		if b&0x40 != 0 {
			n |= -1 << (shift + 7)
		}
		return n
	}
	r.failf("integer too large")
	return 0
}

// count reads the length of a vector. wazero allocates by such lengths before it
// reads an item, so every one of them is checked here.
func (r *reader) count(what string, limit int) int {
	switch n := int(r.u32()); {
	case n > r.end-r.pos:
		r.failf("%d %s do not fit in what follows", n, what)
	case n > limit:
		r.failf("%d %s: the limit is %d", n, what, limit)
	default:
		return n
	}
	return 0
}

// index reads an index that must be below n. Rewriting adds items to each index
// space, which an index that was out of range would then reach.
func (r *reader) index(what string, n int) uint32 {
	i := r.u32()
	if int(i) >= n {
		r.failf("unknown %s %d", what, i)
		return 0
	}
	return i
}

func (r *reader) name() string {
	name := r.bytes(r.u32())
	if !utf8.Valid(name) {
		r.failf("a name is not UTF-8")
	}
	return string(name)
}

func (r *reader) zero() {
	if r.byte() != 0 {
		r.failf("zero byte expected")
	}
}

func (r *reader) valueType() byte {
	t := r.byte()
	if typeName(t) == "" {
		r.failf("value type %#x is not in WebAssembly 2.0", t)
	}
	return t
}

func (r *reader) refType() byte {
	t := r.byte()
	if t != funcref && t != externref {
		r.failf("reference type %#x is not in WebAssembly 2.0", t)
	}
	return t
}

func appendU32(b []byte, n uint32) []byte { return binary.AppendUvarint(b, uint64(n)) }

func appendSigned(b []byte, n int64) []byte {
	for ; n < -0x40 || n > 0x3f; n >>= 7 {
		b = append(b, byte(n)|0x80)
	}
	return append(b, byte(n)&0x7f)
}

func appendSized[T string | []byte](b []byte, content T) []byte {
	return append(appendU32(b, uint32(len(content))), content...)
}
