// Package system provides the image or the root folder that a policy puts in the place of
// the host's system, and the layer that takes root's changes to it.
package system

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/image"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/internal/xdg"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// A System is held by one sandbox, and closed when that has ended.
type System struct {
	*image.Image
	root nsinit.Mount
	work *image.Work
}

// Options adjust [Open].
type Options struct {
	// Keep, if set, is a private folder in which root's changes last for later sandboxes,
	// one at a time. Those get the same image, whatever its tag has come to mean.
	Keep string
	// Notify is told of each layer that is fetched.
	Notify func(string)
}

// Preview returns a stand-in for the policy's system that holds nothing, for a plan that
// will not run. It returns nil for the host's system.
func Preview(p *policy.Policy) *System {
	if !Wanted(p) {
		return nil
	}
	return &System{Image: new(image.Image), root: nsinit.Mount{Writable: p.Sandbox().AsRoot}}
}

// Wanted reports whether a policy does not run on the host's system.
func Wanted(p *policy.Policy) bool {
	s := p.Sandbox()
	return s.Image != "" || s.Rootfs != "" || s.AsRoot
}

// Open returns the system that the site's policy names, and pulls it if need be.
func Open(ctx context.Context, at *site.Site, o Options) (*System, error) {
	config, s := at.Policy.Sandbox(), new(System)
	var err error
	switch {
	case config.Rootfs != "" && config.Image != "":
		err = errors.New("an image and a root folder cannot both be the system\n  clear one with: --image none, or --rootfs none")
	case config.Rootfs != "":
		if err = s.openFolder(at, config.Rootfs); err != nil {
			err = fmt.Errorf("the root folder %s: %w", report.Printable(config.Rootfs), err)
		}
	case config.Image != "":
		if s.Image, err = openImage(ctx, at, config.Image, o); err != nil {
			err = &image.Error{Reference: report.Printable(config.Image), Err: err}
		}
	default:
		err = errors.New("--as-root needs a system that root can change, and the host's is not one\n  name one with: --image REF, or --rootfs DIR")
	}
	if err != nil {
		return nil, err
	}
	s.root.Kind, s.root.Target, s.root.Lower, s.root.Writable = nsinit.Overlay, "/", s.Folders, config.AsRoot
	// Under a limit on scratch space the changes go there, so that they count.
	if config.AsRoot && at.Policy.Limits().TmpSize == 0 {
		if err := s.placeChanges(at, o.Keep); err != nil {
			s.Close()
			return nil, fmt.Errorf("a place for root's changes: %w", err)
		}
	} else if config.AsRoot && o.Keep != "" {
		o.Notify("what root installs lasts only for this sandbox, since limits.tmp_size keeps it in memory")
	}
	return s, nil
}

// ForPlan returns s, or for a nil System a nil interface.
func (s *System) ForPlan() plan.System {
	if s == nil {
		return nil
	}
	return s
}

// Root returns the overlay that is the sandbox's root.
func (s *System) Root() nsinit.Mount { return s.root }

// Env returns the image's variables.
func (s *System) Env() []string { return s.Record.Env }

// Name returns the image's id or the folder's path, for a report. It is empty for a nil System.
func (s *System) Name() string {
	switch {
	case s == nil:
		return ""
	case s.ID == "":
		return s.Reference
	}
	return s.ID
}

// Close removes root's changes, unless they are kept. A nil System may be closed.
func (s *System) Close() {
	if s == nil {
		return
	}
	if s.root.Work != "" {
		// It holds a folder with no permissions, which whoever removes kept changes may not expect.
		_, _ = hostpath.RemoveTree(filepath.Dir(s.root.Work), filepath.Base(s.root.Work)) // the next start tries again
	}
	s.work.Close()
	s.Image.Close()
}

func openImage(ctx context.Context, at *site.Site, text string, o Options) (*image.Image, error) {
	ref, err := image.Parse(text)
	if err != nil {
		return nil, err
	}
	// A symlink that a command has left must not lead to another image on the host.
	for _, path := range ref.Files() {
		if _, err := at.Resolve(path); err != nil {
			return nil, err
		}
	}
	store, err := openStore(at)
	if err != nil {
		return nil, err
	}
	pinned := o.Keep + "/image.json"
	if o.Keep != "" {
		if img, err := openPinned(store, pinned); !errors.Is(err, fs.ErrNotExist) {
			return img, err
		}
	}
	img, err := store.Open(ref)
	if errors.Is(err, image.ErrNotStored) {
		img, err = store.Pull(ctx, ref, image.EachLayer(ref, o.Notify))
	}
	if err != nil || o.Keep == "" {
		return img, err
	}
	record, err := json.Marshal(img.Record)
	if err == nil {
		err = xdg.WriteRecord(pinned, record)
	}
	if err != nil {
		img.Close()
		return nil, err
	}
	return img, nil
}

// openStore returns the caller's store, unless a symlink that a command could have made
// chooses its place.
func openStore(at *site.Site) (*image.Store, error) {
	cache, err := xdg.Cache()
	if err == nil {
		_, err = at.Resolve(cache)
	}
	if err != nil {
		return nil, err
	}
	return image.UserStore()
}

func openPinned(store *image.Store, path string) (*image.Image, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var record image.Record
	if err := json.Unmarshal(text, &record); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	img, err := store.OpenRecord(record)
	if errors.Is(err, image.ErrNotStored) {
		err = errors.New("it was removed from the store since the last sandbox that used it")
	}
	return img, err
}

func (s *System) openFolder(at *site.Site, path string) error {
	r, err := at.Resolve(path)
	if err != nil {
		return err
	}
	var st unix.Stat_t
	if err := unix.Stat(r.Path, &st); err != nil {
		return err
	}
	if st.Mode&unix.S_IFMT != unix.S_IFDIR {
		return unix.ENOTDIR
	}
	for _, private := range append(xdg.All(), at.Home, at.Root) {
		if held, err := hostpath.Resolve(private); private != "" && err == nil && hostpath.Within(held.Path, r.Path) {
			return fmt.Errorf("it holds %s, which would be shown with no protection", report.Printable(private))
		}
	}
	for _, own := range xdg.All() {
		if folder, err := hostpath.Resolve(own); err == nil && hostpath.Within(r.Path, folder.Path) {
			return fmt.Errorf("it is in isolate's own folder %s, which no sandbox may see\n  copy it elsewhere", report.Printable(own))
		}
	}
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return !strings.HasPrefix(m.Mountpoint, r.Path+"/"), false })
	if err == nil && len(mounts) > 0 {
		return fmt.Errorf("%s is mounted in it, which a rootless overlay does not allow", report.Printable(mounts[0].Mountpoint))
	}
	// Overlayfs must copy a folder before it can add a mount point, and cannot copy an owner that is not mapped.
	if int(st.Uid) != at.Caller.UID || int(st.Gid) != at.Caller.GID {
		return fmt.Errorf("it belongs to %d:%d, and the sandbox has only your user and group\n  unpack it as yourself, or use: --image", st.Uid, st.Gid)
	}
	s.Image, s.root.Dev, s.root.Ino = image.Folder(r.Path), st.Dev, st.Ino
	return nil
}

// placeChanges puts the upper layer on disk, where a large install costs no memory. If no
// disk will do, and the changes need not last, they go to scratch space.
func (s *System) placeChanges(at *site.Site, keep string) error {
	dir := keep
	if keep == "" {
		store, err := openStore(at)
		if err == nil {
			s.work, err = store.NewWork()
		}
		if err != nil {
			return nil //nolint:nilerr // a read-only home is no reason to refuse
		}
		dir = s.work.Dir
	}
	r, err := hostpath.Resolve(dir)
	if err != nil {
		return err
	}
	var volume unix.Statfs_t
	if err := unix.Statfs(r.Path, &volume); err != nil {
		return err
	}
	if reason := hostpath.UnfitForUpper(&volume); reason != "" && keep != "" {
		return fmt.Errorf("%s will not do: %s", report.Printable(keep), reason)
	} else if reason != "" {
		return nil
	}
	// Overlayfs refuses the work folder of an earlier volatile mount.
	if _, err := hostpath.RemoveTree(r.Path, "work"); err != nil {
		return err
	}
	s.root.Upper, s.root.Work = r.Path+"/upper", r.Path+"/work"
	return errors.Join(os.MkdirAll(s.root.Upper, 0o755), os.Chmod(s.root.Upper, 0o755), os.Mkdir(s.root.Work, 0o700))
}
