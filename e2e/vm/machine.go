package main

import (
	"context"
	"debug/elf"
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

func static(program string) bool {
	f, err := elf.Open(program)
	if err != nil {
		return false
	}
	defer f.Close()
	return !slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}

// A machine is one boot of a lane.
type machine struct {
	options
	work   string // a scratch folder
	kernel string // from fetchKernel
	system string // from fetchSystem, or ""
}

// share is the only host folder that the guest can write to.
func (m machine) share() string { return m.work + "/share" }

// pack builds the programs, the initramfs and the disks.
func (m machine) pack(ctx context.Context) error {
	source, err := command(ctx, "", "go", "list", "-m", "-f", "{{.Dir}}")
	if err != nil {
		return err
	}
	if _, err := command(ctx, source, "sh", "-euc", script("pack.sh"), "sh", m.work, m.kernel, strconv.FormatBool(m.benchmarks)); err != nil {
		return fmt.Errorf("pack the guest: %w", err)
	}
	for name, text := range map[string]string{"lane": m.name, "scripts": m.scripts, "command": m.command} {
		if err := os.WriteFile(m.share()+"/"+name, []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// boot runs the guest until it powers off, and returns its verdict.
func (m machine) boot(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, m.timeout)
	defer cancel()
	escape := strings.NewReplacer(",", ",,").Replace
	folder := func(tag, path, more string) string {
		return "local,security_model=none,multidevs=remap,mount_tag=" + tag + ",path=" + escape(path) + more
	}
	disk := func(name string) string { return "if=virtio,format=raw,cache=unsafe,file=" + escape(m.work+"/"+name) }
	borrowed := folder("usr", "/usr", ",readonly=on")
	if m.systemd {
		borrowed = folder("system", m.system, ",readonly=on")
	}
	cmd := exec.CommandContext(ctx, "qemu-system-x86_64",
		"-accel", m.accel, "-cpu", "max", "-smp", strconv.Itoa(m.cpus), "-m", "3G",
		"-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-kernel", m.kernel+"/vmlinuz", "-initrd", m.work+"/initramfs",
		// At loglevel 2 the OOM killer's reports, which are slow on a serial line, stay off it.
		"-append", "console=ttyS0 loglevel=2 panic=-1 mitigations=off cryptomgr.notests systemd.show_status=false",
		"-drive", disk("root.img"), "-drive", disk("swap.img"),
		"-virtfs", folder("share", m.share(), ""), "-virtfs", borrowed)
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
