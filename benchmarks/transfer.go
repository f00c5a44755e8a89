package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// transferSize is the size of the file that is moved.
const transferSize = 1 << 30

// transferSuite weighs a server while it moves a large file in each way that it can.
func transferSuite(l *lab) ([]result, error) {
	who := contender{name: isolate.name, sample: l.transferMiB}
	return l.compare(comparison{
		name: "growth of the server's peak resident memory, as 1 GiB goes in and out as a file and as tar", unit: "MiB", rounds: 3,
		contenders: []contender{who}, baseline: who.name, target: &target{Contender: who.name, MaxMedian: 32},
	})
}

// transferMiB returns how far the peak of a new server and its sandbox's first process rises
// above what they held before the transfers.
func (l *lab) transferMiB() (growth float64, err error) {
	server, err := l.startServer()
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, server.stop()) }()
	// With a secret, each download is searched for it.
	id, err := server.post("", `{"workspace": "private", "secrets": {"TOKEN": "a-made-up-secret"}}`)
	if err != nil {
		return 0, err
	}
	before, err := supervisorsMiB(server.cmd.Process.Pid, "status", "VmRSS")
	if err != nil {
		return 0, err
	}
	var header bytes.Buffer
	if err := tar.NewWriter(&header).WriteHeader(&tar.Header{Name: "large", Mode: 0o644, Size: transferSize}); err != nil {
		return 0, err
	}
	const trailer = 1024 // an archive ends with two blocks of zeros
	for _, step := range []struct {
		method, route string
		body          io.Reader
	}{
		{http.MethodPut, "file?path=large", io.LimitReader(zeros{}, transferSize)},
		{http.MethodGet, "content?path=large", nil},
		{http.MethodPut, "tar", io.MultiReader(&header, io.LimitReader(zeros{}, transferSize+trailer))},
		{http.MethodGet, "tar", nil},
	} {
		size, err := server.transfer(l, step.method, id+"/"+step.route, step.body)
		if err == nil && step.body == nil && size < transferSize {
			err = fmt.Errorf("only %d bytes arrived", size)
		}
		if err != nil {
			return 0, fmt.Errorf("%s %s: %w", step.method, step.route, err)
		}
	}
	peak, err := supervisorsMiB(server.cmd.Process.Pid, "status", "VmHWM")
	return peak - before, err
}

// transfer sends a request to a route beneath /api/sandboxes, and returns the size of the answer.
func (s *warmServer) transfer(l *lab, method, route string, body io.Reader) (int64, error) {
	request, err := http.NewRequestWithContext(l.ctx, method, "http://localhost/api/sandboxes/"+route, body)
	if err != nil {
		return 0, err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, err := io.ReadAll(response.Body)
		return 0, errors.Join(fmt.Errorf("%s: %s", response.Status, text), err)
	}
	return io.Copy(io.Discard, response.Body)
}

// zeros is a reader without an end.
type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
