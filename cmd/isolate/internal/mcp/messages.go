package mcp

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// maxMessage bounds a client's message. It leaves room for the largest file that a tool writes.
const maxMessage = 16 << 20

// incoming is the way from the client, which sends a message a line. It answers a line that is
// too long with an error and passes over it, where the SDK would end the session.
type incoming struct {
	from    *bufio.Reader
	answers io.Writer
	limit   int
	// line is what is left of the current line, and err is what ended that.
	line []byte
	err  error
}

func (r *incoming) Read(p []byte) (int, error) {
	for len(r.line) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.line, r.err = r.next()
	}
	n := copy(p, r.line)
	r.line = r.line[n:]
	return n, nil
}

func (*incoming) Close() error { return nil }

// next returns the next line, or none if that was too long.
func (r *incoming) next() (line []byte, err error) {
	const keptOfTheEnd = 1 << 10
	var end []byte
	size := 0
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var piece []byte
		piece, err = r.from.ReadSlice('\n')
		if size += len(piece); size <= r.limit {
			line = append(line, piece...)
		}
		end = append(end, piece[max(len(piece)-keptOfTheEnd, 0):]...)
		end = end[max(len(end)-keptOfTheEnd, 0):]
	}
	if size <= r.limit {
		return line, err
	}
	_, writeErr := fmt.Fprintf(r.answers, `{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":"the message has %d bytes, and the limit is %d"}}`+"\n",
		idOf(line, end), jsonrpc.CodeInvalidRequest, size, r.limit)
	if writeErr != nil {
		return nil, writeErr
	}
	return nil, err
}

// idOf finds a request's id in its start or its end, and returns it as JSON. Clients write it
// either before the parameters or last. It is null if it is elsewhere.
func idOf(start, end []byte) []byte {
	const id = `"id"\s*:\s*(-?[0-9]+|"[^"\\]*")\s*`
	const otherKeys = `(?:\s*"[a-z]+"\s*:\s*"[^"\\]*"\s*,)*\s*`
	found := regexp.MustCompile(`^\s*\{` + otherKeys + id + `,`).FindSubmatch(start[:min(len(start), 1<<10)])
	if found == nil {
		found = regexp.MustCompile(`,\s*` + id + `(?:,\s*"[a-z]+"\s*:\s*"[^"\\]*"\s*)*\}$`).FindSubmatch(bytes.TrimSpace(end))
	}
	if found == nil || !json.Valid(found[1]) {
		return []byte("null")
	}
	return found[1]
}
