package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// A kind is a sort of sandbox, each of which has its own things to clean up.
type kind struct {
	name string
	args []string
	// withoutMounts is set for one that cannot have a delta.
	withoutMounts bool
}

// image is the folder of an OCI layout. It is outside the one that is searched for leftovers.
func (s *site) image() string { return filepath.Dir(s.dir) + "/image" }

// kinds returns them all, and prepares what they need.
func (s *site) kinds() ([]kind, error) {
	image := s.image()
	return []kind{
		{name: "plain"},
		{name: "Landlock", args: []string{"--backend", "landlock"}, withoutMounts: true},
		{name: "mask", args: []string{"--mask", "secret"}},
		{name: "credential", args: []string{"--credential", "STRESS_TOKEN=api.example.test"}},
		{name: "image", args: []string{"--image", "oci:" + image}},
		{name: "root in an image", args: []string{"--image", "oci:" + image, "--as-root"}},
	}, errors.Join(os.Setenv("STRESS_TOKEN", "made-up-for-the-stress-trial"), writeImage(image))
}

// writeImage writes an OCI layout of the host's BusyBox, which must be linked statically.
func writeImage(dir string) error {
	program, err := os.ReadFile("/bin/busybox")
	if err != nil {
		return err
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range []string{"sh", "sleep", "setsid", "dd"} {
		err = errors.Join(err, w.WriteHeader(&tar.Header{Name: "bin/" + name, Typeflag: tar.TypeSymlink, Linkname: "busybox"}))
	}
	err = errors.Join(err, w.WriteHeader(&tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(program))}))
	_, writeErr := w.Write(program)
	if err := errors.Join(err, writeErr, w.Close()); err != nil {
		return err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil })
	if err != nil {
		return err
	}
	image, err := mutate.AppendLayers(empty.Image, layer)
	if err != nil {
		return err
	}
	path, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	return path.AppendImage(image)
}
