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

	"github.com/containerd/cgroups/v3/cgroup2"
	systemd "github.com/coreos/go-systemd/v22/dbus"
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
	if unix.Stat(dir, &unit) == nil && unix.Stat(path.Dir(dir), &above) == nil && unit.Uid != above.Uid {
		return false
	}
	return !t.delegatedByUser(dir)
}

// delegatedByUser reports whether dir is a unit of the user's own systemd with
// Delegate=yes. That systemd marks no folder and changes no owner, so it has to be asked.
func (t hierarchy) delegatedByUser(dir string) bool {
	kind := map[string]string{".service": "Service", ".scope": "Scope"}[path.Ext(dir)]
	if t.userUnits == nil || kind == "" || !strings.Contains(dir, "/user@"+strconv.Itoa(os.Geteuid())+".service/") {
		return false
	}
	if answer, asked := t.userUnits[dir]; asked {
		return answer
	}
	t.userUnits[dir] = false
	ctx, cancel := context.WithTimeout(context.Background(), systemdTimeout)
	defer cancel()
	conn, err := connect(ctx, true)
	if err != nil {
		return false
	}
	defer conn.Close()
	// systemd puts "_" before a unit's name where it could be taken for a control file's.
	property, err := conn.GetUnitTypePropertyContext(ctx, strings.TrimPrefix(path.Base(dir), "_"), kind, "Delegate")
	t.userUnits[dir] = err == nil && property.Value.Value() == true
	return t.userUnits[dir]
}

// scopeSite has systemd move the sandbox's PID 1 to a new, delegated scope.
// cause is why no other place would do.
func scopeSite(t hierarchy, o Options, cause error) (site, error) {
	ctx, cancel := context.WithTimeout(context.Background(), systemdTimeout)
	defer cancel()
	conn, err := connect(ctx, os.Geteuid() != 0)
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
	cgroup, err := cgroup2.PidGroupPath(pid)
	if err != nil {
		return site{}, err
	}
	dir, ok := t.folderOf(cgroup)
	if !ok || path.Base(dir) != unit {
		return site{}, blocked(fixDelegate, "systemd started %s, but left the sandbox in %s", unit, cgroup)
	}
	if err := os.Mkdir(dir+"/init", 0o755); err != nil {
		return site{}, err
	}
	if err := moveAll(dir, dir+"/init"); err != nil {
		return site{}, err
	}
	return enableSite(t, dir, o.Limits.needed())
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

// connect reaches the user's own systemd, or else the system's.
func connect(ctx context.Context, usersOwn bool) (*systemd.Conn, error) {
	return systemd.NewConnection(func() (*dbus.Conn, error) { return dialSystemd(ctx, usersOwn) })
}

// dialSystemd uses fixed paths because godbus, left to search, starts dbus-launch.
func dialSystemd(ctx context.Context, usersOwn bool) (*dbus.Conn, error) {
	bus, private := "/run/dbus/system_bus_socket", "/run/systemd/private"
	if usersOwn {
		dir := "/run/user/" + strconv.Itoa(os.Geteuid())
		bus, private = dir+"/bus", dir+"/systemd/private"
	}
	conn, err := dial(ctx, bus)
	if err != nil {
		return dial(ctx, private) // a host without a D-Bus daemon
	}
	if err := conn.Hello(); err != nil {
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

// startScope asks for a delegated scope that holds pid, and waits until it runs.
// containerd's NewSystemd cannot reach a user's systemd.
func startScope(ctx context.Context, conn *systemd.Conn, unit, slice string, pid int) error {
	properties := []systemd.Property{
		systemd.PropDescription("isolate sandbox"),
		systemd.PropPids(uint32(pid)),
		{Name: "Delegate", Value: dbus.MakeVariant(true)},
		// systemd's default cap would bind PID 1 together with the command.
		{Name: "TasksMax", Value: dbus.MakeVariant(^uint64(0))},
		// Otherwise a failed scope stays listed.
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}
	if slice != "" {
		properties = append(properties, systemd.PropSlice(slice))
	}
	ended := make(chan string, 1)
	if _, err := conn.StartTransientUnitContext(ctx, unit, "fail", properties, ended); err != nil {
		return err
	}
	select {
	case result := <-ended:
		if result != "done" {
			return fmt.Errorf("the job ended as %q", result)
		}
		return nil
	case <-ctx.Done():
		return errors.New("no answer")
	}
}
