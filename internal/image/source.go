package image

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// source is an image whose description has been checked, and whose layers are still to come.
type source struct {
	config *v1.ConfigFile
	// id is the digest of the config, which has the digests of all the layers.
	id     v1.Hash
	layers []sourceLayer // lowest first
}

type sourceLayer struct {
	v1.Layer
	// content is the digest of the tar stream. blob describes its compressed form, and is
	// empty in an archive of Docker's, which has no record of that.
	content v1.Hash
	blob    v1.Descriptor
}

// describe fetches and checks all of an image but its layers.
func describe(ctx context.Context, r Reference, limits limits) (*source, error) {
	var img v1.Image
	var err error
	switch r.prefix {
	case layoutPrefix:
		img, err = fromLayout(r)
	case archivePrefix:
		img, err = fromArchive(r)
	default:
		img, err = fromRegistry(ctx, r)
	}
	if err != nil {
		return nil, err
	}
	manifest := new(v1.Manifest)
	if r.prefix != archivePrefix {
		if manifest, err = img.Manifest(); err == nil {
			err = checkManifest(r, manifest, limits)
		}
		if err != nil {
			return nil, err
		}
	}
	s := new(source)
	text, err := img.RawConfigFile()
	if err == nil {
		s.id, _, err = v1.SHA256(bytes.NewReader(text))
	}
	if err != nil {
		return nil, err
	}
	if r.prefix != archivePrefix && s.id != manifest.Config.Digest {
		return nil, errMismatch("its config", manifest.Config.Digest)
	}
	if s.config, err = v1.ParseConfigFile(bytes.NewReader(text)); err != nil {
		return nil, fmt.Errorf("its config: %w", err)
	}
	if count := len(s.config.Config.Env); count > maxVariables {
		return nil, fmt.Errorf("it sets %d variables, and the most is %d", count, maxVariables)
	}
	if p := s.config.Platform(); p != nil && !runsHere(p) {
		return nil, fmt.Errorf("it is for %s, and this host is linux/%s", p, runtime.GOARCH)
	}
	return s, s.listLayers(img, manifest.Layers, limits)
}

func (s *source) listLayers(img v1.Image, blobs []v1.Descriptor, limits limits) error {
	contents := s.config.RootFS.DiffIDs
	if len(contents) == 0 || len(contents) > limits.layers {
		return fmt.Errorf("it has %d layers, and must have from 1 to %d", len(contents), limits.layers)
	}
	layers, err := img.Layers()
	if err != nil {
		return err
	}
	if len(layers) != len(contents) {
		return fmt.Errorf("it has %d layers, but its config lists %d", len(layers), len(contents))
	}
	for i, content := range contents {
		if content.Algorithm != "sha256" {
			return fmt.Errorf("layer %d has no SHA-256 digest", i+1)
		}
		s.layers = append(s.layers, sourceLayer{Layer: layers[i], content: content})
		if len(blobs) > 0 {
			s.layers[i].blob = blobs[i]
		}
	}
	return nil
}

func runsHere(p *v1.Platform) bool {
	return cmp.Or(p.OS, "linux") == "linux" && cmp.Or(p.Architecture, runtime.GOARCH) == runtime.GOARCH
}

func errMismatch(what string, want v1.Hash) error {
	return fmt.Errorf("%s does not match its digest %s", what, want)
}

// checkManifest refuses, before anything large is fetched, what cannot be within the limits.
func checkManifest(r Reference, m *v1.Manifest, limits limits) error {
	if m.Config.Size > maxDescription {
		return fmt.Errorf("its config has %d bytes, and the most is %d", m.Config.Size, maxDescription)
	}
	if err := r.checkBlob(m.Config.Digest, maxDescription); err != nil {
		return err
	}
	left := limits.bytes
	for i, blob := range m.Layers {
		switch {
		case len(blob.URLs) > 0:
			// Otherwise an image could have isolate send a request to any address.
			return fmt.Errorf("layer %d is to be fetched from another server, which is not supported", i+1)
		case blob.Size < 0 || blob.Size > left:
			return limits.errTooLarge()
		}
		if err := r.checkBlob(blob.Digest, blob.Size); err != nil {
			return err
		}
		left -= blob.Size
	}
	return nil
}

// checkBlob makes sure that a file of a layout can be read to its end.
func (r Reference) checkBlob(digest v1.Hash, most int64) error {
	if r.prefix != layoutPrefix {
		return nil
	}
	return checkFile(r.Path+"/blobs/"+digest.Algorithm+"/"+digest.Hex, most)
}

func checkFile(path string, most int64) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", path)
	case info.Size() > most:
		return fmt.Errorf("%s has %d bytes, and may have %d", path, info.Size(), most)
	}
	return nil
}

// refName is the annotation that holds an image's tag in a layout.
const refName = "org.opencontainers.image.ref.name"

func fromLayout(r Reference) (v1.Image, error) {
	if err := checkFile(r.Path+"/index.json", maxDescription); err != nil {
		return nil, err
	}
	index, err := layout.ImageIndexFromPath(r.Path)
	// Digests rule out a loop of indexes, since each is checked before it is read.
	for tag := r.tag; err == nil; tag = "" {
		var chosen v1.Descriptor
		if chosen, err = choose(index, tag); err == nil {
			err = r.verifyDescription(chosen.Digest)
		}
		if err != nil {
			break
		}
		if !chosen.MediaType.IsIndex() {
			return index.Image(chosen.Digest)
		}
		index, err = index.ImageIndex(chosen.Digest)
	}
	return nil, err
}

func (r Reference) verifyDescription(want v1.Hash) error {
	if err := r.checkBlob(want, maxDescription); err != nil {
		return err
	}
	blob, err := layout.Path(r.Path).Blob(want)
	if err != nil {
		return err
	}
	defer blob.Close()
	got, _, err := v1.SHA256(blob)
	if err == nil && got != want {
		err = errMismatch("a manifest", want)
	}
	return err
}

// choose returns the entry of an index that is for this host, and has the tag if one is given.
func choose(index v1.ImageIndex, tag string) (v1.Descriptor, error) {
	listed, err := index.IndexManifest()
	if err != nil {
		return v1.Descriptor{}, fmt.Errorf("its index: %w", err)
	}
	var fitting []v1.Descriptor
	var tags []string
	for _, entry := range listed.Manifests {
		if entry.Platform != nil && !runsHere(entry.Platform) {
			continue
		}
		if own := entry.Annotations[refName]; own != "" && !slices.Contains(tags, own) {
			tags = append(tags, own)
		}
		if tag == "" || entry.Annotations[refName] == tag {
			fitting = append(fitting, entry)
		}
	}
	switch {
	case len(fitting) == 0 && len(tags) == 0 && tag == "":
		return v1.Descriptor{}, fmt.Errorf("it has no image for linux/%s", runtime.GOARCH)
	case len(fitting) == 0:
		return v1.Descriptor{}, fmt.Errorf("it has no tag %q for linux/%s, but these: %.200q", tag, runtime.GOARCH, tags)
	case tag == "" && len(tags) > 1:
		return v1.Descriptor{}, fmt.Errorf("it has several images: %.200q\n  choose one with: oci:DIR:TAG", tags)
	}
	return fitting[0], nil
}

func fromArchive(r Reference) (v1.Image, error) {
	if err := checkFile(r.Path, math.MaxInt64); err != nil {
		return nil, err
	}
	var tag *name.Tag
	if r.tag != "" {
		parsed, err := name.NewTag(r.tag)
		if err != nil {
			return nil, err
		}
		tag = &parsed
	}
	// The library opens the archive anew for each file, and holds the manifest and the config
	// in memory. It has read both when it returns, and the layers come later.
	most := int64(maxDescription)
	img, err := tarball.Image(func() (io.ReadCloser, error) {
		f, err := os.Open(r.Path)
		return &boundedFile{f, most}, err
	}, tag)
	most = math.MaxInt64
	if err != nil && !errors.Is(err, errLongDescription) {
		err = fmt.Errorf("%w\n  it must be what `docker save` writes, not compressed; choose one of several images with: docker-archive:FILE:NAME", err)
	}
	return img, err
}

var errLongDescription = errors.New("its manifest or its config is larger than the limit of 8 MiB")

// boundedFile fails once left bytes have been read. What a seek skips does not count.
type boundedFile struct {
	io.ReadSeekCloser
	left int64
}

func (f *boundedFile) Read(data []byte) (int, error) {
	if f.left <= 0 {
		return 0, errLongDescription
	}
	n, err := f.ReadSeekCloser.Read(data[:min(int64(len(data)), f.left)])
	f.left -= int64(n)
	return n, err
}

func fromRegistry(ctx context.Context, r Reference) (v1.Image, error) {
	img, err := remote.Image(r.remote,
		remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithUserAgent("isolate"),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}), remote.WithTransport(onlyTLS{remote.DefaultTransport}))
	if refusal, ok := errors.AsType[*transport.Error](err); ok && (refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden) {
		err = fmt.Errorf("%w\n  check the name, or log in with: docker login %s", err, r.remote.Context().RegistryStr())
	}
	return img, err
}

// onlyTLS refuses plain HTTP but on the loopback. The library would fall back to it for
// every private address, and send the user's login.
type onlyTLS struct{ http.RoundTripper }

func (t onlyTLS) RoundTrip(r *http.Request) (*http.Response, error) {
	host := r.URL.Hostname()
	if addr, _ := netip.ParseAddr(host); r.URL.Scheme != "https" && !addr.IsLoopback() && !strings.EqualFold(host, "localhost") {
		return nil, errors.New("plain HTTP is used only with a registry on the loopback")
	}
	return t.RoundTripper.RoundTrip(r)
}
