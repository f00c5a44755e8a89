package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// modules are loaded at boot, with those they depend on.
var modules = []string{"virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "crc32c_generic", "ext4", "overlay", "fuse", "veth"}

// systemPackages are installed in the guest of the systemd lanes. The Vagrant
// machine's are in provision.sh.
var systemPackages = []string{
	"systemd", "systemd-sysv", "dbus", "dbus-user-session", "libpam-systemd", "login",
	"procps", "git", "make", "curl", "python3", "bubblewrap", "runc",
}

// checkTools names the packages that the host lacks.
func checkTools(l lane) error {
	if runtime.GOARCH != "amd64" {
		return errors.New("the guest is amd64 and borrows the host's programs, so the host must be amd64")
	}
	// An ordinary user's PATH often lacks these.
	if err := os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin"); err != nil {
		return err
	}
	tools := [][2]string{
		{"apt-get", "apt"}, {"qemu-system-x86_64", "qemu-system-x86"}, {"busybox", "busybox-static"},
		{"depmod", "kmod"}, {"mke2fs", "e2fsprogs"},
	}
	if l.systemd {
		tools = append(tools, [2]string{"mmdebstrap", "mmdebstrap"})
	}
	var missing []string
	for _, t := range tools {
		if path, err := exec.LookPath(t[0]); err != nil || t[0] == "busybox" && !static(path) {
			missing = append(missing, t[1])
		}
	}
	if missing != nil {
		return fmt.Errorf("these Debian packages are needed: %s", strings.Join(missing, " "))
	}
	return nil
}

// command runs a program in dir and returns its output.
func command(ctx context.Context, dir string, argv ...string) (string, error) {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

// cached returns the folder that fill made for these inputs, now or earlier.
func cached(kind string, inputs []string, fill func(dir string) error) (string, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	base = filepath.Join(base, "isolate-vm")
	sum := sha256.Sum256([]byte(strings.Join(inputs, "\n")))
	dir := filepath.Join(base, fmt.Sprintf("%s-%x", kind, sum[:6]))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.MkdirAll(base, 0o755); err != nil {
		return "", err
	}
	partial, err := os.MkdirTemp(base, "partial-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	fmt.Printf("fetching the guest's %s into %s\n", kind, dir)
	if err := fill(partial); err != nil {
		return "", err
	}
	if err := os.Rename(partial, dir); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return dir, nil
}

// kernelPackages follows the distribution's metapackage to the packages that
// hold the image and its modules.
func kernelPackages(ctx context.Context) ([]string, error) {
	for _, meta := range []string{"linux-image-amd64", "linux-image-generic"} {
		var packages []string
		for queue := []string{meta}; len(queue) > 0; queue = queue[1:] {
			out, _ := command(ctx, "", "env", "LC_ALL=C", "apt-cache", "depends", "--important", queue[0])
			for line := range strings.Lines(out) {
				name, ok := strings.CutPrefix(strings.TrimSpace(line), "Depends: linux-")
				kind, _, _ := strings.Cut(name, "-")
				name = "linux-" + name
				if ok && slices.Contains([]string{"image", "binary", "modules"}, kind) && !slices.Contains(packages, name) {
					packages, queue = append(packages, name), append(queue, name)
				}
			}
		}
		if packages != nil {
			return packages, nil
		}
	}
	return nil, errors.New("apt knows no kernel package: run apt-get update")
}

// fetchKernel returns a folder with vmlinuz, and modules/ named in load order.
func fetchKernel(ctx context.Context) (string, error) {
	packages, err := kernelPackages(ctx)
	if err != nil {
		return "", err
	}
	return cached("kernel", slices.Concat(packages, modules), func(dir string) error {
		_, err := command(ctx, dir, "sh", "-euc", script("kernel.sh"), "sh", strings.Join(packages, " "), strings.Join(modules, " "))
		return err
	})
}

// fetchSystem returns a folder with system.tar, a Debian root file system.
func fetchSystem(ctx context.Context) (string, error) {
	argv := []string{
		"mmdebstrap", "--variant=essential", "--include=" + strings.Join(systemPackages, ","),
		"--dpkgopt=path-exclude=/usr/share/doc/*", "--dpkgopt=path-exclude=/usr/share/man/*", "--dpkgopt=path-exclude=/usr/share/locale/*",
		"bookworm", "system.tar",
	}
	return cached("system", argv, func(dir string) error {
		var prefix []string
		if os.Geteuid() == 0 { // mmdebstrap then mounts in whatever namespace it is started in
			prefix = []string{"unshare", "--mount", "--propagation", "private"}
		}
		_, err := command(ctx, dir, append(prefix, argv...)...)
		return err
	})
}
