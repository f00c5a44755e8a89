package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// maxLookups bounds the threads that the C library's resolver can hold.
	maxLookups = 64
	// optionalLookup is how long to wait for an answer that the caller's proxy can
	// do without. A network that has a proxy may drop lookups of outside names.
	optionalLookup = 2 * time.Second
)

// lookups bounds the different names that are being resolved. Package net asks
// once for all who want a name, so one that hangs takes a single place.
type lookups struct {
	places  chan struct{}
	mu      sync.Mutex
	waiting map[string]int
}

func (l *lookups) enter(ctx context.Context, name string) error {
	select {
	case l.places <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting[name]++
	if l.waiting[name] > 1 {
		<-l.places
	}
	return nil
}

func (l *lookups) leave(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting[name]--
	if l.waiting[name] == 0 {
		delete(l.waiting, name)
		<-l.places
	}
}

// resolve counts patience from when the resolver is asked, so that a flood of other
// lookups cannot use it up.
func (d *Dialer) resolve(ctx context.Context, name string, patience time.Duration) ([]netip.Addr, error) {
	if err := d.lookups.enter(ctx, name); err != nil {
		return nil, err
	}
	defer d.lookups.leave(name)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	addrs, err := d.host.Lookup(ctx, name)
	var failure *net.DNSError
	switch {
	case errors.As(err, &failure): // its text names the host's resolver
		return nil, &net.DNSError{Name: name, Err: "it does not resolve", IsNotFound: failure.IsNotFound, IsTimeout: failure.IsTimeout}
	case err != nil:
		return nil, err
	case len(addrs) == 0:
		return nil, &net.DNSError{Name: name, Err: "it has no address", IsNotFound: true}
	}
	return withoutSynthesized(addrs), nil
}

// withoutSynthesized drops what DNS64 made from an IPv4 address in the same answer,
// for which the guard would refuse the whole name.
func withoutSynthesized(addrs []netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(addrs), func(a netip.Addr) bool {
		return slices.ContainsFunc(embeddedIPv4(a), func(inner netip.Addr) bool { return slices.Contains(addrs, inner) })
	})
}
