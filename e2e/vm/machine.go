package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

//go:embed host/*.sh
var hostScripts embed.FS

func script(name string) string {
	text, err := hostScripts.ReadFile("host/" + name)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// A machine is one boot of a lane.
type machine struct {
	options
	lane
	work   string // a scratch folder
	kernel string // what host/kernel.sh left
	system string // what host/system.sh left, or ""
}

// share is the only host folder that the guest can write to.
func (m machine) share() string { return m.work + "/share" }

// pack builds the programs, the initramfs and the disks.
func (m machine) pack(ctx context.Context) error {
	source, err := command(ctx, "", "go", "list", "-m", "-f", "{{.Dir}}")
	if err != nil {
		return err
	}
	if _, err := command(ctx, source, "sh", "-euc", script("pack.sh"), "sh", m.work, m.kernel, m.cpu().arch, m.programs); err != nil {
		return fmt.Errorf("pack the guest: %w", err)
	}
	for name, text := range map[string]string{"lane": m.steps, "steps": m.only, "scripts": m.scripts, "command": m.command} {
		if err := os.WriteFile(m.share()+"/"+name, []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// At loglevel 2 the OOM killer's reports, which are slow on a serial line, stay off it.
// QEMU translates a program anew for each address that it is loaded at, hence norandmaps.
const kernelOptions = "loglevel=2 panic=-1 mitigations=off cryptomgr.notests norandmaps init_on_alloc=0 systemd.show_status=false"

// boot runs the guest until it powers off, and returns its verdict.
func (m machine) boot(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, laneTimeout)
	defer cancel()
	escape := strings.NewReplacer(",", ",,").Replace
	folder := func(tag, path, more string) string {
		return "local,security_model=none,multidevs=remap,mount_tag=" + tag + ",path=" + escape(path) + more
	}
	disk := func(path, more string) string { return "if=virtio,format=raw,cache=unsafe,file=" + escape(path) + more }
	root := disk(m.work+"/root.img", "")
	if m.system != "" {
		root = disk(m.system+"/system.img", ",snapshot=on")
	}
	goroot, err := command(ctx, "", "go", "env", "GOROOT")
	if err != nil {
		return err
	}
	cpu := m.cpu()
	cmd := exec.CommandContext(ctx, cpu.qemu, slices.Concat(cpu.options, []string{
		"-accel", m.accel, "-smp", strconv.Itoa(m.cpus), "-m", "3G",
		"-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-kernel", m.kernel + "/vmlinuz", "-initrd", m.work + "/initramfs",
		"-append", "console=" + cpu.console + " " + kernelOptions,
		"-drive", root, "-drive", disk(m.work+"/swap.img", ""), "-drive", disk(m.work+"/payload.img", ""),
		"-virtfs", folder("share", m.share(), ""), "-virtfs", folder("usr", "/usr", ",readonly=on"),
		"-virtfs", folder("goroot", goroot, ",readonly=on"),
	})...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("qemu: %w", errors.Join(ctx.Err(), err))
	}
	// QEMU exits with 0 after a panic too, so only the guest's own word counts.
	verdict, err := os.ReadFile(m.share() + "/verdict")
	if err != nil {
		return errors.New("the guest stopped before it had finished")
	}
	if text := strings.TrimSpace(string(verdict)); text != "pass" {
		return errors.New(text)
	}
	return nil
}
