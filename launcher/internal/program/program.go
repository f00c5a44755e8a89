// Package program reads what the kernel would read of a file to execute it.
package program

import (
	"bytes"
	"encoding/binary"
	"io"
	"path"
	"strings"
)

// Format is a kind of executable file.
type Format int

// The formats.
const (
	Unread Format = iota
	Binary        // ELF, or something else that is not text
	Script        // with a #! line
	Text          // without one, which execvp hands to the shell
)

// Header describes an executable file.
type Header struct {
	Format Format
	// Loader is a dynamic ELF program's interpreter.
	Loader string
	// Interpreter is the command that runs a script, without any env before it.
	Interpreter []string
	// Env is the path of that env, if there is one.
	Env string
}

// ReadHeader reads the start of a file.
func ReadHeader(f io.ReaderAt) Header {
	buf := make([]byte, 256) // as much as the kernel reads
	n, _ := f.ReadAt(buf, 0)
	switch start := buf[:n]; {
	case bytes.HasPrefix(start, []byte("#!")):
		line, _, _ := strings.Cut(string(start[2:]), "\n")
		if env, command := interpreter(line); len(command) > 0 {
			return Header{Format: Script, Interpreter: command, Env: env}
		}
	case bytes.HasPrefix(start, []byte("\x7fELF\x02\x01")):
		return Header{Format: Binary, Loader: loader(f, buf)}
	case bytes.IndexByte(start, 0) >= 0:
		return Header{Format: Binary}
	}
	return Header{Format: Text}
}

func interpreter(line string) (env string, command []string) {
	const blanks = " \t"
	line = strings.Trim(line, blanks)
	end := strings.IndexAny(line, blanks)
	switch {
	case line == "":
		return "", nil
	case end < 0:
		return "", []string{line}
	}
	// The kernel passes the rest as one argument.
	name, argument := line[:end], strings.TrimLeft(line[end:], blanks)
	if path.Base(name) == "env" {
		rest, split := strings.CutPrefix(argument, "-S")
		words := strings.Fields(rest)
		// Anything fancier is left to env itself.
		if len(words) > 0 && (split || len(words) == 1) && words[0][0] != '-' && !strings.Contains(words[0], "=") && !strings.ContainsAny(rest, `"'\$`) {
			return name, words
		}
	}
	return "", []string{name, argument}
}

// loader finds PT_INTERP in a 64-bit little-endian ELF file. Package debug/elf
// would add its decompressors to every start.
func loader(f io.ReaderAt, header []byte) string {
	const entrySize, interp, maxPath = 56, 3, 4096
	order := binary.LittleEndian
	table, count := int64(order.Uint64(header[32:])), int64(order.Uint16(header[56:]))
	entry := make([]byte, entrySize)
	for i := range count {
		if _, err := f.ReadAt(entry, table+i*entrySize); err != nil {
			break
		}
		if order.Uint32(entry) == interp {
			name := make([]byte, min(order.Uint64(entry[32:]), maxPath))
			n, _ := f.ReadAt(name, int64(order.Uint64(entry[8:])))
			name, _, _ = bytes.Cut(name[:n], []byte{0})
			return string(name)
		}
	}
	return ""
}
