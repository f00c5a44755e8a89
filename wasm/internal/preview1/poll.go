package preview1

import (
	"errors"
	"io"
	"math"
	"time"

	"golang.org/x/sys/unix"
)

const (
	subscriptionSize = 48
	eventSize        = 32
	// pollSlice is how long poll(2) waits between two looks at the guest's deadline.
	pollSlice = 20 * time.Millisecond
)

// WASI's eventtype.
const (
	eventClock = iota
	eventRead
	eventWrite
)

// subscription is something that a guest waits for, and the event that tells of it.
type subscription struct {
	userData uint64
	kind     byte
	// after is how long a clock has to run. request is set for a stream that can be polled.
	after   time.Duration
	request *unix.PollFd

	ready, hungUp bool
	err           error
	bytes         int64
}

// pollOneoff waits until a clock has run out or a descriptor is ready, and tells of all that are.
func pollOneoff(c *call) error {
	in, out, count, result := c.u32(), c.u32(), uint64(c.u32()), c.result(4)
	if count == 0 || count > maxVectors {
		return unix.EINVAL
	}
	requests, events := c.view(in, count*subscriptionSize), c.view(out, count*eventSize)
	if c.err != nil {
		return c.err
	}
	subscriptions := make([]subscription, count)
	for i := range subscriptions {
		subscriptions[i] = c.subscription(requests[i*subscriptionSize:])
	}
	if c.err != nil {
		return c.err
	}
	if err := c.await(subscriptions); err != nil {
		return err
	}
	told := 0
	for _, s := range subscriptions {
		if s.ready {
			s.putEvent(events[told*eventSize:][:eventSize])
			told++
		}
	}
	le.PutUint32(result, uint32(told))
	return nil
}

func (s *subscription) putEvent(event []byte) {
	clear(event)
	le.PutUint64(event, s.userData)
	le.PutUint16(event[8:], errnoOf(s.err))
	event[10] = s.kind
	le.PutUint64(event[16:], uint64(s.bytes))
	if s.hungUp {
		event[24] = 1
	}
}

// subscription reads one from the guest's memory. A plain file is always ready, and so is an error.
func (c *call) subscription(text []byte) subscription {
	s := subscription{userData: le.Uint64(text), kind: text[8]}
	if s.kind == eventClock {
		s.after = c.timeLeft(le.Uint32(text[16:]), le.Uint64(text[24:]), le.Uint16(text[40:]))
		return s
	}
	need := rightRead
	if s.kind == eventWrite {
		need = rightWrite
	}
	switch d := c.lookup(le.Uint32(text[16:])); {
	case s.kind > eventWrite:
		c.fail(unix.EINVAL)
	case d != nil && d.dropped&(need|rightPoll) != 0:
		s.err = errNotCapable
	case d == nil || d.kind == kindFolder || d.stream != nil && d.rights&need == 0:
		s.err = unix.EBADF
	case d.kind == kindFile && s.kind == eventRead:
		st, _ := d.stat() // the count is only advice
		position, _ := d.lseek(0, io.SeekCurrent)
		s.bytes = max(0, st.Size-position)
	case d.stream != nil:
		s.bytes = 1
		if request, ok := d.stream.pollRequest(); ok {
			s.request = &request
		}
	}
	s.ready = s.request == nil
	return s
}

// timeLeft returns how long it is until a timeout on one of WASI's clocks.
func (c *call) timeLeft(clock uint32, timeout uint64, flags uint16) time.Duration {
	const realTime, monotonic, absolute = 0, 1, 1
	left := int64(min(timeout, math.MaxInt64))
	switch {
	case flags == 0:
	case flags == absolute && clock == realTime:
		left -= time.Now().UnixNano()
	case flags == absolute && clock == monotonic:
		left -= c.Nanotime()
	default:
		c.fail(unix.EINVAL)
	}
	return time.Duration(max(left, 0))
}

// await returns once it has marked at least one of the subscriptions as ready.
func (c *call) await(subscriptions []subscription) error {
	wait := time.Duration(math.MaxInt64)
	var requests []unix.PollFd
	for _, s := range subscriptions {
		switch {
		case s.ready:
			wait = 0
		case s.request != nil:
			requests = append(requests, *s.request)
		default:
			wait = min(wait, s.after)
		}
	}
	began := time.Now()
	if err := c.poll(requests, wait); err != nil {
		return err
	}
	waited := time.Since(began)
	for i := range subscriptions {
		if s := &subscriptions[i]; s.request != nil {
			s.ready, s.hungUp = requests[0].Revents != 0, requests[0].Revents&(unix.POLLHUP|unix.POLLERR) != 0
			requests = requests[1:]
		} else if s.kind == eventClock {
			s.ready = s.after <= waited
		}
	}
	return nil
}

// poll is poll(2) that ends with the call's context.
func (c *call) poll(requests []unix.PollFd, wait time.Duration) error {
	if len(requests) == 0 {
		select {
		case <-time.After(wait):
		case <-c.ctx.Done():
		}
		return c.ctx.Err()
	}
	for began := time.Now(); c.ctx.Err() == nil; {
		left := max(0, wait-time.Since(began))
		timeout := unix.NsecToTimespec(int64(min(left, pollSlice)))
		ready, err := unix.Ppoll(requests, &timeout, nil)
		if !errors.Is(err, unix.EINTR) && (ready != 0 || left <= pollSlice) {
			return err
		}
	}
	return c.ctx.Err()
}
