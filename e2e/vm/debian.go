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
	"strings"
)

// modules are loaded at boot, with those they depend on.
const modules = "virtio_pci virtio_blk 9pnet_virtio 9p crc32c_generic ext4 overlay fuse veth"

// checkTools names the packages that the host lacks for a lane.
func checkTools(l lane) error {
	if runtime.GOARCH != "amd64" {
		return errors.New("some guests borrow the host's programs, so the host must be amd64")
	}
	// An ordinary user's PATH often lacks these.
	if err := os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin"); err != nil {
		return err
	}
	tools := [][2]string{
		{"apt-get", "apt"}, {l.cpu().qemu, l.cpu().qemuPackage}, {"cpio", "cpio"}, {"depmod", "kmod"}, {"mke2fs", "e2fsprogs"},
	}
	if l.packages != "" {
		tools = append(tools, [2]string{"mmdebstrap", "mmdebstrap"}, [2]string{"fakeroot", "fakeroot"})
	}
	var missing []string
	for _, t := range tools {
		if _, err := exec.LookPath(t[0]); err != nil {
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
		return "", fmt.Errorf("%s: %w\n%s", argv[0], err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

// mirror returns the address from which this host takes Debian's packages.
func mirror(ctx context.Context) (string, error) {
	list, err := command(ctx, "", "apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian")
	if err == nil && list == "" {
		err = errors.New("apt knows no Debian mirror: run apt-get update, on a Debian host")
	}
	first, _, _ := strings.Cut(list, "\n")
	return first, err
}

// fetch returns the folder that host/KIND.sh filled, now or earlier, when it was
// given a mirror and these arguments.
func fetch(ctx context.Context, kind, release, arch string, more ...string) (string, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	base = filepath.Join(base, "isolate-vm")
	text := script(kind + ".sh")
	sum := sha256.Sum256([]byte(text + strings.Join(more, "\n")))
	dir := filepath.Join(base, fmt.Sprintf("%s-%s-%s-%x", kind, release, arch, sum[:4]))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	from, err := mirror(ctx)
	if err != nil {
		return "", err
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
	if _, err := command(ctx, partial, append([]string{"sh", "-euc", text, "sh", from, release, arch}, more...)...); err != nil {
		return "", fmt.Errorf("fetch the guest's %s: %w", kind, err)
	}
	if err := os.Rename(partial, dir); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return dir, nil
}
