package cgroups

import (
	"time"

	"github.com/containerd/cgroups/v3/cgroup2"
)

// driverV2 is the [driver] for a v2 cgroup.
type driverV2 struct{ *folder }

// loadV2 returns containerd's handle on the cgroup at group, beneath dir.
//
// containerd enables controllers in every ancestor from the mount point down.
// It is told that dir is the mount point, so that it cannot write above dir.
func loadV2(dir, group string) *cgroup2.Manager {
	manager, _ := cgroup2.Load(group, cgroup2.WithMountpoint(dir)) // only a malformed group fails, and ours are constants
	return manager
}

// toggle turns controllers on or off for the children of dir.
func toggle(dir string, set controllers, direction cgroup2.ControllerToggle) error {
	if set == 0 {
		return nil
	}
	// containerd writes to a cgroup's ancestors, so it is given a child, which need not exist.
	return loadV2(dir, "/child").ToggleControllers(set.names(), direction)
}

func (d driverV2) limit(l Limits) error {
	resources, err := d.resources(l, "memory.swap.max")
	if err != nil {
		return err
	}
	// v2 counts swap apart, so ToResources allows none: the sum stays within the limit.
	if err := loadV2(d.path, "/").Update(cgroup2.ToResources(resources)); err != nil {
		return err
	}
	return d.setOOMGroup(true)
}

// setOOMGroup sets whether a lack of memory kills all of the cgroup's processes at once.
func (d driverV2) setOOMGroup(on bool) error {
	if d.has&memory == 0 {
		return nil
	}
	return loadV2(d.path, "/").Update(&cgroup2.Resources{Memory: &cgroup2.Memory{OOMGroup: &on}})
}

// prepareForChildren lets the cgroup's children be counted and killed apart.
func (d driverV2) prepareForChildren() error {
	if err := d.setOOMGroup(false); err != nil {
		return err
	}
	return toggle(d.path, d.has&(pids|memory), cgroup2.Enable)
}

// measure reads its two files itself, as [driverV1.measure] does. containerd would also take
// a missing file for 0, which would pass for an idle command.
func (d driverV2) measure(u *Usage) error {
	microseconds, err := readNumber(d.path, "cpu.stat", "usage_usec")
	if gone(err) {
		return errRemoved
	} else if err != nil {
		return err
	}
	u.CPUTime, u.HasCPUTime = time.Duration(microseconds)*time.Microsecond, true
	if d.has&memory != 0 {
		u.PeakMemory, err = readNumber(d.path, "memory.peak", "")
		u.HasPeakMemory = err == nil
	}
	if gone(err) {
		return nil // the kernel is older than 5.19
	}
	return err
}

func (d driverV2) kill() error {
	// systemd removes a scope when it ends, and containerd would warn of that on stderr.
	if !exists(d.path) {
		return nil
	}
	if err := loadV2(d.path, "/").Kill(); !gone(err) {
		return err
	}
	return nil
}

func (d driverV2) removeTree() error { return loadV2(d.path, "/").Delete() }
