package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// judgePath says what a command could do to a path of the host. The policy
// knows its grants and rules. What the launcher adds, such as system folders
// and git's protected files, is read from a sandbox that runs nothing.
func judgePath(ctx context.Context, p *policy.Policy, kind policy.Kind, target string) (policy.Verdict, error) {
	if !filepath.IsAbs(target) {
		here, err := unix.Getwd()
		if err != nil {
			return policy.Verdict{}, errors.New("the current folder no longer exists")
		}
		target = here + "/" + target
	}
	path := target
	if r, err := hostpath.Resolve(target); err == nil {
		path = r.Path
	}
	mounts := resolvedMounts(p)
	p, err := p.With(mounts...)
	if err != nil {
		return policy.Verdict{}, err
	}
	at, err := site.Inspect(p, "")
	if err != nil {
		return policy.Verdict{}, err
	}
	p = at.Policy
	if err := workspace.CheckReach(p, func(path string) bool { return p.Check(policy.Capability{Kind: policy.FileRead, Value: path}).Allowed }); err != nil {
		return policy.Verdict{}, err
	}
	for _, warning := range at.RuleWarnings(false) {
		say(warning)
	}
	s, err := startProbe(ctx, p, mounts)
	if err != nil {
		say("judging by the policy alone, since no sandbox could be started: " + err.Error())
	} else {
		defer s.Close()
	}
	info, _ := os.Lstat(path) // a missing path is judged as it is written
	v := p.CheckFile(policy.Capability{Kind: kind, Value: path}, info != nil && info.IsDir() || strings.HasSuffix(target, "/"))
	if level, err := workspace.LinkLevel(p, path); err != nil {
		return v, err
	} else if v.Allowed && level < policy.LevelRead {
		return policy.Verdict{Request: v.Request, Rule: "it is a hard link to a file that is " + level.String()}, nil
	}
	if v.Allowed && kind == policy.FileWrite && slices.ContainsFunc(p.Files(), func(file string) bool { return hostpath.SameFile(file, path) }) {
		return policy.Verdict{Request: v.Request, Rule: "it is this run's policy"}, nil
	}
	if slices.ContainsFunc(p.Sandbox().Devices, func(device string) bool { return hostpath.Within(path, device) || hostpath.SameFile(device, path) }) {
		return policy.Verdict{Allowed: true, Request: v.Request, Rule: "it is listed in sandbox.devices"}, nil
	}
	// Opening a FIFO would wake its writer.
	if s != nil && (info == nil || info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0) {
		v = asSeenInside(s, v, info, p.Sandbox())
	}
	return v, nil
}

// resolvedMounts returns the mounts under the names that the launcher gives them.
func resolvedMounts(p *policy.Policy) (settings []policy.Setting) {
	mounts, _ := p.Mounts() // a guest's wildcard grants are judged as patterns
	for _, m := range mounts {
		if r, err := hostpath.Resolve(m.Path); err == nil && r.Missing == "" {
			key := "sandbox.read_only"
			if m.Writable {
				key = "sandbox.read_write"
			}
			settings = append(settings, policy.Setting{Key: key, Value: r.Path})
		}
	}
	return settings
}

// startProbe starts a sandbox with p's view of the host and nothing that would
// leave a mark: no limits, ports, devices, delta, kept home or log.
func startProbe(ctx context.Context, p *policy.Policy, mounts []policy.Setting) (*launcher.Sandbox, error) {
	probe, err := policy.Default().With(mounts...)
	if err != nil {
		return nil, err
	}
	sandbox := p.Sandbox()
	settings := []policy.Setting{
		{Key: "sandbox.toolchains", Value: strconv.FormatBool(sandbox.Toolchains)},
		{Key: "sandbox.caches", Value: strconv.FormatBool(sandbox.Caches)},
		{Key: "sandbox.root", Value: sandbox.Root},
		{Key: "audit.path", Value: "off"},
	}
	if probe, err = probe.With(settings...); err != nil {
		return nil, err
	}
	return launcher.Start(ctx, probe)
}

// asSeenInside corrects a verdict by what the sandbox really holds. The probe has the
// host's system even if config names an image, so that nothing has to be pulled.
func asSeenInside(s *launcher.Sandbox, v policy.Verdict, onHost fs.FileInfo, config policy.Sandbox) policy.Verdict {
	path, writing := v.Request.Value, v.Request.Kind == policy.FileWrite
	f, err := s.OpenFile(path, os.O_RDONLY, 0)
	for dir := path; onHost == nil && err != nil && dir != "/"; {
		dir = filepath.Dir(dir)
		f, err = s.OpenFile(dir, os.O_RDONLY, 0)
	}
	var shown bool
	var mount unix.Statfs_t
	if err == nil {
		defer f.Close()
		// A cache is seen through an overlay, which changes the inode.
		info, err := f.Stat()
		shown = err == nil && onHost != nil && (os.SameFile(info, onHost) || info.Mode() == onHost.Mode() && info.ModTime().Equal(onHost.ModTime()))
		_ = unix.Fstatfs(int(f.Fd()), &mount) // on failure the policy's verdict stands
	}
	// The probe has no file rules, so it says nothing of a denial by one.
	outside := !v.Allowed && !hostpath.Within(path, s.Root()) && v.Kind != report.KindRing
	switch {
	case v.Allowed && writing && mount.Flags&unix.ST_RDONLY != 0:
		return policy.Verdict{Request: v.Request, Rule: "it is protected, because the host would run or obey what is written there"}
	case v.Allowed && onHost != nil && !shown && (!writing || !errors.Is(err, fs.ErrPermission)):
		return policy.Verdict{Request: v.Request, Rule: "its permissions deny it, or the sandbox has something else in its place"}
	case outside && shown && onHost.Mode()&fs.ModeDevice != 0:
		return policy.Verdict{Allowed: true, Request: v.Request, Rule: "it is one of the sandbox's devices"}
	case outside && writing && mount.Type == unix.TMPFS_MAGIC && mount.Flags&unix.ST_RDONLY == 0:
		v.Rule += "; a command can write a private file of that name, which the host never sees"
	case outside && writing && config.AsRoot:
		v.Rule += "; root can write the image's file of that name, which the host never sees"
	case outside && (config.Image != "" || config.Rootfs != ""):
		v.Rule += "; a command can only read the image's file of that name, if it has one"
	case outside && shown && !writing:
		return policy.Verdict{Allowed: true, Request: v.Request, Rule: "system folders, toolchains and caches can be read"}
	}
	return v
}
