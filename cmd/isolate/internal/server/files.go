package server

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/report"
)

type fileContent struct {
	Path       string             `json:"path"`
	Content    string             `json:"content"`
	Encoding   encoding           `json:"encoding"`
	Violations []report.Violation `json:"violations"`
}

type renameRequest struct {
	From string `json:"from"`
	To   string `json:"to"`
}

func readFile(w http.ResponseWriter, r *http.Request, e *entry) error {
	as := encoding(r.URL.Query().Get("encoding"))
	if err := as.check(); err != nil {
		return err
	}
	file, err := e.ReadFile(r.URL.Query().Get("path"))
	if errors.Is(err, warm.ErrTooLarge) {
		return fmt.Errorf("%w, which is the most for JSON; stream it with: GET /api/sandboxes/{id}/content", err)
	} else if err != nil {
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

func stat(w http.ResponseWriter, r *http.Request, e *entry) error {
	status, err := e.Stat(r.URL.Query().Get("path"))
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, status)
}

func removeFile(w http.ResponseWriter, r *http.Request, e *entry) error {
	query := r.URL.Query()
	recursive := query.Get("recursive")
	if query.Has("recursive") && recursive != "true" && recursive != "false" {
		return warm.Invalidf(`recursive is %.20q, and must be "true" or "false"`, recursive)
	}
	changed, err := e.Remove(query.Get("path"), recursive == "true")
	if errors.Is(err, unix.ENOTEMPTY) && recursive != "true" {
		return fmt.Errorf("%w; remove what is in it too with: recursive=true", err)
	} else if err != nil {
		return err
	}
	return answer(w, http.StatusOK, changed)
}

func makeDir(w http.ResponseWriter, r *http.Request, e *entry) error {
	changed, err := e.MakeDir(r.URL.Query().Get("path"))
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, changed)
}

func rename(w http.ResponseWriter, r *http.Request, e *entry) error {
	request, err := readJSON[renameRequest](w, r, smallBody)
	if err != nil {
		return err
	}
	changed, err := e.Rename(request.From, request.To)
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, changed)
}

func listDir(w http.ResponseWriter, r *http.Request, e *entry) error {
	listing, err := e.List(r.URL.Query().Get("path"))
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, listing)
}
