// Package rootfs builds the sandbox's file tree and pivots into it.
//
// The tree is one tmpfs. It ends up read-only, and the scratch folders are
// writable binds of its own subfolders, so they share one size limit.
package rootfs

import (
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/nsinit/internal/wire"
)

// tree is the new root while it is being built.
type tree struct {
	root int
	// private lists the filesystem and the mounts in which targets may be created.
	rootDev uint64
	private []uint64
	// foreign lists the targets of symlinks, and of mounts of anything else.
	foreign []string
	// folders are those that makeOwn made.
	folders map[string]bool
	// layers counts the scratch layers made for overlays.
	layers int
	// image is set once the root is an image's, and writable if it is to stay so.
	image, writable bool
}

// A Builder builds one tree.
type Builder struct {
	// begun is the tree of Begin, or nil. made are its mounts, or nil if one of them failed.
	begun *tree
	made  []wire.Mount
}

// Begin makes mounts ahead of time. [Builder.Enter] keeps them only if its spec starts with
// the very same ones, and otherwise starts over. So a failure is left for Enter to meet again.
func (b *Builder) Begin(mounts []wire.Mount) {
	defer unix.Umask(unix.Umask(0))
	var err error
	if b.begun, err = newTree(&wire.Spec{}); err == nil && b.begun.addAll(mounts) == nil {
		b.made = mounts
	}
}

// Enter builds the tree that spec describes and makes it the process's root.
// Nothing of the host's tree remains in the mount namespace.
func (b *Builder) Enter(spec *wire.Spec) error {
	defer unix.Umask(unix.Umask(0))
	t, rest, err := b.treeFor(spec)
	if err != nil {
		return err
	}
	defer func() { unix.Close(t.root) }()
	if spec.Image != nil {
		if err := t.enterImage(spec.Image); err != nil {
			return fmt.Errorf("mount the image: %w", err)
		}
	}
	if err := t.addAll(rest); err != nil {
		return err
	}
	return t.pivot()
}

// treeFor returns the tree to build on, and the mounts that it still lacks.
func (b *Builder) treeFor(spec *wire.Spec) (t *tree, rest []wire.Mount, err error) {
	n := len(b.made)
	if n > 0 && n <= len(spec.Mounts) && spec.Image == nil && spec.ScratchSize == 0 && wire.SameMounts(b.made, spec.Mounts[:n]) {
		return b.begun, spec.Mounts[n:], nil
	}
	if b.begun != nil {
		// It is the current folder.
		if err := errors.Join(unix.Unmount(".", unix.MNT_DETACH), unix.Close(b.begun.root)); err != nil {
			return nil, nil, fmt.Errorf("drop the mounts that were made ahead of time: %w", err)
		}
	}
	t, err = newTree(spec)
	return t, spec.Mounts, err
}

func (t *tree) addAll(mounts []wire.Mount) error {
	for i := range mounts {
		m := &mounts[i]
		if err := t.add(m); err != nil && (!m.Optional || !isAbsent(err)) {
			return fmt.Errorf("mount %s: %w", m.Target, err)
		}
		if m.Kind != wire.Scratch && m.Kind != wire.Folder && m.Kind != wire.File && m.Kind != wire.Pin {
			t.foreign = append(t.foreign, m.Target)
		}
	}
	return nil
}

func isAbsent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR)
}

func newTree(spec *wire.Spec) (*tree, error) {
	// What the host mounts later must not appear inside, where it would be writable.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, fmt.Errorf("mount / as private: %w", err)
	}
	options := []option{{"mode", "0755"}}
	if spec.ScratchSize > 0 {
		options = append(options, option{"size", strconv.FormatInt(spec.ScratchSize+ownSize(spec), 10)})
		// An empty file takes no space, but a kilobyte of the kernel's memory.
		options = append(options, option{"nr_inodes", strconv.FormatInt(spec.ScratchSize/1024+int64(1024+8*len(spec.Mounts)), 10)})
	}
	root, err := newFilesystem("tmpfs", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV, options...)
	if err != nil {
		return nil, fmt.Errorf("mount the new root: %w", err)
	}
	// Absolute paths keep starting at the old root, beneath this one.
	place := "/"
	if spec.Image != nil {
		place = imageStage
	}
	if err := unix.MoveMount(root, "", unix.AT_FDCWD, place, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return nil, fmt.Errorf("attach the new root: %w", err)
	}
	var st unix.Stat_t
	if err := unix.Fstat(root, &st); err != nil {
		return nil, err
	}
	if err := errors.Join(unix.Fchdir(root), unix.Mkdirat(root, wire.OwnFolder[1:], 0)); err != nil {
		return nil, fmt.Errorf("enter the new root: %w", err)
	}
	return &tree{root: root, rootDev: st.Dev, folders: map[string]bool{}}, nil
}

// ownSize is the space that the spec's own files take.
func ownSize(spec *wire.Spec) int64 {
	page, size := unix.Getpagesize(), 0
	for _, m := range spec.Mounts {
		if m.Kind == wire.File || m.Kind == wire.Mask {
			size += (len(m.Source) + page - 1) / page * page
		}
	}
	return int64(size)
}

func (t *tree) add(m *wire.Mount) error {
	if m.System && (m.Kind == wire.Pin || m.Kind == wire.Mask || t.isOwn(m.Target)) {
		return t.addSystem(m)
	}
	switch m.Kind {
	case wire.Bind, wire.Device:
		return t.bind(m)
	case wire.Scratch:
		return t.scratch(m)
	case wire.Folder:
		return closed(t.target(m.Target, true))
	case wire.File, wire.Symlink:
		return t.create(m)
	case wire.Proc:
		return t.mountNew(m, "proc", attributesOf(m)|unix.MOUNT_ATTR_NOEXEC)
	case wire.Ptys:
		// The host's ptys come from the same pool, of 4096 by default.
		return t.mountNew(m, "devpts", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC,
			option{"ptmxmode", "0666"}, option{"mode", "0620"}, option{"max", "256"})
	case wire.Pin:
		return t.pin(m)
	case wire.Mask:
		return t.mask(m)
	case wire.Divert:
		return t.divert(m)
	case wire.Overlay:
		return t.overlay(m)
	case wire.Fuse:
		return t.fuse(m)
	case wire.Reopen:
		return t.reopen(m)
	}
	return fmt.Errorf("unknown kind %d", m.Kind)
}

func (t *tree) pivot() error {
	if t.image {
		if err := t.sealOwnFolder(); err != nil {
			return fmt.Errorf("make %s read-only: %w", wire.OwnFolder, err)
		}
	}
	if !t.writable {
		if err := unix.MountSetattr(t.root, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return fmt.Errorf("make the root read-only: %w", err)
		}
	}
	// This stacks the old root on the new one, from where it is detached.
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("detach the host's root: %w", err)
	}
	return unix.Chdir("/")
}

// closed closes a descriptor that was opened only for the side effect.
func closed(fd int, err error) error {
	if err != nil {
		return err
	}
	return unix.Close(fd)
}
