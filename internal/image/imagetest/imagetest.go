// Package imagetest makes images for tests.
package imagetest

import (
	"archive/tar"
	"bytes"
	"io"
	"runtime"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Entry is a member of a layer.
type Entry struct {
	tar.Header
	Content string
}

// File returns a regular file that anyone may run.
func File(name, content string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o755, Size: int64(len(content))}, content}
}

// Folder returns a folder.
func Folder(name string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}}
}

// Symlink returns a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}}
}

// HardLink returns a hard link.
func HardLink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target, Mode: 0o777}}
}

// Tar returns the stream of a layer.
func Tar(t testing.TB, entries ...Entry) []byte {
	t.Helper()
	var stream bytes.Buffer
	w := tar.NewWriter(&stream)
	for _, e := range entries {
		check(t, w.WriteHeader(&e.Header))
		_, err := io.WriteString(w, e.Content)
		check(t, err)
	}
	check(t, w.Close())
	return stream.Bytes()
}

// Layer returns the layer that a stream holds.
func Layer(t testing.TB, stream []byte, options ...tarball.LayerOption) v1.Layer {
	t.Helper()
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(stream)), nil }, options...)
	check(t, err)
	return layer
}

// Image returns an image for this host, with its layers given lowest first.
func Image(t testing.TB, env []string, layers ...v1.Layer) v1.Image {
	t.Helper()
	return ImageFor(t, runtime.GOARCH, env, layers...)
}

// ImageFor is [Image] for an architecture.
func ImageFor(t testing.TB, architecture string, env []string, layers ...v1.Layer) v1.Image {
	t.Helper()
	config := &v1.ConfigFile{OS: "linux", Architecture: architecture, Config: v1.Config{Env: env}, RootFS: v1.RootFS{Type: "layers"}}
	img, err := mutate.ConfigFile(empty.Image, config)
	check(t, err)
	img, err = mutate.AppendLayers(img, layers...)
	check(t, err)
	return img
}

// Layout writes an image to a new folder, and returns its reference.
func Layout(t testing.TB, img v1.Image) string {
	t.Helper()
	dir := t.TempDir()
	path, err := layout.Write(dir, empty.Index)
	check(t, err)
	check(t, path.AppendImage(img))
	return "oci:" + dir
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
