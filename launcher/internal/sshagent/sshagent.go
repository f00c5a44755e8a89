// Package sshagent lets a sandbox's commands list the keys of the caller's SSH agent and sign
// with them. Commands get a socket of isolate's, which passes on only those requests.
//
// It does not limit what is signed: a command can log in to any host that it may reach.
package sshagent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// socketInside is in /dev, which no grant replaces with a folder of the host's.
const socketInside = "/dev/ssh-agent.sock"

// maxClients bounds the connections that are served at once. Further ones wait.
const maxClients = 64

// An Agent serves one sandbox. A nil Agent serves nothing.
type Agent struct {
	recorder *record.Recorder
	// upstream is the path of the caller's agent. It leads through pinned, unless that is nil.
	upstream string
	pinned   *os.File
	// socket is the host's path of the listener.
	socket     string
	signatures atomic.Int64
	stop       context.CancelFunc
	serving    sync.WaitGroup
}

// Plan starts to serve the agent if the policy asks for it, and adds to l the socket and the
// user's settings for ssh and for signing. Close the result even if there is an error.
func Plan(l *plan.Plan, recorder *record.Recorder) (*Agent, error) {
	if !l.Policy.Network().SSHAgent() {
		return nil, nil
	}
	a := &Agent{recorder: recorder, stop: func() {}}
	if err := a.findUpstream(l); err != nil {
		return a, fmt.Errorf("--ssh-agent: %w", err)
	}
	listener, err := a.listen()
	if err != nil {
		return a, fmt.Errorf("--ssh-agent: %w", err)
	}
	var ctx context.Context
	ctx, a.stop = context.WithCancel(context.Background())
	a.serving.Go(func() { a.accept(ctx, listener) })
	l.Add(nsinit.Mount{Kind: nsinit.Bind, Source: a.socket, Target: socketInside})
	l.Env.Set("SSH_AUTH_SOCK", socketInside)
	addSettings(l)
	return a, nil
}

// findUpstream finds the caller's agent, and keeps commands from reaching it directly.
func (a *Agent) findUpstream(l *plan.Plan) error {
	const advice = "\n  start one with: eval \"$(ssh-agent)\" && ssh-add"
	given := l.Caller.Environ.Get("SSH_AUTH_SOCK")
	if !filepath.IsAbs(given) {
		return errors.New("SSH_AUTH_SOCK names no SSH agent" + advice)
	}
	r, err := l.Resolve(given)
	if err != nil {
		return err
	}
	// The name is looked up anew each time, since people point a symlink at each login's agent.
	// But where commands can write, they could point it at another socket.
	a.upstream = given
	if r.Missing == "" && r.Touches(l.Untrusted()) {
		if a.pinned, err = hostpath.Open(r.Path, unix.O_PATH); err != nil {
			return err
		}
		a.upstream = fmt.Sprint("/proc/self/fd/", a.pinned.Fd())
	}
	conn, err := net.Dial("unix", a.upstream)
	if err != nil {
		return fmt.Errorf("no SSH agent answers at %s: %w"+advice, report.Printable(given), errors.Unwrap(err))
	}
	conn.Close()
	return l.Hide(r.Path)
}

// listen makes the socket in isolate's state folder, which no sandbox sees.
func (a *Agent) listen() (*net.UnixListener, error) {
	state, err := xdg.State()
	if err == nil {
		err = os.MkdirAll(state+"/ssh", 0o700)
	}
	if err != nil {
		return nil, err
	}
	r, err := hostpath.Resolve(state + "/ssh")
	if err != nil {
		return nil, err
	}
	folder, err := hostpath.Open(r.Path, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	// A socket's address has room for only 107 bytes.
	short := fmt.Sprint("/proc/self/fd/", folder.Fd(), "/")
	removeStale(short)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: short + a.recorder.ID})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	a.socket = r.Path + "/" + a.recorder.ID
	return listener, nil
}

// removeStale removes the sockets of runs that were killed. A new one may not be listening yet.
func removeStale(folder string) {
	entries, _ := os.ReadDir(folder) // they only take up room
	for _, e := range entries {
		if info, err := os.Lstat(folder + e.Name()); err != nil || time.Since(info.ModTime()) < time.Hour {
			continue
		}
		if conn, err := net.Dial("unix", folder+e.Name()); err == nil {
			conn.Close()
		} else if errors.Is(err, unix.ECONNREFUSED) {
			os.Remove(folder + e.Name())
		}
	}
}

// accept serves each client until ctx ends, and then closes the listener.
func (a *Agent) accept(ctx context.Context, listener net.Listener) {
	context.AfterFunc(ctx, func() { listener.Close() })
	places := make(chan struct{}, maxClients)
	for ctx.Err() == nil {
		client, err := listener.Accept()
		if err != nil {
			if ctx.Err() == nil {
				time.Sleep(10 * time.Millisecond) // out of descriptors, most likely
			}
			continue
		}
		places <- struct{}{}
		a.serving.Go(func() {
			a.serve(ctx, client)
			<-places
		})
	}
}

// serve gives a client a connection of its own to the agent, which ties each to one SSH session.
func (a *Agent) serve(ctx context.Context, client net.Conn) {
	defer client.Close()
	agent, err := new(net.Dialer).DialContext(ctx, "unix", a.upstream)
	if err != nil {
		a.refused("agent", "your SSH agent no longer answers")
		return
	}
	defer agent.Close()
	defer context.AfterFunc(ctx, func() { client.Close(); agent.Close() })()
	a.relay(client, agent)
}

// Close ends every connection, and removes the socket.
func (a *Agent) Close() {
	if a == nil {
		return
	}
	a.stop()
	a.serving.Wait()
	a.pinned.Close()
	if a.socket != "" {
		os.Remove(a.socket)
	}
}
