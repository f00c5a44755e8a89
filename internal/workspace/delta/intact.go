package delta

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/workspace"
)

// damaged is the error for a delta that cannot be merged, and whose files can still be saved.
func (d *Delta) damaged(file, how string) error {
	return fmt.Errorf("its %s is %s, so it cannot be merged\n  copy what you need from %s, then: isolate delta discard %s", file, how, d.Upper(), d.id)
}

// holdsWrites reports whether a delta without a manifest has anything of a command's. If
// not, it was being made or being removed.
func (d *Delta) holdsWrites() bool {
	if d.has(discardedFile) {
		return false
	}
	written, _ := os.ReadDir(d.Upper()) // without the folder, nothing was written
	return len(written) > 0 || d.sealed()
}

// CheckIntact returns an error if a new delta's folders went away while its sandbox ran.
// It restores the manifest if only that is missing.
func (d *Delta) CheckIntact() error {
	switch {
	case unix.Access(d.Upper(), unix.F_OK) != nil:
		return fmt.Errorf("the sandbox's writes are lost: %s was removed or moved during the run", d.Upper())
	case !d.has("."):
		return fmt.Errorf("the sandbox's writes cannot be merged: %s was removed or moved during the run; the files are in %s", d.dir, d.Upper())
	case !d.has(manifestFile):
		return store(d, manifestFile, d.manifest)
	}
	return nil
}

// WrittenSince reports whether anything may have been written to the upper layer since t.
func (d *Delta) WrittenSince(t time.Time) (written bool) {
	const tick = 10 * time.Millisecond // the most that the clock which stamps files lags by
	_ = filepath.WalkDir(d.Upper(), func(name string, _ fs.DirEntry, err error) error {
		var st unix.Stat_t
		if err != nil || name != d.Upper() && (unix.Lstat(name, &st) != nil || stampedAfter(&st, t.Add(-tick))) {
			written = true
			return fs.SkipAll
		}
		return nil
	})
	return written
}

func checksum(data []byte) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE(data)) }

// loadBaseline refuses a baseline that is not whole, which would hide conflicts.
func (d *Delta) loadBaseline() (map[workspace.Key]bool, error) {
	keys, err := os.ReadFile(filepath.Join(d.dir, baselineFile))
	switch {
	case os.IsNotExist(err):
		return nil, fmt.Errorf("delta %s: %w", d.id, d.damaged(baselineFile, "missing"))
	case err != nil:
		return nil, err
	// Older deltas have no checksum. Even an empty workspace has two keys, for its top folder.
	case len(keys) < 16 || len(keys)%8 != 0 || d.BaselineSum != "" && d.BaselineSum != checksum(keys):
		return nil, fmt.Errorf("delta %s: %w", d.id, d.damaged(baselineFile, "damaged"))
	}
	baseline := make(map[workspace.Key]bool, len(keys)/8)
	for ; len(keys) > 0; keys = keys[8:] {
		baseline[workspace.Key(binary.LittleEndian.Uint64(keys))] = true
	}
	return baseline, nil
}
