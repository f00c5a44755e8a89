package gitstore

import "strings"

// readReftable visits the refs in one table of git's reftable format, and reports whether
// the table is well formed. It gives each the text that a loose ref would have, which is
// empty for one that the table deletes.
func readReftable(table string, format Format, visit func(name, text string)) bool {
	header := cursor{rest: table}
	magic, version, blockSize := header.take(4), header.byte(), header.fixedNumber(3)
	header.take(16) // the range of updates
	if version == 2 {
		header.take(4) // the hash function
	}
	if header.failed || magic != "REFT" || version != 1 && version != 2 {
		return false
	}
	// The first block's length counts the header too.
	start, skip := int64(0), int64(len(table)-len(header.rest))
	for size := int64(len(table)); start+skip < size && table[start+skip] == 'r'; skip = 0 {
		block := cursor{rest: table[start+skip+1:]}
		length := block.fixedNumber(3)
		body := block.take(length - skip - 4)
		restarts := cursor{rest: body[max(len(body)-2, 0):]}
		end := int64(len(body)) - 2 - 3*restarts.fixedNumber(2)
		if end < 0 || !readRefRecords(body[:end], format, visit) {
			return false
		}
		if strings.HasPrefix(block.rest, "\x00") { // padding
			length = max(length, blockSize)
		}
		start += length
	}
	return true
}

func readRefRecords(records string, format Format, visit func(name, text string)) bool {
	const deleted, direct, peeled, symbolic, maxName = 0, 1, 2, 3, 1024
	in, name := cursor{rest: records}, ""
	for in.rest != "" {
		shared, own := in.offsetNumber(), in.offsetNumber()
		if shared > int64(len(name)) || shared+own>>3 > maxName {
			return false
		}
		name = name[:shared] + in.take(own>>3)
		in.offsetNumber() // the update that wrote it
		switch own & 7 {
		case deleted:
			visit(name, "")
		case direct:
			visit(name, ID(in.take(int64(format))).String())
		case peeled:
			visit(name, ID(in.take(int64(format))).String())
			in.take(int64(format))
		case symbolic:
			visit(name, "ref: "+in.take(in.offsetNumber()))
		default:
			return false
		}
	}
	return !in.failed
}
