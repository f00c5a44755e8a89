package mediate

import (
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/launcher/internal/intercept"
)

// carriedOut returns an answer that has act find the result with a command's rights, and
// without holding up other calls, since a file system or a peer may be slow.
func carriedOut(act answer) answer {
	return func(r request) intercept.Answer {
		return intercept.Later(func() (a intercept.Answer) {
			if err := withoutCapabilities(func() error { a = act(r); return nil }); err != nil {
				return result(err)
			}
			return a
		})
	}
}

// withoutCapabilities runs f on a thread that has no effective capability. Commands have
// this process's ids and groups, so the kernel then allows f what it would allow them.
func withoutCapabilities(f func() error) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var own [2]unix.CapUserData
	runtime.LockOSThread()
	if err := unix.Capget(&header, &own[0]); err != nil {
		runtime.UnlockOSThread()
		return err
	}
	if own[0].Effective|own[1].Effective == 0 {
		runtime.UnlockOSThread()
		return f()
	}
	defer func() {
		// A thread that stays locked ends with its goroutine, and is not used again.
		if unix.Capset(&header, &own[0]) == nil {
			runtime.UnlockOSThread()
		}
	}()
	none := own
	none[0].Effective, none[1].Effective = 0, 0
	if err := unix.Capset(&header, &none[0]); err != nil {
		return err
	}
	return f()
}
