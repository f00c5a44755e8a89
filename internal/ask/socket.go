package ask

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/localsocket"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/report"
)

// Each sandbox that asks has a socket and a key in the state folder, which no sandbox is
// shown. A connection carries one call and one reply, as JSON.
//
// Two checks stand behind that. The key stops a sandbox that can connect to a socket
// by its path but cannot read the folder, as under Landlock. The look at the peer stops
// one that was started with another state folder, and so may have been shown this one.
const (
	socketSuffix, keySuffix = ".sock", ".key"

	maxCall, maxReply = 4 << 10, 1 << 20
	// listTime is how long a sandbox has to list its requests. One that is suspended never does.
	listTime = 5 * time.Second
)

type call struct {
	Key string `json:"key"`
	// ID is empty to list the requests.
	ID     string `json:"id"`
	Answer Answer `json:"answer"`
}

type reply struct {
	Requests   []Request `json:"requests"`
	Error      string    `json:"error"`
	NotWaiting bool      `json:"not_waiting"`
}

func folder() (string, error) {
	state, err := xdg.State()
	return state + "/ask", err
}

// Listen lets [List] and [Send] reach b, from outside any sandbox, until stop is called.
func Listen(b *Broker) (stop func(), err error) {
	dir, err := folder()
	if err != nil {
		return nil, err
	}
	name, key := dir+"/"+b.sandbox, rand.Text()
	if err := xdg.WriteRecord(name+keySuffix, []byte(key)); err != nil {
		return nil, err
	}
	listener, err := localsocket.Listen(name + socketSuffix)
	if err != nil {
		return nil, errors.Join(err, os.Remove(name+keySuffix))
	}
	var serving sync.WaitGroup
	open, closeAll := context.WithCancel(context.Background())
	serving.Go(func() {
		for open.Err() == nil {
			if conn, err := listener.Accept(); err == nil {
				serving.Go(func() { serve(open, conn.(*net.UnixConn), b, key) })
			} else if !errors.Is(err, net.ErrClosed) {
				time.Sleep(10 * time.Millisecond) // out of descriptors, most likely
			}
		}
	})
	return func() {
		closeAll()
		listener.Close()
		_ = os.Remove(name + keySuffix) // it opens nothing now
		serving.Wait()
	}, nil
}

// serve answers one connection. When open ends, a reply is still sent, since the answer
// that it confirms may be what let the run end.
func serve(open context.Context, conn *net.UnixConn, b *Broker, key string) {
	defer conn.Close()
	_ = conn.SetReadDeadline(time.Now().Add(listTime)) // a closed connection fails below
	defer context.AfterFunc(open, func() { _ = conn.SetReadDeadline(time.Now()) })()
	r := reply{Error: "a sandboxed process cannot see or answer requests\n  use a terminal that is under no sandbox and no seccomp filter"}
	outside := localsocket.FromOutside(conn) && !localsocket.MayBeFiltered(conn)
	var c call
	if json.NewDecoder(io.LimitReader(conn, maxCall)).Decode(&c) != nil {
		return
	}
	if outside && subtle.ConstantTimeCompare([]byte(c.Key), []byte(key)) == 1 {
		r = c.handle(b)
	}
	_ = conn.SetWriteDeadline(time.Now().Add(listTime))
	_ = json.NewEncoder(conn).Encode(r) // the client has gone
}

func (c call) handle(b *Broker) reply {
	if c.ID == "" {
		return reply{Requests: b.Waiting()}
	}
	request, err := b.Answer(c.ID, c.Answer, ByApprove)
	if err != nil {
		return reply{Error: err.Error(), NotWaiting: errors.Is(err, ErrNotWaiting)}
	}
	return reply{Requests: []Request{request}}
}

// sandboxes returns the paths, without a suffix, of the sockets whose names have the prefix.
func sandboxes(prefix string) (names []string, err error) {
	dir, err := folder()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), socketSuffix); ok && strings.HasPrefix(id, prefix) {
			names = append(names, dir+"/"+id)
		}
	}
	return names, err
}

// exchange makes one call. For a sandbox that has ended, the reply is empty and NotWaiting.
func exchange(name string, c call, patience time.Duration) (r reply, err error) {
	key, err := os.ReadFile(name + keySuffix)
	var conn net.Conn
	if err == nil {
		conn, err = localsocket.Dial(context.Background(), name+socketSuffix)
	}
	if err == nil {
		defer conn.Close()
		c.Key = string(key)
		err = errors.Join(conn.SetDeadline(time.Now().Add(patience)), json.NewEncoder(conn).Encode(c))
	}
	if err == nil {
		err = json.NewDecoder(io.LimitReader(conn, maxReply)).Decode(&r)
	}
	if errors.Is(err, unix.ECONNREFUSED) {
		removeIfOld(name)
	}
	ended := []error{fs.ErrNotExist, unix.ECONNREFUSED, unix.ECONNRESET, unix.EPIPE, io.EOF}
	switch {
	case slices.ContainsFunc(ended, func(sign error) bool { return errors.Is(err, sign) }):
		return reply{NotWaiting: true}, nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = ErrNoReply
	case err == nil && r.Error != "" && !r.NotWaiting:
		return r, errors.New(r.Error)
	}
	if err != nil {
		err = fmt.Errorf("sandbox %s: %w", report.Printable(name[strings.LastIndexByte(name, '/')+1:]), err)
	}
	return r, err
}

// removeIfOld removes what a killed isolate has left. A new socket may be about to listen.
func removeIfOld(name string) {
	if info, err := os.Lstat(name + socketSuffix); err == nil && time.Since(info.ModTime()) > time.Minute {
		_, _ = os.Remove(name+socketSuffix), os.Remove(name+keySuffix) // the next call tries again
	}
}

// List returns the waiting requests of all of this user's sandboxes, and is never nil.
// Beside an error it returns those of the sandboxes that replied.
func List() ([]Request, error) {
	names, err := sandboxes("")
	replies, errs := make([]reply, len(names)), make([]error, len(names))
	var calls sync.WaitGroup
	for i, name := range names {
		calls.Go(func() { replies[i], errs[i] = exchange(name, call{}, listTime) })
	}
	calls.Wait()
	requests := []Request{}
	for _, r := range replies {
		requests = append(requests, r.Requests...)
	}
	return requests, errors.Join(append(errs, err)...)
}

// Send is [Broker.Answer] for a request of any of this user's sandboxes.
func Send(id string, a Answer) (Request, error) {
	var names []string
	var err error
	if len(id) > idPrefix {
		names, err = sandboxes(id[:idPrefix])
	}
	for _, name := range names {
		r, err := exchange(name, call{ID: id, Answer: a}, Patience)
		if err != nil {
			return Request{}, err
		}
		if len(r.Requests) == 1 {
			return r.Requests[0], nil
		}
	}
	if err == nil {
		err = fmt.Errorf("%.40s: %w\n  list those that are with: isolate approve", report.Printable(id), ErrNotWaiting)
	}
	return Request{}, err
}
