package gitstore

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
)

// This file follows gitformat-pack(5).

const (
	// maxChain is the longest chain of deltas that git writes.
	maxChain = 4095
	// maxBaseBytes bounds the cache of unpacked objects.
	maxBaseBytes = 32 << 20

	offsetDelta, idDelta = 6, 7
)

// pack is a pack file and its index.
type pack struct {
	index, data *os.File
	idSize      int64
	// fanout counts, for each byte, the ids that start with it or with a lower one.
	fanout [256]uint32
	// old is set for an index of version 1, which has each offset beside its id.
	old bool
}

type packPlace struct {
	pack   *pack
	offset int64
}

// openPack opens base.idx and base.pack.
func openPack(files Files, base string, format Format) (p *pack, err error) {
	p = &pack{idSize: int64(format)}
	if p.index, err = files.Open(base + ".idx"); err != nil {
		return nil, err
	}
	if p.data, err = files.Open(base + ".pack"); err != nil {
		p.close()
		return nil, err
	}
	header := make([]byte, 8+4*len(p.fanout))
	if _, err := p.index.ReadAt(header, 0); err != nil {
		p.close()
		return nil, fmt.Errorf("%s.idx: %w", base, errDamaged)
	}
	table, current := bytes.CutPrefix(header, []byte("\xfftOc\x00\x00\x00\x02"))
	p.old = !current
	for i := range p.fanout {
		p.fanout[i] = binary.BigEndian.Uint32(table[4*i:])
	}
	return p, nil
}

func (p *pack) close() {
	p.index.Close()
	p.data.Close()
}

// find returns where an object starts. It halves the range just as git does, so that both
// find the same entry in an index that is out of order.
func (p *pack) find(id ID) (int64, error) {
	low, high := int64(0), int64(p.fanout[id[0]])
	if id[0] > 0 {
		low = int64(p.fanout[id[0]-1])
	}
	first, stride := int64(8+1024), p.idSize
	if p.old {
		first, stride = 1024+4, 4+p.idSize
	}
	for name := make([]byte, p.idSize); low < high; {
		middle := low + (high-low)/2
		if _, err := p.index.ReadAt(name, first+middle*stride); err != nil {
			return 0, errDamaged
		}
		switch {
		case ID(name) > id:
			high = middle
		case ID(name) < id:
			low = middle + 1
		case p.old:
			return p.number(first+middle*stride-4, 4)
		default:
			const large = 1 << 31
			count := int64(p.fanout[255])
			offsets := first + count*(p.idSize+4)
			offset, err := p.number(offsets+4*middle, 4)
			if offset >= large {
				return p.number(offsets+4*count+8*(offset-large), 8)
			}
			return offset, err
		}
	}
	return 0, ErrMissing
}

// number reads a big-endian number of the index.
func (p *pack) number(at int64, size int) (int64, error) {
	var raw [8]byte
	if _, err := p.index.ReadAt(raw[8-size:], at); err != nil {
		return 0, errDamaged
	}
	return int64(binary.BigEndian.Uint64(raw[:])), nil
}

func (s *Store) readPacked(p *pack, id ID, depth int) (object, error) {
	offset, err := p.find(id)
	if err != nil {
		return object{}, err
	}
	return s.unpack(packPlace{p, offset}, depth)
}

// unpack reads a delta's base before the delta, so that a long chain holds little memory.
func (s *Store) unpack(at packPlace, depth int) (o object, err error) {
	if o, ok := s.bases[at]; ok {
		return o, nil
	}
	if at.offset <= 0 || depth > maxChain {
		return o, errDamaged
	}
	raw := make([]byte, 64)
	n, _ := at.pack.data.ReadAt(raw, at.offset) // the cursor notices a header that is cut short
	header := cursor{rest: string(raw[:n])}
	first := header.byte()
	for c := first; c&0x80 != 0; { // the size, which the object's id vouches for
		c = header.byte()
	}
	code := first >> 4 & 7
	switch code {
	case 1, 2, 3, 4:
		o.kind = [...]Kind{KindCommit, KindTree, KindBlob, KindTag}[code-1]
	case offsetDelta:
		o, err = s.unpack(packPlace{at.pack, at.offset - header.offsetNumber()}, depth+1)
	case idDelta:
		var base int64
		if id := ID(header.take(at.pack.idSize)); id != "" {
			base, _ = at.pack.find(id) // without it, the offset is refused as damaged
		}
		o, err = s.unpack(packPlace{at.pack, base}, depth+1)
	default:
		err = errDamaged
	}
	if err == nil {
		err = s.Expired()
	}
	if err != nil {
		return o, err
	}
	s.input.Reset(io.NewSectionReader(at.pack.data, at.offset+int64(n-len(header.rest)), 2*MaxObject))
	data, err := s.inflate()
	if err == nil && code >= offsetDelta {
		data, err = applyDelta(o.data, data)
	}
	if o.data = data; err == nil {
		s.keep(at, o)
	}
	return o, err
}

func (s *Store) keep(at packPlace, o object) {
	const overhead = 128
	if s.baseBytes > maxBaseBytes {
		clear(s.bases)
		s.baseBytes = 0
	}
	s.bases[at] = o
	s.baseBytes += cap(o.data) + overhead
}

// applyDelta builds an object from pieces of base and from the delta's own bytes.
func applyDelta(base, delta []byte) ([]byte, error) {
	baseSize, n := binary.Uvarint(delta)
	size, m := binary.Uvarint(delta[max(n, 0):])
	if n <= 0 || m <= 0 || baseSize != uint64(len(base)) {
		return nil, errDamaged
	} else if size > MaxObject {
		return nil, errTooLarge
	}
	out, in := make([]byte, 0, size), cursor{rest: string(delta[n+m:])}
	for in.rest != "" && uint64(len(out)) <= size {
		op := in.byte()
		if op < 0x80 {
			out = append(out, in.take(int64(op))...)
			continue
		}
		// Each of the seven low bits says that one byte of the offset or the length follows.
		var fields int64
		for bit := range 7 {
			if op&(1<<bit) != 0 {
				fields |= int64(in.byte()) << (8 * bit)
			}
		}
		offset, length := fields&0xffffffff, fields>>32
		if length == 0 {
			length = 0x10000
		}
		if offset+length > int64(len(base)) {
			return nil, errDamaged
		}
		out = append(out, base[offset:offset+length]...)
	}
	if in.failed || uint64(len(out)) != size {
		return nil, errDamaged
	}
	return out, nil
}

// cursor reads binary data. Past the end it sets failed, and yields zeros.
type cursor struct {
	rest   string
	failed bool
}

func (c *cursor) take(n int64) (taken string) {
	if n < 0 || n > int64(len(c.rest)) {
		c.rest, c.failed = "", true
		return ""
	}
	taken, c.rest = c.rest[:n], c.rest[n:]
	return taken
}

func (c *cursor) byte() byte {
	if taken := c.take(1); taken != "" {
		return taken[0]
	}
	return 0
}

// fixedNumber reads a big-endian number of size bytes.
func (c *cursor) fixedNumber(size int) (n int64) {
	for range size {
		n = n<<8 | int64(c.byte())
	}
	return n
}

// offsetNumber reads a number in the encoding that packs use for the distance to a base.
func (c *cursor) offsetNumber() (n int64) {
	for range 8 {
		b := c.byte()
		if n |= int64(b & 0x7f); b&0x80 == 0 {
			return n
		}
		n = (n + 1) << 7
	}
	c.take(-1)
	return 0
}
