package tlsproxy

import (
	"io"
	"net"
	"sync"
	"time"
)

// Package tls makes a system call for each record of 16 KiB, which is most of what a download
// costs. The two types here move many records in one call. Neither holds a buffer while idle,
// nor waits for more bytes than it has.

const (
	batchSize = 256 << 10
	// bulkSize is the size from which a read or a write is taken for a part of a long stream.
	bulkSize = 8 << 10
)

// A readAhead connection reads in batches once its peer sends in bulk.
type readAhead struct {
	net.Conn
	batches *bufferPool[[batchSize]byte]
	bulk    bool
	batch   *[batchSize]byte
	unread  []byte
}

func (c *readAhead) Read(p []byte) (n int, err error) {
	if !c.bulk && c.batch == nil {
		n, err = c.Conn.Read(p)
		c.bulk = n >= bulkSize
		return n, err
	}
	if c.batch == nil {
		c.batch = c.batches.get()
		n, err = c.Conn.Read(c.batch[:])
		c.unread, c.bulk = c.batch[:n], n >= bulkSize
	}
	n = copy(p, c.unread)
	if c.unread = c.unread[n:]; len(c.unread) > 0 {
		return n, nil // the connection will repeat its error
	}
	c.batches.put(c.batch)
	c.batch, c.unread = nil, nil
	return n, err
}

// A writeBehind connection leaves bulk writes to a goroutine, which sends all that has
// gathered while it sent the last. It reads from a reader that may have read ahead.
type writeBehind struct {
	net.Conn
	from    io.Reader
	batches *bufferPool[[batchSize]byte]

	mu      sync.Mutex
	changed sync.Cond
	// queued is nil, or the start of a batch. sending is set while the goroutine runs.
	queued  []byte
	sending bool
	err     error
}

func newWriteBehind(conn net.Conn, from io.Reader, batches *bufferPool[[batchSize]byte]) *writeBehind {
	c := &writeBehind{Conn: conn, from: from, batches: batches}
	c.changed.L = &c.mu
	return c
}

func (c *writeBehind) Read(p []byte) (int, error) { return c.from.Read(p) }

// Write must not be called concurrently.
func (c *writeBehind) Write(p []byte) (int, error) {
	c.mu.Lock()
	for c.sending && len(c.queued)+len(p) > batchSize {
		c.changed.Wait()
	}
	if c.err == nil && !c.sending && (len(p) < bulkSize || len(p) > batchSize) {
		c.mu.Unlock()
		return c.Conn.Write(p)
	}
	defer c.mu.Unlock()
	if c.err != nil {
		return 0, c.err
	}
	if c.queued == nil {
		c.queued = c.batches.get()[:0]
	}
	c.queued = append(c.queued, p...)
	if !c.sending {
		c.sending = true
		go c.send()
	}
	return len(p), nil
}

func (c *writeBehind) send() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.queued != nil && c.err == nil {
		batch := c.queued
		c.queued = nil
		c.changed.Broadcast()
		c.mu.Unlock()
		_, err := c.Conn.Write(batch)
		c.batches.put((*[batchSize]byte)(batch[:batchSize]))
		c.mu.Lock()
		c.err = err
	}
	c.sending = false
	c.changed.Broadcast()
}

// SetWriteDeadline does nothing. Package tls sets one as it closes, which would cut off what is queued.
func (c *writeBehind) SetWriteDeadline(time.Time) error { return nil }

// Close sends what is queued first. Closing the connection beneath ends that wait.
func (c *writeBehind) Close() error {
	c.mu.Lock()
	for c.sending {
		c.changed.Wait()
	}
	c.mu.Unlock()
	return c.Conn.Close()
}

// A bufferPool holds arrays for reuse. The zero value is ready.
type bufferPool[T any] struct{ pool sync.Pool }

func (p *bufferPool[T]) get() *T {
	if buffer, ok := p.pool.Get().(*T); ok {
		return buffer
	}
	return new(T)
}

func (p *bufferPool[T]) put(buffer *T) { p.pool.Put(buffer) }

// copyBuffers is the pool of a ReverseProxy.
type copyBuffers struct{ bufferPool[[64 << 10]byte] }

func (p *copyBuffers) Get() []byte       { return p.get()[:] }
func (p *copyBuffers) Put(buffer []byte) { p.put((*[64 << 10]byte)(buffer)) }
