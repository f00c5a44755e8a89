// Package hostmounts reads this process's table of mounts. Several steps of a start need
// it, and the kernel is slow to write it out, the more so on a host with many containers.
package hostmounts

import (
	"sync/atomic"

	"github.com/moby/sys/mountinfo"
)

var last atomic.Pointer[[]*mountinfo.Info]

// Read returns the mounts as they are now. The caller must not change them.
func Read() ([]*mountinfo.Info, error) {
	mounts, err := mountinfo.GetMounts(nil)
	if err == nil {
		last.Store(&mounts)
	}
	return mounts, err
}

// Last returns what [Read] last returned, and calls it if nobody has. It is for questions
// about the mounts that a host makes when it boots, such as those of /proc and the cgroups.
func Last() ([]*mountinfo.Info, error) {
	if mounts := last.Load(); mounts != nil {
		return *mounts, nil
	}
	return Read()
}
