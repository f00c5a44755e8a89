package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// server is an `isolate serve` with one sandbox.
type server struct {
	*exec.Cmd
	client *http.Client
	// sandbox is the path of the sandbox's routes, once the server has started.
	sandbox string
}

func (s *site) newServer(flags ...string) *server {
	socket := s.dir + "/socket"
	dial := func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }
	return &server{
		Cmd:    exec.Command(s.isolate, append([]string{"serve", "--socket", socket}, flags...)...),
		client: &http.Client{Timeout: hang, Transport: &http.Transport{DialContext: dial}},
	}
}

func (s *server) start() error {
	if err := s.Start(); err != nil {
		return err
	}
	created, err := s.ask("POST", "/api/sandboxes", "{}")
	for began := time.Now(); err != nil && time.Since(began) < hang; created, err = s.ask("POST", "/api/sandboxes", "{}") {
		time.Sleep(20 * time.Millisecond)
	}
	id := regexp.MustCompile(`"id": *"(\w+)"`).FindStringSubmatch(created)
	if id == nil {
		return errors.Join(fmt.Errorf("create a sandbox: %q: %w", created, err), s.stop())
	}
	s.sandbox = "/api/sandboxes/" + id[1]
	return nil
}

func (s *server) stop() error { return errors.Join(s.Process.Signal(unix.SIGTERM), s.Wait()) }

// ask returns the first MiB of the answer. A refusal is an error, unless it is expected.
func (s *server) ask(method, path, body string, expected ...int) (string, error) {
	request, err := http.NewRequest(method, "http://localhost"+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	if err == nil {
		_, err = io.Copy(io.Discard, response.Body)
	}
	if response.StatusCode >= 300 && !slices.Contains(expected, response.StatusCode) {
		err = fmt.Errorf("%s: %s", response.Status, answer)
	}
	return string(answer), err
}
