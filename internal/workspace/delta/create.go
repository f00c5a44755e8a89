package delta

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/workspace"
	"github.com/isolate/isolate/internal/workspace/beneath"
	"github.com/isolate/isolate/internal/workspace/mask"
)

// Config describes a new delta.
type Config struct {
	ID, Label string
	// Guard gains the ceilings that the walk finds.
	Guard *workspace.Guard
	// Root is the workspace.
	Root beneath.Dir
	// Disposable says that the writes will never be merged.
	Disposable bool
	// OpenGit and Granted say how far git's files are to be protected in a commit.
	OpenGit bool
	Granted []string
	// Spare lists folders to try for the layers, if the store cannot hold them.
	Spare []string
}

// Overlay is what to mount for a new delta.
type Overlay struct {
	// Layers holds the other three. Mask is empty if there is nothing to mask.
	Layers, Mask, Upper, Work string
	// Top is the survey's tree.
	Top *workspace.Node
}

// Create walks the workspace and makes a locked delta with its layers.
func (s Store) Create(c Config) (*Delta, *Overlay, error) {
	d := &Delta{id: c.ID, guard: c.Guard, manifest: manifest{Version: Version, Label: c.Label, Started: time.Now().UTC(), Disposable: c.Disposable}}
	d.OpenGit = c.OpenGit
	for _, path := range c.Granted {
		d.ExplicitWritable = append(d.ExplicitWritable, workspace.Name(path))
	}
	if err := d.makeFolder(filepath.Join(string(s), c.ID)); err != nil {
		return nil, nil, fmt.Errorf("make a folder for the sandbox's writes: %w\n  choose another with: XDG_STATE_HOME=DIR", err)
	}
	overlay, err := d.prepareLayers(c)
	if err != nil {
		return nil, nil, errors.Join(err, d.Discard())
	}
	if !c.Disposable {
		awaitTick(d.Started)
	}
	return d, overlay, nil
}

// makeFolder tries again if a sweep takes the folder before it is locked.
func (d *Delta) makeFolder(name string) (err error) {
	for range 20 {
		if err = os.MkdirAll(name, 0o700); err == nil {
			if d.dir, err = filepath.EvalSymlinks(name); err == nil {
				err = d.acquire()
			}
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return err
}

func (d *Delta) prepareLayers(c Config) (*Overlay, error) {
	survey, err := c.Guard.Survey(c.Root, !c.Disposable)
	if err != nil {
		return nil, err
	}
	for _, ceiling := range survey.Ceilings {
		c.Guard.Cap(string(ceiling.Path), ceiling.Level)
	}
	d.Workspace = c.Guard.Terms()
	if !c.Disposable {
		if err := d.saveBaseline(c.Root, survey); err != nil {
			return nil, err
		}
	}
	if err := d.placeLayers(c.Spare); err != nil {
		return nil, err
	}
	o := &Overlay{Layers: d.layers(), Upper: d.Upper(), Work: filepath.Join(d.layers(), "work"), Top: survey.Top}
	st, err := c.Root.Lstat(".")
	err = errors.Join(err,
		newFolder(o.Upper, func(upper beneath.Dir) error { return mask.Resemble(upper, &st) }),
		os.Mkdir(o.Work, 0o700))
	if err == nil && mask.Needed(survey.Top) {
		o.Mask = filepath.Join(d.layers(), "mask")
		err = newFolder(o.Mask, func(layer beneath.Dir) error { return mask.Build(layer, c.Root, survey.Top) })
	}
	return o, err
}

func newFolder(name string, fill func(beneath.Dir) error) error {
	if err := os.Mkdir(name, 0o700); err != nil {
		return err
	}
	dir, err := beneath.Open(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return fill(dir)
}

// placeLayers finds the layers a folder, and writes the manifest that names it.
func (d *Delta) placeLayers(spare []string) error {
	reason := d.unfit(d.dir)
	if reason == "" {
		return store(d, manifestFile, d.manifest)
	}
	for _, dir := range spare {
		if dir, err := filepath.EvalSymlinks(dir); err == nil && filepath.IsAbs(dir) {
			// The manifest comes first, so that a sweep finds the folder after a crash.
			d.Layers = workspace.Name(filepath.Join(dir, "isolate-delta-"+d.id))
			if err := store(d, manifestFile, d.manifest); err != nil {
				return err
			}
			if os.Mkdir(d.layers(), 0o700) == nil {
				if d.unfit(d.layers()) == "" {
					return nil
				}
				_ = os.Remove(d.layers()) // it is empty and ours
			}
		}
	}
	d.Layers = ""
	return fmt.Errorf("%s cannot hold an overlay's layers: %s\n  name a folder on a local disk with: XDG_STATE_HOME=DIR", filepath.Dir(d.dir), reason)
}

// unfit says why overlayfs would not take an upper layer in dir.
func (d *Delta) unfit(dir string) string {
	if strings.HasPrefix(dir, d.Root()+"/") {
		return "it is inside the workspace"
	}
	var volume unix.Statfs_t
	if err := unix.Statfs(dir, &volume); err != nil {
		return err.Error()
	}
	if reason := hostpath.UnfitForUpper(&volume); reason != "" {
		return reason
	}
	// Without extended attributes the mount works, but a replaced folder cannot be marked.
	if _, err := unix.Getxattr(dir, opaqueAttribute, nil); errors.Is(err, unix.EOPNOTSUPP) {
		return "its filesystem has no extended attributes"
	}
	return ""
}

func (d *Delta) saveBaseline(root beneath.Dir, survey *workspace.Survey) error {
	count := 0
	for _, folder := range survey.Baseline {
		count += len(folder)
	}
	keys := make([]byte, 0, 8*count)
	for _, folder := range survey.Baseline {
		for _, key := range folder {
			keys = binary.LittleEndian.AppendUint64(keys, key)
		}
	}
	for _, rel := range survey.Indexes {
		index, err := root.OpenRegular(rel)
		if err != nil {
			continue // then any change to it counts
		}
		err = writeFile(d.indexCopy(len(d.Indexes)), index)
		index.Close()
		if err != nil {
			return err
		}
		d.Indexes = append(d.Indexes, workspace.Name(rel))
	}
	d.BaselineSum = checksum(keys)
	return os.WriteFile(filepath.Join(d.dir, baselineFile), keys, 0o600)
}

func (d *Delta) indexCopy(i int) string { return filepath.Join(d.dir, "index."+strconv.Itoa(i)) }

func writeFile(name string, content io.Reader) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}

// awaitTick returns once the clock that stamps files, which lags by up to a tick,
// has passed t. Every change from then on has a later ctime than t.
func awaitTick(t time.Time) {
	for range 100 { // the clock may be set back
		var now unix.Timespec
		if unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) != nil || now.Nano() > t.UnixNano() {
			return
		}
		pause := unix.NsecToTimespec(int64(250 * time.Microsecond))
		_ = unix.Nanosleep(&pause, nil) // time.Sleep rounds up to a millisecond
	}
}
