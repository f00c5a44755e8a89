package network

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/report"
)

// Published returns the ports at which the host reaches the sandbox.
func (w *Network) Published() []report.PublishedPort { return slices.Clone(w.published) }

// publish makes the policy's ports reachable on the host's loopback.
func (w *Network) publish() error {
	for i, port := range w.published {
		host, err := w.publishOne(port)
		if err != nil {
			return fmt.Errorf("cannot publish port %d: %w", port.Host, err)
		}
		w.published[i].Host = host
	}
	return nil
}

// publishOne returns the host's port that it used.
func (w *Network) publishOne(port report.PublishedPort) (host int, err error) {
	if w.shared != nil {
		const reason = "under Landlock all sandboxes share the host's loopback, so only one at a time can listen on port %d"
		if w.FreePorts {
			w.plan.Noticef(reason, port.Inside)
		}
		// A server inside is on that loopback already, so only another number needs a relay.
		if port.Host == port.Inside {
			if isListenedOn(port.Host) {
				err = unix.EADDRINUSE
			}
			if err != nil && w.FreePorts {
				err = fmt.Errorf("%w: "+reason, err, port.Inside)
			}
			return port.Host, err
		}
	}
	if err := w.gateway.Publish(port.Host, port.Inside); !w.FreePorts || !errors.Is(err, unix.EADDRINUSE) {
		return port.Host, err
	}
	if host, err = w.gateway.PublishAtFreePort(port.Inside); err == nil {
		w.plan.Noticef("port %d of the host is taken, so port %d leads to port %d inside", port.Host, host, port.Inside)
	}
	return host, err
}
