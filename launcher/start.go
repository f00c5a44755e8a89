package launcher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/opencontainers/runc/libcontainer/exeseal"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/diagnose"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/seccomp"
)

// start sends PID 1 its spec, and does not wait for the sandbox to be built.
func (s *Sandbox) start(ctx context.Context) error {
	if !initialized.Load() {
		return ErrNotInitialized
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := s.build(); err != nil {
		s.openLogAfterRefusal()
		return err
	}
	return s.openLog()
}

func (s *Sandbox) build() error {
	// PID 1 comes up while the sandbox is planned.
	var err error
	if s.init, err = nsinit.Start(sealedProgram); err != nil {
		return explain(err)
	}
	err = s.layOut(s.keepHome, s.showToolchains, s.overlayCaches, s.protectGit,
		s.chooseFilters, s.guardOwnFiles, s.guardLog, s.applyFileRules, s.planNetwork, s.clearKeptHome)
	if errors.Is(err, unix.ENOSYS) {
		return explain(err)
	} else if err != nil {
		return err
	}
	for _, notice := range append(s.policy.Notices(), s.plan.Notices...) {
		s.notify(notice)
	}
	s.spec.Hostname, s.spec.Mounts, s.spec.ScratchSize = plan.Hostname, s.plan.Mounts(), s.policy.Limits().TmpSize
	if err := s.init.Setup(&s.spec); err != nil {
		s.spec.Mounts = nil
		return explain(err)
	}
	for _, step := range s.whileBuilding {
		step()
	}
	return s.limit()
}

// layOut plans what the policy grants, and then has each step add to the plan.
func (s *Sandbox) layOut(steps ...func() error) error {
	at, err := site.Here(s.policy, s.dir)
	if err != nil {
		return err
	}
	s.policy = at.Policy
	if s.plan, err = plan.New(at); err != nil {
		return err
	}
	for _, name := range s.policy.Secrets() {
		if s.plan.Env.Get(name) == "" {
			s.plan.Noticef("the secret %s is empty or not set", name)
		}
	}
	s.secrets.removeFrom(&s.plan.Env)
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// ready waits until the sandbox is built.
func (s *Sandbox) ready() error {
	err := s.init.Ready()
	if errors.Is(err, nsinit.ErrGone) {
		err = errors.New("PID 1 died while it was starting")
	}
	if err != nil {
		return explain(err)
	}
	return nil
}

// explain adds to a failed start what is wrong with the host, where that is known.
func explain(err error) error {
	if d := diagnose.Start(err); d.Cause != "" {
		return fmt.Errorf("cannot start the sandbox: %w\n  cause: %s\n  fix: %s", err, d.Cause, d.Fix)
	}
	return fmt.Errorf("cannot start the sandbox: %w", err)
}

var sealedProgram = sync.OnceValues(func() (*os.File, error) {
	program, err := os.Open("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	defer program.Close()
	info, err := program.Stat()
	if err != nil {
		return nil, err
	}
	return exeseal.CloneBinary(program, info.Size(), "isolate", os.TempDir())
})

// maxFilterFile is well above the kernel's limit of 4096 instructions, and lets an
// OCI profile through to get its own error.
const maxFilterFile = 1 << 20

func (s *Sandbox) chooseFilters() (err error) {
	profile := s.policy.Sandbox().Seccomp
	s.enforced.Seccomp = profile
	if !filepath.IsAbs(profile) {
		s.spec.Filters, err = seccomp.Builtin(profile)
		return err
	}
	f, err := os.OpenFile(profile, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return fmt.Errorf("seccomp profile: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFilterFile))
	if err == nil {
		s.spec.Filters, err = seccomp.Custom(data)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", profile, err)
	}
	return s.plan.Protect(profile)
}

// guardOwnFiles keeps commands from what later runs rely on, should a mount
// include it: this program, the policy, and isolate's own folders.
func (s *Sandbox) guardOwnFiles() error {
	files := s.policy.Files()
	if program, err := os.Executable(); err == nil {
		files = append(files, program)
	}
	for _, file := range files {
		if err := s.plan.Protect(file); err != nil {
			return err
		}
	}
	for _, dir := range append(xdg.All(), s.hidden...) {
		if err := s.plan.Hide(dir); err != nil {
			return err
		}
	}
	return nil
}
