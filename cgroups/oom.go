package cgroups

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// WatchOOM returns a channel that gets a value when the kernel is about to kill a process
// for lack of memory in g or in a group above it. [Group.Usage] tells shortly afterwards
// whether that was one of g's. The watch lasts until stop is called.
//
// On v2 the channel is nil, since the kernel itself then kills all of g's processes.
func (g *Group) WatchOOM() (alarms <-chan struct{}, stop func(), err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, f := range g.folders {
		if !g.v2 && f.has&memory != 0 {
			return watchOOMV1(f.path)
		}
	}
	return nil, func() {}, nil
}

// watchOOMV1 does without containerd, whose eventfd blocks a thread and cannot be interrupted.
func watchOOMV1(dir string) (<-chan struct{}, func(), error) {
	control, err := os.Open(dir + "/memory.oom_control")
	if err != nil {
		return nil, nil, err
	}
	defer control.Close()
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, nil, err
	}
	events := os.NewFile(uintptr(fd), "eventfd")
	if err := os.WriteFile(dir+"/cgroup.event_control", fmt.Appendf(nil, "%d %d", fd, control.Fd()), 0); err != nil {
		events.Close()
		return nil, nil, err
	}
	alarms := make(chan struct{}, 1)
	go func() {
		for count := make([]byte, 8); ; {
			if _, err := events.Read(count); err != nil {
				return
			}
			select {
			case alarms <- struct{}{}:
			default:
			}
		}
	}()
	return alarms, func() { events.Close() }, nil
}
