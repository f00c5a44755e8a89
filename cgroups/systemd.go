package cgroups

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	containerd "github.com/containerd/cgroups/v3"
	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"
)

const systemdTimeout = 25 * time.Second // D-Bus's customary one

func systemdRuns() bool { return unix.Access("/run/systemd/system", unix.F_OK) == nil }

func isUnit(dir string) bool {
	switch path.Ext(dir) {
	case ".service", ".scope", ".slice", ".socket", ".mount", ".swap":
		return true
	}
	return false
}

// isUserManager reports whether dir is delegated, but to another systemd.
func isUserManager(dir string) bool {
	return strings.HasPrefix(path.Base(dir), "user@") && path.Ext(dir) == ".service"
}

// managed reports whether systemd keeps the cgroup dir for itself.
func (t hierarchy) managed(dir string) bool {
	switch {
	case dir == t.mount:
		return systemdRuns()
	case !isUnit(dir):
		return false
	case isUserManager(dir):
		return true
	}
	var value [1]byte
	for _, mark := range [...]string{"user.delegate", "trusted.delegate"} {
		if n, err := unix.Getxattr(dir, mark, value[:]); err == nil && n == 1 && value[0] == '1' {
			return false
		}
	}
	// Before version 251 an ordinary user can see no mark. A unit that belongs
	// to somebody other than its manager has been handed over.
	var unit, above unix.Stat_t
	return unix.Stat(dir, &unit) != nil || unix.Stat(path.Dir(dir), &above) != nil || unit.Uid == above.Uid
}

// scopeSite has systemd move the sandbox's PID 1 to a new, delegated scope.
// cause is why no other place would do.
func scopeSite(t hierarchy, o Options, cause error) (site, error) {
	ctx, cancel := context.WithTimeout(context.Background(), systemdTimeout)
	defer cancel()
	conn, err := dialSystemd(ctx)
	if err != nil {
		return site{}, fmt.Errorf("%w, and systemd cannot be asked for a scope: %w", cause, err)
	}
	defer conn.Close()
	pid := o.InitPID()
	if pid <= 0 {
		return site{}, errors.New("the sandbox did not start")
	}
	unit := o.Name + ".scope"
	if err := startScope(ctx, conn, unit, t.slice(), pid); err != nil {
		return site{}, blocked(fixDelegate, "systemd did not start %s: %w", unit, err)
	}
	_, cgroup, err := containerd.ParseCgroupFileUnified("/proc/" + strconv.Itoa(pid) + "/cgroup")
	if err != nil {
		return site{}, err
	}
	dir, ok := t.folderOf(cgroup)
	if !ok || path.Base(dir) != unit {
		return site{}, blocked(fixDelegate, "systemd started %s, but left the sandbox in %s", unit, cgroup)
	}
	s := site{dir: dir}
	if s.pids, err = leftBehind(t, dir); err != nil {
		return s, err
	}
	if err := os.Mkdir(dir+"/init", 0o755); err != nil {
		return s, err
	}
	if err := moveAll(dir, dir+"/init"); err != nil {
		return s, err
	}
	need := o.Limits.needed()
	if s.pids > 0 {
		need |= pids
	}
	s.has, err = enable(byPath(dir), need)
	return s, err
}

// slice returns the caller's slice, so that the scope shares its limits, or ""
// if that slice is not one of the systemd that will be asked.
func (t hierarchy) slice() (name string) {
	asked := os.Geteuid() == 0
	for part := range strings.SplitSeq(strings.TrimPrefix(t.own, t.mount+"/"), "/") {
		switch {
		case isUserManager(part) && !asked:
			asked = true
		case path.Ext(part) != ".slice":
			return name
		case asked:
			name = part
		}
	}
	return name
}

// dialSystemd connects to the user's systemd, or for root to the system's.
// The paths are fixed because godbus, left to search, starts dbus-launch.
func dialSystemd(ctx context.Context) (*dbus.Conn, error) {
	bus, private := "/run/dbus/system_bus_socket", "/run/systemd/private"
	if uid := os.Geteuid(); uid != 0 {
		dir := "/run/user/" + strconv.Itoa(uid)
		bus, private = dir+"/bus", dir+"/systemd/private"
	}
	conn, err := dial(ctx, bus)
	if err != nil {
		return dial(ctx, private) // a host without a D-Bus daemon
	}
	err = conn.Hello()
	if err == nil {
		err = conn.AddMatchSignal(dbus.WithMatchInterface(systemdInterface), dbus.WithMatchMember("JobRemoved"))
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func dial(ctx context.Context, socket string) (*dbus.Conn, error) {
	c, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket, Net: "unix"})
	if err != nil {
		return nil, err
	}
	// To a systemd outside our PID namespace, our numbers name other processes.
	if peerPID(c) == 0 {
		c.Close()
		return nil, fmt.Errorf("%s is served from outside this PID namespace", socket)
	}
	conn, err := dbus.NewConn(c, dbus.WithContext(ctx))
	if err != nil {
		c.Close()
		return nil, err
	}
	if err := conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))}); err != nil {
		conn.Close()
		return nil, fmt.Errorf("authenticate to %s: %w", socket, err)
	}
	return conn, nil
}

func peerPID(c *net.UnixConn) (pid int32) {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = cred.Pid
			}
		})
	}
	return pid
}

const systemdInterface = "org.freedesktop.systemd1.Manager"

type property struct {
	Name  string
	Value dbus.Variant
}

func startScope(ctx context.Context, conn *dbus.Conn, unit, slice string, pid int) error {
	properties := []property{
		{"Description", dbus.MakeVariant("isolate sandbox")},
		{"PIDs", dbus.MakeVariant([]uint32{uint32(pid)})},
		{"Delegate", dbus.MakeVariant(true)},
		// systemd's default cap would bind PID 1 together with the command.
		{"TasksMax", dbus.MakeVariant(^uint64(0))},
		// Otherwise a failed scope stays listed.
		{"CollectMode", dbus.MakeVariant("inactive-or-failed")},
	}
	if slice != "" {
		properties = append(properties, property{"Slice", dbus.MakeVariant(slice)})
	}
	signals := make(chan *dbus.Signal, 64)
	conn.Signal(signals)
	var job dbus.ObjectPath
	var auxiliary []struct {
		Name       string
		Properties []property
	}
	err := conn.Object("org.freedesktop.systemd1", "/org/freedesktop/systemd1").
		CallWithContext(ctx, systemdInterface+".StartTransientUnit", 0, unit, "fail", properties, auxiliary).Store(&job)
	if err != nil {
		return err
	}
	// The channel closes with the connection, and that with ctx.
	for s := range signals {
		if s.Name == systemdInterface+".JobRemoved" && len(s.Body) == 4 && s.Body[1] == job {
			if result := s.Body[3]; result != "done" {
				return fmt.Errorf("the job ended as %q", result)
			}
			return nil
		}
	}
	return errors.New("no answer")
}
