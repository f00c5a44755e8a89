package launcher

import "github.com/isolate/isolate/report"

// WithFreePorts lets many sandboxes have one policy that publishes ports. Where the host's
// port is taken, a free one is used in its place, with a notice. By default the start fails.
func WithFreePorts() Option {
	return func(o *options) { o.freePorts = true }
}

// Published returns the ports at which the host reaches the sandbox.
func (s *Sandbox) Published() []report.PublishedPort { return s.network.Published() }
