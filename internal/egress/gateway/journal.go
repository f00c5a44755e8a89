package gateway

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/egress"
	"github.com/isolate/isolate/report"
)

// Events are called, from any goroutine, before the client gets its answer. They
// get repeats too.
type Events struct {
	Violated  func(report.Violation)
	Connected func(report.Connection)
	// Failed gets what went wrong with an allowed connection, where the client cannot
	// be told.
	Failed func(text string)
}

// So many different events of a sort are passed on in each period.
const (
	maxDenials = 100
	maxReached = 500
	period     = 10 * time.Minute
)

// A journal passes events on, and bounds a flood of them. Each sort has its own
// allowance, so that a flood of one cannot hide another.
type journal struct {
	Events
	now func() time.Time

	mu    sync.Mutex
	since time.Time
	seen  map[string]map[string]bool
}

func (j *journal) admits(sort, event string, limit int) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if now := j.now(); j.seen == nil || now.Sub(j.since) > period {
		j.seen, j.since = map[string]map[string]bool{}, now
	}
	if j.seen[sort] == nil {
		j.seen[sort] = map[string]bool{}
	}
	if len(j.seen[sort]) < limit {
		j.seen[sort][event] = true
	}
	return j.seen[sort][event]
}

func (j *journal) denied(d *egress.Denial) {
	if j.admits(string(d.Kind), d.Detail, maxDenials) {
		j.Violated(d.Violation)
	} else {
		j.overLimit("denials", "more than %d hosts were denied: the rest are not listed", maxDenials)
	}
}

func (j *journal) reached(host string, port int) {
	if j.admits("reached", egress.HostPort(host, port), maxReached) {
		j.Connected(report.Connection{Host: host, Port: port})
	} else {
		j.overLimit("hosts", "more than %d hosts were reached: the rest are not listed", maxReached)
	}
}

func (j *journal) overLimit(category, format string, limit int) {
	j.Violated(report.Violation{Kind: report.KindResource, Category: category, Target: "network", Detail: fmt.Sprintf(format, limit)})
}

func (j *journal) outOfPorts() {
	j.overLimit("ports", "a connection was refused: beyond %d ports that the allowlist does not name, list the port or use $HTTPS_PROXY", forAnyPort)
}

// dialed records how a dial ended.
func (j *journal) dialed(host string, port int, err error) {
	var denial *egress.Denial
	switch {
	case err == nil:
		j.reached(host, port)
	case errors.As(err, &denial):
		j.denied(denial)
	case errors.Is(err, errNoListener):
		j.outOfPorts()
	case errors.Is(err, context.Canceled):
	case errors.Is(err, unix.ECONNREFUSED) && !errors.Is(err, egress.ErrProxy): // just what the client sees
	default:
		j.Failed(fmt.Sprintf("could not reach %s: %v", egress.HostPort(host, port), err))
	}
}
