package cgroups

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"github.com/containerd/cgroups/v3/cgroup1"
	"golang.org/x/sys/unix"
)

// driverV1 is the [driver] for a cgroup in one v1 hierarchy.
type driverV1 struct{ *folder }

// fromController returns the folder's path as containerd wants it. It looks in
// ROOT/CONTROLLER/PATH, but a hierarchy can be mounted anywhere. So the root is
// always "/", and the ".." takes the controller's name out again.
func (d driverV1) fromController() string { return ".." + d.path }

// load returns containerd's handle on the folder.
func (d driverV1) load() (cgroup1.Cgroup, error) {
	all := []cgroup1.Subsystem{cgroup1.NewPids("/"), cgroup1.NewMemory("/"), cgroup1.NewCpu("/"), cgroup1.NewCpuacct("/")}
	subsystems := slices.DeleteFunc(all, func(s cgroup1.Subsystem) bool { return !slices.Contains(d.has.names(), string(s.Name())) })
	return cgroup1.Load(cgroup1.StaticPath(d.fromController()),
		cgroup1.WithHierarchy(func() ([]cgroup1.Subsystem, error) { return subsystems, nil }))
}

func (d driverV1) limit(l Limits) error {
	resources, err := d.resources(l, "memory.memsw.limit_in_bytes")
	if err != nil {
		return err
	}
	cgroup, err := d.load()
	if err != nil {
		return err
	}
	err = cgroup.Update(resources)
	// v1 refuses a CPU share above an ancestor's, which then binds the group
	// anyway. The quota is written last, so every other limit is in place.
	if failed, ok := errors.AsType[*fs.PathError](err); ok && path.Base(failed.Path) == "cpu.cfs_quota_us" &&
		errors.Is(err, unix.EINVAL) && cpuLimitedTo(path.Dir(d.path), l.CPUs) {
		return nil
	}
	return err
}

// cpuLimitedTo reports whether dir or an ancestor allows at most cpus.
func cpuLimitedTo(dir string, cpus float64) bool {
	quota, quotaErr := readNumber(dir, "cpu.cfs_quota_us", "")
	period, periodErr := readNumber(dir, "cpu.cfs_period_us", "")
	if quotaErr != nil || periodErr != nil || dir == "/" {
		return false // dir is above the mount
	}
	return quota > 0 && float64(quota) <= cpus*float64(period) || cpuLimitedTo(path.Dir(dir), cpus)
}

// measure reads its two files itself. containerd's Stat reads a dozen, which takes a
// quarter of the launcher's time for a short command.
func (d driverV1) measure(u *Usage) error {
	if d.has&cpuacct != 0 {
		nanoseconds, err := readNumber(d.path, "cpuacct.usage", "")
		if err != nil {
			return err
		}
		u.CPUTime, u.HasCPUTime = time.Duration(nanoseconds), true
	}
	if d.has&memory != 0 {
		peak, err := readNumber(d.path, "memory.max_usage_in_bytes", "")
		if err != nil {
			return err
		}
		u.PeakMemory, u.HasPeakMemory = peak, true
	}
	return nil
}

func (d driverV1) removeTree() error {
	cgroup, err := d.load()
	if err != nil {
		return err
	}
	return cgroup.Delete()
}

// kill signals the processes one by one, since v1 has no atomic kill.
func (d driverV1) kill() error {
	// The first batch goes before the cap below, or a fork in that moment would
	// be reported as having hit the limit. The loop meets any error again.
	killed := make(map[int]bool)
	_, _ = d.killBatch(killed)
	// Stop new processes from outrunning the loop. A cap left at 0 fails closed.
	if limit, err := readText(d.path, "pids.max"); err == nil {
		_ = os.WriteFile(d.path+"/pids.max", []byte("0"), 0)
		defer os.WriteFile(d.path+"/pids.max", []byte(limit), 0) //nolint:errcheck // see above
	}
	// A process cannot finish a fork with SIGKILL pending, so a pass that finds
	// nobody new has found everybody.
	for {
		found, err := d.killBatch(killed)
		switch {
		case !exists(d.path), err == nil && !found:
			return nil
		case err != nil && !gone(err): // a child that is removed meanwhile spoils only this pass
			return fmt.Errorf("kill the processes in %s: %w", d.path, err)
		}
	}
}

// killBatchSize keeps killBatch within the limit on open files.
const killBatchSize = 128

// killBatch kills some processes that are not in killed, adds them to it, and
// reports whether there were any.
func (d driverV1) killBatch(killed map[int]bool) (found bool, err error) {
	cgroup, err := d.load()
	if err != nil {
		return false, err
	}
	subsystem := cgroup.Subsystems()[0].Name()
	listed, err := cgroup.Processes(subsystem, true)
	if err != nil {
		return false, err
	}
	// A number may go to a stranger after the list was read. So each process is
	// pinned by a pidfd, and killed only if a second list still has it.
	pinned := make(map[int]*os.Process)
	for _, p := range listed {
		if p.Pid != 0 && !killed[p.Pid] && len(pinned) < killBatchSize {
			pinned[p.Pid], _ = os.FindProcess(p.Pid) // it never fails on Linux
			defer pinned[p.Pid].Release()            //nolint:errcheck // nor does this
		}
	}
	listed, err = cgroup.Processes(subsystem, true)
	for _, p := range listed {
		if process := pinned[p.Pid]; process != nil {
			if err := process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
				return true, err
			}
			killed[p.Pid] = true
		}
	}
	return len(pinned) > 0, err
}
