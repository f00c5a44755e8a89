package image

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"path/filepath"
	"strings"

	"github.com/containerd/containerd/v2/pkg/archive"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"golang.org/x/sys/unix"
)

// limits bound one image, all its layers together.
type limits struct {
	layers       int
	bytes, files int64
}

const (
	// maxDescription bounds an index, a manifest or a config.
	maxDescription = 8 << 20
	// maxVariables bounds an image's Env, which every start goes through.
	maxVariables = 1000
	// bytesPerName is the mean length of path that the limit on files allows for. The
	// unpacker keeps every path in memory, so a longer one counts as several files.
	bytesPerName = 256
)

// defaultLimits has Docker's own limit on layers.
var defaultLimits = limits{layers: 127, bytes: 32 << 30, files: 2_000_000}

func (l limits) errTooLarge() error {
	return fmt.Errorf("it is larger than the limit of %g GiB", float64(l.bytes)/(1<<30))
}

// Size is how much a layer or an image holds.
type Size struct {
	Bytes int64 `json:"bytes"`
	Files int64 `json:"files"`
}

func (s Size) plus(other Size) Size { return Size{s.Bytes + other.Bytes, s.Files + other.Files} }

func (l limits) check(s Size) error {
	switch {
	case s.Bytes < 0 || s.Bytes > l.bytes:
		return l.errTooLarge()
	case s.Files > l.files:
		return fmt.Errorf("it has more than the limit of %d files", l.files)
	}
	return nil
}

// layerFacts are kept beside an unpacked layer.
type layerFacts struct {
	Size
	// HidesAll is set if the layer's root is opaque, which overlayfs would not heed.
	HidesAll bool `json:"hides_all,omitempty"`
}

// unpacker unpacks one layer.
type unpacker struct {
	root   string
	limits limits
	// before is the size of the layers beneath.
	before  Size
	facts   layerFacts
	folders map[string]bool
}

// unpack writes a layer to u.root, and checks both its digests. It calls progress with
// the bytes of the blob that it has read.
func (u *unpacker) unpack(ctx context.Context, l sourceLayer, progress func(int64)) error {
	blob, content := &digester{Hash: sha256.New(), progress: progress}, &digester{Hash: sha256.New()}
	layer := l.Layer
	if l.blob.Digest != (v1.Hash{}) {
		layer, _ = partial.CompressedToLayer(observedLayer{layer, blob}) // it cannot fail
	} else {
		content.progress = progress
	}
	stream, err := layer.Uncompressed()
	if err != nil {
		return err
	}
	defer stream.Close()
	// Headers and padding are not files, but must not be endless either.
	const overheadPerFile = 2048
	observed := io.TeeReader(io.LimitReader(stream, u.limits.bytes+overheadPerFile*u.limits.files), content)

	u.folders = map[string]bool{"/": true}
	_, err = archive.Apply(ctx, u.root, observed,
		archive.WithFilter(u.disarm), archive.WithConvertWhiteout(u.convertWhiteout), archive.WithNoSameOwner())
	if err == nil {
		_, err = io.Copy(io.Discard, observed)
	}
	switch {
	case err != nil:
		return err
	case content.digest() != l.content:
		return errMismatch("its content", l.content)
	case l.blob.Digest != v1.Hash{} && blob.digest() != l.blob.Digest:
		return errMismatch("its blob", l.blob.Digest)
	}
	return nil
}

// disarm counts an entry before it is written, and takes from it all that is privileged.
func (u *unpacker) disarm(h *tar.Header) (keep bool, err error) {
	// An attribute could be a file capability, or an instruction to overlayfs.
	h.PAXRecords, h.Xattrs = nil, nil //nolint:staticcheck // the reader fills in the deprecated field too
	// Commands own every file and have no capability, so the owner needs what root would have.
	h.Mode = h.Mode&(unix.S_ISVTX|0o777) | 0o600
	if h.Typeflag == tar.TypeDir {
		h.Mode |= 0o100
	}
	path := filepath.Join("/", h.Name)
	u.facts.Bytes += h.Size
	u.facts.Files += 1 + int64(len(path)/bytesPerName)
	// Folders on the way are made without an entry of their own.
	for dir := filepath.Dir(path); !u.folders[dir] && len(dir) < unix.PathMax; dir = filepath.Dir(dir) {
		u.folders[dir] = true
		u.facts.Files += 1 + int64(len(dir)/bytesPerName)
	}
	if h.Typeflag == tar.TypeDir {
		u.folders[path] = true
	}
	isSpecial := h.Typeflag == tar.TypeChar || h.Typeflag == tar.TypeBlock || h.Typeflag == tar.TypeFifo
	// Old versions of Docker wrote a deletion as a device.
	return !isSpecial || strings.HasPrefix(filepath.Base(path), whiteoutPrefix), u.limits.check(u.before.plus(u.facts.Size))
}

// The names by which a layer deletes a file of the layers beneath, or all in a folder.
const whiteoutPrefix, opaqueName = ".wh.", ".wh..wh..opq"

// convertWhiteout writes a deletion as a rootless overlay reads it. The folder of path
// has no symlinks.
func (u *unpacker) convertWhiteout(h *tar.Header, path string) (isFile bool, err error) {
	dir, base := filepath.Dir(path), filepath.Base(path)
	deleted, isWhiteout := strings.CutPrefix(base, whiteoutPrefix)
	switch {
	case !isWhiteout && h.Typeflag == tar.TypeDir && typeOf(path) == unix.S_IFCHR:
		// The layer has deleted a folder, and now makes it anew.
		return true, errors.Join(unix.Unlink(path), unix.Mkdir(path, 0o700), makeOpaque(path))
	case !isWhiteout:
		return true, nil
	case base == opaqueName && dir == u.root:
		u.facts.HidesAll = true
		return false, nil
	case base == opaqueName:
		return false, makeOpaque(dir)
	}
	// A deletion applies only to the layers beneath, so this layer's own file stays.
	switch path = filepath.Join(dir, deleted); typeOf(path) {
	case 0:
		return false, unix.Mknod(path, unix.S_IFCHR, 0)
	case unix.S_IFDIR:
		return false, makeOpaque(path)
	}
	return false, nil
}

// typeOf returns the type bits of a file's mode, or 0 if there is no such file.
func typeOf(path string) uint32 {
	var st unix.Stat_t
	_ = unix.Lstat(path, &st) // st then stays empty
	return st.Mode & unix.S_IFMT
}

// makeOpaque has a folder hide those of its name in the layers beneath.
func makeOpaque(dir string) error {
	err := unix.Lsetxattr(dir, "user.overlay.opaque", []byte("y"), 0)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return errors.New("the store's filesystem has no extended attributes\n  name a folder on another in XDG_CACHE_HOME")
	}
	return err
}

// digester hashes and counts what is written to it.
type digester struct {
	hash.Hash
	count    int64
	progress func(int64)
}

func (d *digester) Write(data []byte) (int, error) {
	d.count += int64(len(data))
	if d.progress != nil {
		d.progress(d.count)
	}
	return d.Hash.Write(data)
}

func (d *digester) digest() v1.Hash {
	return v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(d.Sum(nil))}
}

// observedLayer copies a layer's blob to a writer as it is read.
type observedLayer struct {
	v1.Layer
	observer io.Writer
}

func (l observedLayer) Compressed() (io.ReadCloser, error) {
	blob, err := l.Layer.Compressed()
	return struct {
		io.Reader
		io.Closer
	}{io.TeeReader(blob, l.observer), blob}, err
}
