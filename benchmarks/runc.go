package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

const nobody = 65534

// prepareRunc always runs it as a user who can make no cgroup. Given the right,
// runc makes one beside ours on v2, and switches on controllers all the way up.
func prepareRunc(l *lab, argv []string) (func() *exec.Cmd, error) {
	return prepareRuncWith(l, argv, showHostSystem)
}

// prepareRuncWith is [prepareRunc] with a root folder that furnish fills, or adds mounts to.
func prepareRuncWith(l *lab, argv []string, furnish func(*specs.Spec) error) (func() *exec.Cmd, error) {
	path, err := findPeer("runc")
	if err != nil {
		return nil, err
	}
	uid := l.uid
	if uid == 0 {
		uid = nobody
	}
	if err := noCgroupWritable(uid); err != nil {
		return nil, err
	}
	bundle, err := l.folder("runc", uid)
	if err != nil {
		return nil, err
	}
	spec, err := runcSpec(l, uid, argv, furnish)
	if err != nil {
		return nil, err
	}
	config, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(bundle, "config.json"), config, 0o644); err != nil {
		return nil, err
	}
	return func() *exec.Cmd {
		return l.command(uid, path, "--root", filepath.Join(bundle, "state"), "run", "--bundle", bundle, filepath.Base(bundle))
	}, nil
}

// noCgroupWritable looks at our cgroup and its parent in every hierarchy.
func noCgroupWritable(uid int) error {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return err
	}
	mounts, _ := filepath.Glob("/sys/fs/cgroup/*") // the pattern is well formed
	for line := range strings.Lines(string(own)) {
		_, path, _ := strings.Cut(strings.TrimSpace(line), ":/")
		for _, mount := range append(mounts, "/sys/fs/cgroup") {
			for _, dir := range []string{filepath.Join(mount, path), filepath.Join(mount, filepath.Dir(path))} {
				var stat unix.Stat_t
				if unix.Stat(filepath.Join(dir, "cgroup.procs"), &stat) == nil && (int(stat.Uid) == uid || stat.Mode&0o022 != 0) {
					return fmt.Errorf("runc could change the cgroup %s: run the benchmark as root, or outside a delegated cgroup", dir)
				}
			}
		}
	}
	return nil
}

func runcSpec(l *lab, uid int, argv []string, furnish func(*specs.Spec) error) (*specs.Spec, error) {
	root, err := l.folder("rootfs", uid)
	if err != nil {
		return nil, err
	}
	spec := &specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: root, Readonly: true},
		Process: &specs.Process{Args: argv, Env: l.env, Cwd: l.workspace, NoNewPrivileges: true, Capabilities: &specs.LinuxCapabilities{}},
		Linux: &specs.Linux{
			UIDMappings: []specs.LinuxIDMapping{{HostID: uint32(uid), Size: 1}},
			GIDMappings: []specs.LinuxIDMapping{{HostID: uint32(gidFor(uid)), Size: 1}},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs"},
			{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"newinstance", "ptmxmode=0666"}},
		},
	}
	for _, kind := range []specs.LinuxNamespaceType{
		specs.UserNamespace, specs.PIDNamespace, specs.MountNamespace, specs.NetworkNamespace,
		specs.IPCNamespace, specs.UTSNamespace, specs.CgroupNamespace,
	} {
		spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: kind})
	}
	if err := furnish(spec); err != nil {
		return nil, err
	}
	for _, dir := range []string{"/tmp", "/var/tmp", l.home} {
		spec.Mounts = append(spec.Mounts, specs.Mount{Destination: dir, Type: "tmpfs", Source: "tmpfs"})
	}
	spec.Mounts = append(spec.Mounts, specs.Mount{Destination: l.workspace, Type: "bind", Source: l.workspace, Options: []string{"rbind"}})
	return spec, nil
}

func showHostSystem(spec *specs.Spec) error {
	for _, p := range systemPaths() {
		if p.link == "" || filepath.Dir(p.path) != "/" {
			spec.Mounts = append(spec.Mounts, specs.Mount{Destination: p.path, Type: "bind", Source: p.path, Options: []string{"rbind", "ro"}})
		} else if err := os.Symlink(p.link, filepath.Join(spec.Root.Path, p.path)); err != nil {
			return err
		}
	}
	return nil
}
