package server

import (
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
	return answer(w, http.StatusOK, fileContent{file.Path, as.encode(file.Content), as, e.Flag(file.Path, file.Content)})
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
