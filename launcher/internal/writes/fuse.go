package writes

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace/fusefs"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
)

// mountFuse has this process serve the workspace, for rules that mounts cannot
// express and writes that must reach the host at once.
func (w *planner) mountFuse() error {
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		if _, most := w.guard.Rules().Root().Bounds(); most < policy.LevelWrite || w.plan.Policy.Ring() == 3 {
			return w.mountOverlay(policy.WritesDiscard) // there are no writes to be direct
		}
		return fmt.Errorf("direct writes under these file rules need FUSE, and /dev/fuse cannot be opened: %w\n  merge the writes when the command ends with: --writes apply", err)
	}
	unix.Close(device)
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("socketpair: %w", err)
	}
	channel := os.NewFile(uintptr(sockets[1]), "fuse channel")
	stop, err := fusefs.Serve(w.guard, w.root, sockets[0], w.plan.Policy.Sandbox().AsRoot, w.writes.recorder.Violated)
	if err != nil {
		return errors.Join(err, channel.Close())
	}
	w.writes.stopFuse = func() error {
		channel.Close()
		return stop()
	}
	m := w.bind
	m.Kind, m.Channel = nsinit.Fuse, channel
	w.plan.Add(m)
	w.plan.MayBeHidden()
	return nil
}
