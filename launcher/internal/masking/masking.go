// Package masking lays a site's masks in a sandbox, follows them when their folders are
// renamed, and keeps git from recording them.
package masking

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/masks"
	"github.com/isolate/isolate/internal/message"
	"github.com/isolate/isolate/internal/record"
	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// Masks are those of one sandbox. A nil Masks has none.
type Masks struct {
	recorder *record.Recorder
	laid     []laid
	// folders holds each mask's folder open, by the path that it had at the start.
	folders map[string]*os.File
	git     gitCheck
	// unrecorded is set if a later run would not find a mask whose folder has moved.
	unrecorded bool
}

type laid struct {
	masks.Mask
	mount nsinit.Mount
	isDir bool
}

// Plan adds the masks of l's site to l. It must follow every step that shows a host path,
// and come before the file rules. With announce, it tells a person at a terminal what is
// masked. Close the result even after an error.
func Plan(l *plan.Plan, recorder *record.Recorder, announce bool) (*Masks, error) {
	asRules := l.Policy.MasksAsRules()
	if asRules == nil {
		return nil, nil
	}
	if err := workspace.CheckReach(asRules, l.ShownByChoice); err != nil {
		return nil, err
	}
	if len(l.Policy.Rules()) == 0 { // else the file rules give these warnings
		l.Notices = append(l.Notices, l.RuleWarnings(false)...)
	}
	m := &Masks{recorder: recorder, folders: map[string]*os.File{}, unrecorded: l.MasksUnrecorded}
	for _, mask := range l.Masks {
		if err := m.lay(l, mask); err != nil {
			return m, fmt.Errorf("cannot mask %s: %w", report.Printable(mask.Path), err)
		}
	}
	if len(m.laid) == 0 {
		return m, nil
	}
	if err := checkCase(l.Root); err != nil {
		return m, err
	}
	if _, err := unix.IoctlGetTermios(0, unix.TCGETS); announce && err == nil {
		l.Noticef("masked, so empty inside: %s", m.names(l, func(laid) bool { return true }))
	}
	return m, m.planGit(l)
}

func (m *Masks) lay(l *plan.Plan, mask masks.Mask) error {
	if !l.Visible(mask.Path) {
		return nil
	}
	dir := filepath.Dir(mask.Path)
	if m.folders[dir] == nil {
		folder, err := hostpath.Open(dir, unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			return err
		}
		m.folders[dir] = folder
	}
	st, err := beneath.Dir(m.folders[dir].Fd()).Lstat(filepath.Base(mask.Path))
	if err != nil {
		return err
	}
	// The mount is not optional: what has gone from here by then may have been moved.
	mount, isDir := nsinit.Mount{Kind: nsinit.Mask, Target: mask.Path}, beneath.IsDir(st.Mode)
	if !isDir && st.Mode&unix.S_IXUSR != 0 {
		mount.Mode = 0o755 // git records that bit
	}
	for _, path := range l.GrantedWithin(mask.Path) {
		l.Noticef("%s is granted, but the mask %s still applies", report.Printable(path), report.Printable(mask.Pattern))
	}
	l.Cover(mount)
	m.laid = append(m.laid, laid{mask, mount, isDir})
	return nil
}

func checkCase(root string) error {
	dir, err := beneath.Open(root)
	if err != nil {
		return err
	}
	defer dir.Close()
	if workspace.IgnoresCase(dir) {
		return fmt.Errorf("cannot mask files in %s: its filesystem ignores case, so another spelling could find them", report.Printable(root))
	}
	return nil
}

// names lists the first few of the chosen masks, for a person.
func (m *Masks) names(l *plan.Plan, chosen func(laid) bool) string {
	var names []string
	for _, mask := range m.laid {
		if chosen(mask) {
			names = append(names, strings.TrimPrefix(mask.Path, l.Root+"/"))
		}
	}
	return report.Printable(message.Some(names))
}

// now returns the path that a mask has after any renaming of its folders.
func (m *Masks) now(mask laid) string {
	dir, err := os.Readlink(beneath.ProcPath(int(m.folders[filepath.Dir(mask.Path)].Fd())))
	if err != nil {
		return mask.Path
	}
	return filepath.Join(dir, filepath.Base(mask.Path))
}

// Moved returns the masks whose folders have been renamed, at their new paths, so that they
// are laid again if the host replaces the file there. It is a source for package remount.
func (m *Masks) Moved(l *plan.Plan) (covers []nsinit.Mount, paths []string) {
	if m == nil {
		return nil, nil
	}
	for _, mask := range m.laid {
		// An overlay and FUSE hide the path by themselves, and let no command rename its folder.
		if mount := mask.mount; l.Around(mask.Path).Kind == nsinit.Bind {
			if mount.Target = m.now(mask); mount.Target != mask.Path && l.Visible(mount.Target) {
				covers, paths = append(covers, mount), append(paths, mount.Target)
			}
		}
	}
	return covers, paths
}

// reportLost reports each mask that has moved where no record will lead a later run.
func (m *Masks) reportLost() {
	for _, mask := range m.laid {
		if now := m.now(mask); now != mask.Path && !errors.Is(unix.Access(now, unix.F_OK), unix.ENOENT) {
			m.recorder.Violated(report.Violation{
				Kind: report.KindProtectedFile, Category: "mask_moved", Target: now,
				Detail: "the masked " + mask.Path + " is now " + now + ", where a later run may show it",
				Hint:   "move its folder back, or mask the new path",
			})
		}
	}
}

// Close does the last checks, once the workspace can no longer change.
func (m *Masks) Close() {
	if m == nil {
		return
	}
	m.CheckGit()
	if m.unrecorded {
		m.reportLost()
	}
	for _, folder := range m.folders {
		folder.Close()
	}
}
