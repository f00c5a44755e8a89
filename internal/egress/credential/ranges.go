package credential

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
)

// A byteRange is the part of a resource that a client asked for. If first is negative, it
// asked for so many bytes at the end.
type byteRange struct{ first, last, margin int64 }

const toTheEnd = math.MaxInt64 / 2

// widenRange asks for margin more bytes on each side of a request's range. Otherwise a value
// that a server has stored could be fetched in parts too small to be recognised. It drops
// any other form of Range, so that the server sends the whole, and then returns nil.
func widenRange(request *http.Request, margin int64) *byteRange {
	written := strings.Join(request.Header["Range"], ",")
	request.Header.Del("Range")
	request.Header.Del("Request-Range") // an old name, which some servers still obey
	numbers, inBytes := strings.CutPrefix(written, "bytes=")
	from, to, hasDash := strings.Cut(numbers, "-")
	first, firstErr := strconv.ParseUint(from, 10, 60)
	last, lastErr := strconv.ParseUint(to, 10, 60)
	r := &byteRange{int64(first), int64(last), margin}
	switch start := max(0, r.first-margin); {
	case !inBytes || !hasDash:
		return nil
	case from == "" && lastErr == nil && last > 0:
		request.Header.Set("Range", fmt.Sprintf("bytes=-%d", r.last+margin))
		r.first, r.last = -r.last, toTheEnd
	case firstErr == nil && to == "":
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", start))
		r.last = toTheEnd
	case firstErr == nil && lastErr == nil && first <= last:
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", start, r.last+margin))
	default:
		return nil
	}
	return r
}

// cut makes the answer to a widened range the answer to r. content is its scrubbed body.
func (r *byteRange) cut(answer *http.Response, content io.Reader) (io.Reader, error) {
	var gotFirst, gotLast int64
	var total string
	if _, err := fmt.Sscanf(answer.Header.Get("Content-Range"), "bytes %d-%d/%s", &gotFirst, &gotLast, &total); err != nil {
		return nil, Unreadable("it is a part with no Content-Range")
	}
	size, err := strconv.ParseInt(total, 10, 64)
	if err != nil {
		size = toTheEnd // the server does not know it
	}
	first, last := r.first, min(r.last, gotLast)
	if first < 0 {
		first = max(0, size+first)
	}
	// A server may send less than was asked for. The client then asks again for the rest.
	if gotLast < size-1 {
		last = min(last, gotLast-r.margin)
	}
	switch {
	case first >= size:
		answer.StatusCode, last = http.StatusRequestedRangeNotSatisfiable, first-1
		answer.Header.Set("Content-Range", "bytes */"+total)
	case gotFirst < 0 || gotFirst > max(0, first-r.margin) || last < first:
		return nil, Unreadable("it is another part than was asked for")
	default:
		answer.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", first, last, total))
		if _, err := io.CopyN(io.Discard, content, first-gotFirst); err != nil {
			return nil, Unreadable("it is shorter than it says")
		}
	}
	answer.ContentLength = last - first + 1
	answer.Header.Set("Content-Length", strconv.FormatInt(answer.ContentLength, 10))
	answer.Header.Del("Content-Md5")
	answer.Header.Del("Content-Digest")
	return &part{io.LimitedReader{R: content, N: answer.ContentLength}, r.margin}, nil
}

// A part reads the margin after its end too, which leaves the connection fit for another request.
type part struct {
	io.LimitedReader
	margin int64
}

func (p *part) Read(b []byte) (int, error) {
	if p.N == 0 {
		_, _ = io.CopyN(io.Discard, p.R, p.margin+1) // the client has all that it wants
	}
	return p.LimitedReader.Read(b)
}
