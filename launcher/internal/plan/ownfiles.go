package plan

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/seccomp"
)

// maxFilterFile is well above the kernel's limit of 4096 instructions, and lets an
// OCI profile through to get its own error.
const maxFilterFile = 1 << 20

// ChooseFilters loads the policy's seccomp profile, and protects the file of a custom one.
func (l *Plan) ChooseFilters() (err error) {
	profile := l.Policy.Sandbox().Seccomp
	if !filepath.IsAbs(profile) {
		l.filters, err = seccomp.Builtin(profile)
		return err
	}
	f, err := os.OpenFile(profile, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return fmt.Errorf("seccomp profile: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFilterFile))
	if err == nil {
		l.filters, err = seccomp.Custom(data)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", report.Printable(profile), err)
	}
	return l.Protect(profile)
}

// GuardOwnFiles keeps commands from what later runs rely on, should a mount
// include it: this program, the policy, isolate's own folders and the audit log. It
// hides the paths in hidden too.
func (l *Plan) GuardOwnFiles(hidden []string) error {
	files := l.Policy.Files()
	if program, err := os.Executable(); err == nil {
		files = append(files, program)
	}
	for _, file := range files {
		if err := l.Protect(file); err != nil {
			return err
		}
	}
	for _, dir := range append(xdg.All(), hidden...) {
		if err := l.Hide(dir); err != nil {
			return err
		}
	}
	return l.guardLog()
}

// guardLog refuses a log that the policy names within commands' reach. The default one
// is in a folder that is always hidden.
func (l *Plan) guardLog() error {
	settings := l.Policy.Audit()
	if settings.Off || settings.Path == "" {
		return nil
	}
	r, err := hostpath.Resolve(settings.Path)
	if err != nil {
		return fmt.Errorf("audit log: %w", err)
	}
	if l.MountAt(r.Path).Kind == nsinit.Mask && len(r.Links) == 0 {
		return nil
	}
	if err := (audit.Log{Path: settings.Path}).CheckOutside(l.WritableMounts()); err != nil {
		return err
	}
	if _, err := l.Resolve(settings.Path); err != nil {
		return fmt.Errorf("audit log: %w", err)
	}
	if l.Visible(r.Path) {
		return fmt.Errorf("the audit log %s would be visible in the sandbox\n  keep it outside %s",
			report.Printable(settings.Path), report.Printable(l.MountAt(r.Path).Target))
	}
	return nil
}
