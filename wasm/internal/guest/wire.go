// Package guest is the worker: this program, run inside a sandbox to compile and run
// one guest. It also defines what the worker and the host say to each other.
package guest

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/passfd"
	"github.com/isolate/isolate/wasm/internal/engine"
	"github.com/isolate/isolate/wasm/internal/files"
)

// Name is the worker's argv[0].
const Name = "isolate-wasm"

// MaxAttachment bounds a module, a fetched body or a cache entry.
const MaxAttachment = 1 << 30

// maxMessage fits the largest request, or a command line, in any encoding.
const maxMessage = 16 << 20

// Order is the host's first message, and carries the module. Then comes the file that
// the cache holds for it. Each later message is an [engine.Reply], and carries its body.
type Order struct {
	Job    engine.Job
	Policy []byte // as TOML
	// AwaitStart has the worker wait for an empty reply to [Message.Compiled], so that the host
	// can erase its line of progress before the guest writes to the terminal.
	AwaitStart bool
}

// Message is what the worker sends. One field is set.
type Message struct {
	// Compiled comes once, before any code of the guest's has run. It alone may
	// carry an attachment: a new entry for the cache.
	Compiled bool
	Call     *engine.Request
	Denied   *files.Denial
	Ended    *engine.Outcome
}

// Conn frames messages on a stream. Only sending is safe for many goroutines.
type Conn struct {
	Stream  *os.File
	sending sync.Mutex
}

// Send writes a message as JSON, and its attachment as it is.
func (c *Conn) Send(message any, attachment []byte) error {
	text, err := json.Marshal(message)
	if err != nil {
		return err
	}
	head := binary.LittleEndian.AppendUint32(nil, uint32(len(text)))
	head = binary.LittleEndian.AppendUint32(head, uint32(len(attachment)))
	c.sending.Lock()
	defer c.sending.Unlock()
	if _, err = c.Stream.Write(append(head, text...)); err == nil && len(attachment) > 0 {
		_, err = c.Stream.Write(attachment)
	}
	return err
}

// Receive reads a message whose attachment has at most limit bytes.
func (c *Conn) Receive(message any, limit uint32) (attachment []byte, err error) {
	var head [8]byte
	if _, err := io.ReadFull(c.Stream, head[:]); err != nil {
		return nil, err
	}
	text, attached := binary.LittleEndian.Uint32(head[:]), binary.LittleEndian.Uint32(head[4:])
	if text > maxMessage || attached > limit {
		return nil, fmt.Errorf("a message of %d bytes with %d attached is too large", text, attached)
	}
	body := make([]byte, text+attached)
	if _, err := io.ReadFull(c.Stream, body); err != nil {
		return nil, err
	}
	return body[text:], json.Unmarshal(body[:text], message)
}

// SendFile passes an open file, or says that there is none. It goes past PID 1, so that
// nothing in the sandbox has it once the worker has closed it.
func (c *Conn) SendFile(f *os.File) error {
	var rights []byte
	if f != nil {
		rights = unix.UnixRights(int(f.Fd()))
	}
	return unix.Sendmsg(int(c.Stream.Fd()), []byte{0}, rights, nil, unix.MSG_NOSIGNAL)
}

// ReceiveFile returns what [Conn.SendFile] was given.
func (c *Conn) ReceiveFile() (*os.File, error) {
	fd, err := passfd.Receive(int(c.Stream.Fd()))
	if fd < 0 {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "cache"), nil
}
