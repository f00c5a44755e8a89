package server

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"unicode/utf8"

	"github.com/isolate/isolate/report"
)

type fileContent struct {
	Path       string             `json:"path"`
	Content    string             `json:"content"`
	Encoding   encoding           `json:"encoding"`
	Violations []report.Violation `json:"violations"`
}

type fileWritten struct {
	Path string `json:"path"`
	Size int    `json:"size"`
}

func readFile(w http.ResponseWriter, r *http.Request, e *entry) error {
	as := encoding(r.URL.Query().Get("encoding"))
	if err := as.check(); err != nil {
		return err
	}
	file, err := e.ReadFile(r.URL.Query().Get("path"))
	if err != nil {
		return err
	}
	if !utf8.ValidString(file.Content) {
		as = asBase64
	} else if as == "" {
		as = asText
	}
	frame, err := encode(fileContent{file.Path, "", as, e.Flag(file.Path, file.Content)})
	if err != nil {
		return err
	}
	// JSON can make the content six times as long, so that is encoded piece by piece.
	const field = `,"content":"`
	before, after, _ := bytes.Cut(frame, []byte(field))
	startAnswer(w, http.StatusOK, "application/json")
	_, _ = fmt.Fprintf(w, "%s%s", before, field) // the client has gone
	writeContent(w, file.Content, as)
	_, _ = w.Write(after)
	return nil
}

// writeContent writes the inside of a JSON string. It stops if the client has gone.
func writeContent(w io.Writer, content string, as encoding) {
	const piece = 3 << 14 // base64 pads only what is no multiple of three
	for content != "" {
		end := min(piece, len(content))
		for as == asText && end < len(content) && !utf8.RuneStart(content[end]) {
			end++
		}
		quoted, _ := encode(as.encode(content[:end])) // a string always encodes
		if _, err := w.Write(quoted[1 : len(quoted)-len("\"\n")]); err != nil {
			return
		}
		content = content[end:]
	}
}

func writeFile(w http.ResponseWriter, r *http.Request, e *entry) error {
	// All of it first, so that a broken upload leaves the file as it was.
	content, err := readBody(w, r, largeBody)
	if err != nil {
		return err
	}
	path, err := e.WriteFile(r.URL.Query().Get("path"), content)
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, fileWritten{path, len(content)})
}

func listDir(w http.ResponseWriter, r *http.Request, e *entry) error {
	listing, err := e.List(r.URL.Query().Get("path"))
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, listing)
}
