package plan

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// addGrants mounts the workspace and the paths that the policy names.
func (l *Plan) addGrants(p *policy.Policy) error {
	mounts, err := p.Mounts()
	if err != nil {
		return err
	}
	if l.Root != "" {
		if err := l.grant(policy.Mount{Path: l.Root, Writable: p.Ring() < 3}, true); err != nil {
			return fmt.Errorf("sandbox root: %w", err)
		}
	}
	if p.Ring() == 3 && slices.ContainsFunc(p.Grants(), func(c policy.Capability) bool { return c.Kind == policy.FileWrite }) {
		l.Noticef("ring 3 may not write, so what is granted as writable is read-only\n  allow it with: --trust 0.6")
	}
	// Where two grants name one path, the writable one comes last and stays.
	for _, writable := range [...]bool{false, true} {
		for _, m := range mounts {
			if m.Writable != writable {
				continue
			}
			if err := l.grant(m, false); err != nil {
				return fmt.Errorf("cannot mount %s: %w", report.Printable(m.Path), err)
			}
		}
	}
	for _, m := range l.granted {
		if !m.Writable {
			l.pinParents(m.Target)
		} else if l.isNeedlessFileMount(m.Target) {
			l.Remove(m.Target)
		}
	}
	return nil
}

// isNeedlessFileMount reports whether a writable grant is of a file that the grant of a folder
// makes writable anyway. A mount of its own would only keep the file from being replaced, as
// by sed -i. In the workspace and in git's folders, the grant has more to say.
func (l *Plan) isNeedlessFileMount(path string) bool {
	if _, writable := l.Granted(l.Around(path).Target); !writable || hostpath.Within(path, l.Root) || strings.Contains(path, ".git") {
		return false
	}
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular()
}

func (l *Plan) grant(m policy.Mount, mustBeFolder bool) error {
	r, err := l.Resolve(m.Path)
	if err != nil {
		return err
	}
	if m.Beneath != "" {
		parent, err := hostpath.Resolve(m.Beneath)
		if err != nil || len(r.Links) != len(parent.Links) {
			return fmt.Errorf("a child policy cannot mount through a symlink in %s", report.Printable(m.Beneath))
		}
		l.narrowed = append(l.narrowed, r.Path)
	}
	switch {
	case r.Path == "/":
		return errors.New("the whole host cannot be mounted\n  name the folders that the command needs")
	case hostpath.Within(r.Path, "/proc"):
		return errors.New("the sandbox has a /proc of its own")
	case hostpath.Within(r.Path, "/sys") && m.Writable:
		return errors.New("kernel settings cannot be made writable")
	case r.Path == "/dev":
		return errors.New("the sandbox has a /dev of its own\n  add a device with: --device PATH")
	}
	var mount nsinit.Mount
	// Only the caller's own word creates a folder, and not a child policy's.
	if r.Missing != "" && m.Writable && m.Beneath == "" && !mustBeFolder {
		mount, err = l.planFolder(m, r)
	} else {
		mount, err = l.holdGrant(r.Path, m.Writable, mustBeFolder)
	}
	if err != nil {
		return err
	}
	l.granted = append(slices.DeleteFunc(l.granted, func(old nsinit.Mount) bool { return old.Target == r.Path }), mount)
	l.Add(mount)
	l.AddLinks(r.Links)
	return nil
}

// holdGrant is [Plan.hold] for what may be granted as a file or a folder.
func (l *Plan) holdGrant(path string, writable, mustBeFolder bool) (nsinit.Mount, error) {
	mount, kind, err := l.hold(path, writable)
	switch {
	case err != nil:
	case mustBeFolder && kind != unix.S_IFDIR:
		err = fmt.Errorf("%s: %w", report.Printable(path), unix.ENOTDIR)
	case kind == unix.S_IFCHR || kind == unix.S_IFBLK:
		err = fmt.Errorf("it is a device\n  add it with: --device %s", danger.Quote(path))
	}
	return mount, err
}

// Share mounts a resolved folder as if the policy had granted it.
func (l *Plan) Share(path string, writable bool) error {
	if writable {
		l.Exposed = append(slices.Clip(l.Exposed), path)
	}
	return l.grant(policy.Mount{Path: path, Writable: writable}, true)
}

// Granted reports whether the policy named a resolved path for a mount of its
// own, and whether as writable. A child policy's choice of a part of its parent's
// mount is not the caller's word, and does not count as writable.
func (l *Plan) Granted(path string) (granted, writable bool) {
	i := slices.IndexFunc(l.granted, func(m nsinit.Mount) bool { return m.Target == path })
	return i >= 0, i >= 0 && l.granted[i].Writable && !slices.Contains(l.narrowed, path)
}

func (l *Plan) addDevices(p *policy.Policy) error {
	for _, path := range p.Sandbox().Devices {
		if p.Ring() == 3 {
			return fmt.Errorf("cannot add the device %s: it could be written, which ring 3 may not\n  allow it with: --trust 0.6", report.Printable(path))
		}
		if err := l.addDevice(path); err != nil {
			return fmt.Errorf("cannot add the device %s: %w", report.Printable(path), err)
		}
	}
	return nil
}

func (l *Plan) addDevice(path string) error {
	r, err := l.Resolve(path)
	if err != nil {
		return err
	}
	mount, kind, err := l.hold(r.Path, false)
	if err != nil {
		return err
	}
	isFolderOfDevices := kind == unix.S_IFDIR && r.Path != "/dev" && hostpath.Within(r.Path, "/dev")
	if kind != unix.S_IFCHR && kind != unix.S_IFBLK && !isFolderOfDevices {
		return errors.New("it is neither a device nor a folder beneath /dev")
	}
	mount.Kind = nsinit.Device
	l.Add(mount)
	l.AddLinks(r.Links)
	return nil
}
