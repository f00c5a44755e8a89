package landlock

import (
	"fmt"
	"os"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// A tree is a host path beneath which commands have some rights.
type tree struct {
	path   string
	access uint64
	mount  nsinit.Mount
	// holes are paths beneath it that are left out. unlisted are those of them that are
	// folders whose names are private too.
	holes, unlisted []string
}

// treesOf returns what stands for the mounts of a plan that [Backend.Relocate] has changed.
// It fails for a mount that nothing can stand for, and so for any kind that it does not know.
func treesOf(mounts []nsinit.Mount, l *plan.Plan) ([]tree, error) {
	var trees []tree
	for _, m := range mounts {
		t, err := treeOf(m)
		if err != nil {
			return nil, err
		}
		if t.access != 0 {
			trees = append(trees, t)
		}
	}
	for _, m := range mounts {
		// Landlock cannot allow the folder of each new process, but for all of /proc.
		if hostpath.Within(m.Target, "/proc") {
			continue
		}
		for i := range trees {
			if t := &trees[i]; hostpath.Within(m.Target, t.path) {
				if err := t.restrict(m, l); err != nil {
					return nil, err
				}
			}
		}
	}
	return trees, nil
}

// treeOf returns what m allows, which may be nothing.
func treeOf(m nsinit.Mount) (tree, error) {
	t := tree{path: m.Source, mount: m}
	switch {
	case m.Kind == nsinit.Bind && hostpath.Within(m.Source, "/dev") && !hostpath.Within(m.Source, "/dev/shm"):
		return t, refusal("keep commands from the devices in "+report.Printable(m.Source), "name a device with: --device PATH")
	case m.Kind == nsinit.Bind && !m.Writable && (m.Source == m.Target || hostpath.WithinAny(m.Target, []string{"/etc", "/sys/fs/cgroup"})):
		t.access = reading // in those two, programs find the source by a symlink or through /proc
	case m.Kind == nsinit.Bind && m.Source == m.Target:
		t.access = writing
	case m.Kind == nsinit.Scratch && m.Source == m.Target:
		t.access = writing
	case m.Kind == nsinit.Device && m.Source == m.Target:
		t.access = driving
	case m.Kind == nsinit.Proc:
		t.path, t.access = m.Target, reading
	case m.Kind == nsinit.Ptys: // /dev/pts holds the user's other terminals
		t.path, t.access, t.mount.System, t.mount.Optional = "/dev/ptmx", driving, true, true
	case m.Kind == nsinit.Symlink, m.Kind == nsinit.Pin, m.Kind == nsinit.Mask, m.Kind == nsinit.File && m.Private:
	default:
		return t, refusal(fmt.Sprintf("put something else in the place of %s", report.Printable(m.Target)), "")
	}
	return t, nil
}

// restrict takes from t what a mount at or beneath it would, or says why that cannot be done.
func (t *tree) restrict(m nsinit.Mount, l *plan.Plan) error {
	inner, outer := report.Printable(m.Target), report.Printable(t.path)
	switch {
	case m.Kind == nsinit.Mask && (t.access != reading || m.Target == t.path && !t.mount.Optional):
		return refusal("hide "+inner+" inside "+outer, "grant only the folders that the command needs, or keep that path elsewhere")
	case m.Kind == nsinit.Mask:
		t.holes = append(t.holes, m.Target)
		// In a toolchain, the names are no secret.
		if granted, _ := l.Granted(t.path); granted && isFolder(m.Target) {
			t.unlisted = append(t.unlisted, m.Target)
		}
	case t.access == writing && !m.Writable && (m.Kind == nsinit.Pin || m.Kind == nsinit.Bind):
		return refusal("keep "+inner+" read-only inside the writable "+outer, "keep it outside that folder")
	}
	return nil
}

func isFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}
