package backend

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/opencontainers/runc/libcontainer/exeseal"

	"github.com/isolate/isolate/internal/diagnose"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/seccomp"
)

// namespaces is the back end whose sandbox is a set of Linux namespaces with a PID 1.
type namespaces struct {
	*nsinit.Init
	built chan struct{}
}

// Namespaces starts a PID 1 in new namespaces. It comes up while the caller plans.
func Namespaces(asRoot bool) (Backend, error) {
	start := nsinit.Start
	if asRoot {
		start = nsinit.StartAsRoot
	}
	pid1, err := start(sealedProgram)
	if err != nil {
		return nil, Explain(err)
	}
	return &namespaces{pid1, make(chan struct{})}, nil
}

func (n *namespaces) Setup(spec *nsinit.Spec) error {
	if err := n.Init.Setup(spec); err != nil {
		return Explain(err)
	}
	go func() {
		defer close(n.built)
		_ = n.Init.Ready() // Ready gives the error to whoever asks
	}()
	return nil
}

func (n *namespaces) Built() <-chan struct{} { return n.built }

func (n *namespaces) Ready() error {
	err := n.Init.Ready()
	if errors.Is(err, nsinit.ErrGone) {
		err = errors.New("PID 1 died while it was starting")
	}
	if err != nil {
		return Explain(err)
	}
	return nil
}

func (n *namespaces) Start(c *nsinit.Command) Process { return n.Run(c) }

// Explain adds to a failed start what is wrong with the host, where that is known.
func Explain(err error) error {
	return &diagnose.Error{Err: fmt.Errorf("cannot start the sandbox: %w", err), Diagnosis: diagnose.Start(err), Lasting: diagnose.Lasts(err)}
}

var sealedProgram = sync.OnceValues(func() (*os.File, error) {
	program, err := os.Open("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	defer program.Close()
	info, err := program.Stat()
	if err != nil {
		return nil, err
	}
	return exeseal.CloneBinary(program, info.Size(), "isolate", os.TempDir())
})

// NamespacesDenied tries the smallest sandbox, and returns its failure if this host would refuse
// every sandbox of namespaces. It returns nil for a failure that may pass.
func NamespacesDenied() *diagnose.Error {
	b, err := Namespaces(false)
	if err == nil {
		defer b.Close()
		filters, _ := seccomp.Builtin("default") // that name is known
		err = b.Setup(&nsinit.Spec{Hostname: "isolate", Filters: filters, Mounts: []nsinit.Mount{
			{Kind: nsinit.Proc, Target: "/proc"},
			{Kind: nsinit.Scratch, Target: "/tmp", Mode: 0o1777},
			{Kind: nsinit.Ptys, Target: "/dev/pts"},
			{Kind: nsinit.Device, Source: "/dev/null", Target: "/dev/null", System: true},
		}})
	}
	if err == nil {
		err = b.Ready()
	}
	if failure, ok := errors.AsType[*diagnose.Error](err); ok && failure.Lasting {
		failure.Lasting = false // so that it does not advise the flag that is in force
		return failure
	}
	return nil
}
