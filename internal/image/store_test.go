package image

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/isolate/isolate/internal/image/imagetest"
)

func imageSaying(t *testing.T, text string) v1.Image {
	return imagetest.Image(t, []string{"A=1", "junk"}, layerOf(t, file("base", "shared")), layerOf(t, file("says", text)))
}

func wantSaying(t *testing.T, img *Image, err error, want string) {
	t.Helper()
	must(t, err)
	if got, _ := img.ReadFile("/says"); got != want {
		t.Errorf("%s says %q, want %q", img.Reference, got, want)
	}
}

func forPlatforms(t *testing.T) v1.ImageIndex {
	var index v1.ImageIndex = empty.Index
	for _, architecture := range []string{"s390x", runtime.GOARCH, "mips"} {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add:        imagetest.ImageFor(t, architecture, nil, layerOf(t, file("says", architecture))),
			Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}},
		})
	}
	return index
}

// serveRegistry returns a registry's address. Its requests go first to before, which
// reports whether it has answered.
func serveRegistry(t *testing.T, before func(http.ResponseWriter, *http.Request) bool) string {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	t.Setenv("HOME", t.TempDir())
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.UserAgent(), "isolate") || !before(w, r) {
			handler.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func push(t *testing.T, reference string, img remote.Taggable) {
	must(t, remote.Push(parse(t, reference).remote, img))
}

func TestEachKindOfReference(t *testing.T) {
	s, dir := newStore(t), t.TempDir()+"/with:colon"
	host := serveRegistry(t, func(http.ResponseWriter, *http.Request) bool { return false })
	one, two := imageSaying(t, "one"), imageSaying(t, "two")
	push(t, host+"/app:1", one)
	push(t, host+"/app:all", forPlatforms(t))
	push(t, host+"/app:zstd", imagetest.Image(t, nil, imagetest.Layer(t, imagetest.Tar(t, file("says", "zstd")), tarball.WithCompression(compression.ZStd))))
	push(t, host+"/app:foreign", imagetest.ImageFor(t, "s390x", nil, layerOf(t)))
	digest, err := one.Digest()
	must(t, err)
	path, err := layout.Write(dir, empty.Index)
	must(t, err)
	tagged := func(tag string) layout.Option { return layout.WithAnnotations(map[string]string{refName: tag}) }
	must(t, errors.Join(path.AppendImage(one, tagged("one")), path.AppendImage(two, tagged("two")), path.AppendIndex(forPlatforms(t), tagged("all"))))
	must(t, tarball.MultiWriteToFile(dir+"/both.tar", map[name.Tag]v1.Image{name.MustParseReference("a:1").(name.Tag): one, name.MustParseReference("example.com/b:2").(name.Tag): two}))

	for reference, want := range map[string]string{
		host + "/app:1": "one", host + "/app@" + digest.String(): "one", host + "/app:all": runtime.GOARCH, host + "/app:zstd": "zstd",
		"oci:" + dir + ":two": "two", "oci:" + dir + ":all": runtime.GOARCH, "docker-archive:" + dir + "/both.tar:example.com/b:2": "two",
	} {
		if _, err := s.Open(parse(t, reference)); !errors.Is(err, ErrNotStored) {
			t.Errorf("%s before its pull: %v", reference, err)
		}
		_, err := pull(t, s, reference)
		must(t, err)
		img, err := s.Open(parse(t, reference))
		wantSaying(t, img, err, want)
		img.Close()
	}
	for reference, want := range map[string]string{
		host + "/app:absent": "MANIFEST_UNKNOWN", host + "/app:foreign": "it is for linux/s390x",
		"oci:" + dir: "it has several images", "oci:" + dir + ":three": `no tag "three"`, "oci:" + dir + "/absent": "no such file",
		"docker-archive:" + dir + "/both.tar": "docker-archive:FILE:NAME", "docker-archive:" + dir: "not a regular file",
	} {
		_, err := pull(t, s, reference)
		wantError(t, err, want)
	}
}

func TestAnImageOnDiskThatChangesIsPulledAgain(t *testing.T) {
	s, reference := newStore(t), imagetest.Layout(t, imageSaying(t, "old"))
	img, err := pull(t, s, reference)
	wantSaying(t, img, err, "old")
	if len(img.Env) != 1 || img.Env[0] != "A=1" {
		t.Errorf("its variables: %q", img.Env)
	}
	newer := imagetest.Layout(t, imageSaying(t, "new"))
	must(t, errors.Join(os.Rename(reference[4:], t.TempDir()+"/old"), os.Rename(newer[4:], reference[4:])))
	if _, err := s.Open(parse(t, reference)); !errors.Is(err, ErrNotStored) {
		t.Errorf("got %v", err)
	}
}

func TestAColonDoesNotLeadOutOfAFolder(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"/..:", "/.:", "/:"} {
		if got := parse(t, layoutPrefix+dir+name).Path; got != dir+name {
			t.Errorf("%s is taken for %s", dir+name, got)
		}
	}
}

func TestEveryDigestIsChecked(t *testing.T) {
	img, other := imageSaying(t, "one"), imageSaying(t, "two")
	manifest, _ := img.Manifest()
	otherManifest, _ := other.Manifest()
	digest, _ := img.Digest()
	otherDigest, _ := other.Digest()
	for want, swap := range map[string][2]v1.Hash{
		"a manifest does not match":           {digest, otherDigest},
		"its config does not match":           {manifest.Config.Digest, otherManifest.Config.Digest},
		"layer 2: its content does not match": {manifest.Layers[1].Digest, otherManifest.Layers[1].Digest},
	} {
		s, dir, otherDir := newStore(t), imagetest.Layout(t, img)[4:], imagetest.Layout(t, other)[4:]
		blob := dir + "/blobs/sha256/" + swap[0].Hex
		must(t, os.Rename(otherDir+"/blobs/sha256/"+swap[1].Hex, blob))
		_, err := pull(t, s, "oci:"+dir)
		if err == nil || !strings.Contains(err.Error(), "may have") { // a longer blob is refused by its size
			wantError(t, err, want)
		}
		if records, _ := s.List(); len(records) > 0 {
			t.Errorf("stored: %v", records)
		}
	}

	// The header of gzip has a time, which is no part of the content.
	dir := imagetest.Layout(t, img)[4:]
	blob := dir + "/blobs/sha256/" + manifest.Layers[1].Digest.Hex
	data, err := os.ReadFile(blob)
	must(t, err)
	data[4]++
	must(t, os.WriteFile(blob, data, 0o644))
	_, err = pull(t, newStore(t), "oci:"+dir)
	wantError(t, err, "layer 2: its blob does not match")

	host := serveRegistry(t, func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.HasSuffix(r.URL.Path, manifest.Layers[1].Digest.Hex) {
			return false
		}
		_, _ = io.Copy(w, bytes.NewReader(data))
		return true
	})
	push(t, host+"/app", img)
	_, err = pull(t, newStore(t), host+"/app")
	wantError(t, err, "layer 2: ")
}

func TestADescriptionThatIsTooLargeIsRefused(t *testing.T) {
	archive := func(manifest, config string) string {
		path := t.TempDir() + "/image.tar"
		must(t, os.WriteFile(path, imagetest.Tar(t, file("manifest.json", manifest), file("config", config), file("layer", "")), 0o600))
		return archivePrefix + path
	}
	const manifest = `[{"Config": "config", "Layers": ["layer"]}]`
	padding := strings.Repeat(" ", maxDescription)
	for _, reference := range []string{archive(padding+manifest, "{}"), archive(manifest, padding+"{}")} {
		_, err := pull(t, newStore(t), reference)
		wantError(t, err, "larger than the limit of 8 MiB")
	}
	_, err := pull(t, newStore(t), archive(manifest, `{"config": {"Env": [`+strings.Repeat(`"A=1", `, maxVariables)+`"B=1"]}}`))
	wantError(t, err, "it sets 1001 variables, and the most is 1000")
}

func TestALayerInAnArchiveMayBeLargerThanADescription(t *testing.T) {
	stream := imagetest.Tar(t, file("large", strings.Repeat(" ", maxDescription)), file("says", "whole"))
	config := fmt.Sprintf(`{"rootfs": {"diff_ids": ["sha256:%x"]}}`, sha256.Sum256(stream))
	path := t.TempDir() + "/image.tar"
	must(t, os.WriteFile(path, imagetest.Tar(t,
		file("layer", string(stream)), file("config", config), file("manifest.json", `[{"Config": "config", "Layers": ["layer"]}]`)), 0o600))
	img, err := pull(t, newStore(t), archivePrefix+path)
	wantSaying(t, img, err, "whole")
}

func TestALayerFromAnotherServerIsRefused(t *testing.T) {
	img, err := mutate.Append(imageSaying(t, "one"), mutate.Addendum{Layer: layerOf(t), URLs: []string{"https://other.test/layer"}})
	must(t, err)
	_, err = pull(t, newStore(t), imagetest.Layout(t, img))
	wantError(t, err, "from another server")
}

func TestDockersLoginIsUsed(t *testing.T) {
	host := serveRegistry(t, func(w http.ResponseWriter, r *http.Request) bool {
		if _, password, _ := r.BasicAuth(); password == "made-up" {
			return false
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
		return true
	})
	push(t, host+"/app", imageSaying(t, "private"))
	_, err := pull(t, newStore(t), host+"/app")
	wantError(t, err, "docker login "+host)
	config := fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, base64.StdEncoding.EncodeToString([]byte("user:made-up")))
	must(t, os.WriteFile(os.Getenv("DOCKER_CONFIG")+"/config.json", []byte(config), 0o600))
	img, err := pull(t, newStore(t), host+"/app")
	wantSaying(t, img, err, "private")
}

type countingTransport struct{ calls int }

func (c *countingTransport) RoundTrip(*http.Request) (*http.Response, error) {
	c.calls++
	return nil, io.EOF
}

func TestPlainHTTPIsOnlyForTheLoopback(t *testing.T) {
	for url, want := range map[string]int{"https://example.com/": 1, "http://127.0.0.1:5000/": 1, "http://localhost/": 1, "http://10.0.0.1/": 0, "http://127.0.0.1.example.com/": 0} {
		inner := new(countingTransport)
		_, _ = onlyTLS{inner}.RoundTrip(httptest.NewRequest(http.MethodGet, url, nil)) //nolint:bodyclose // there is no response
		if inner.calls != want {
			t.Errorf("%s: %d requests, want %d", url, inner.calls, want)
		}
	}
}

func TestLayersAreFetchedOnceAndFreedWhenUnused(t *testing.T) {
	var fetched atomic.Int32
	one, two := imageSaying(t, "one"), imageSaying(t, "two")
	manifest, _ := one.Manifest()
	host := serveRegistry(t, func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, manifest.Layers[0].Digest.Hex) {
			fetched.Add(1)
		}
		return false
	})
	push(t, host+"/one", one)
	push(t, host+"/two", two)
	s := newStore(t)
	wantLayers := func(want int) {
		t.Helper()
		_, err := s.Sweep()
		must(t, err)
		layers, _ := os.ReadDir(s.dir + "/layers")
		if work, _ := os.ReadDir(s.dir + "/work"); len(layers) != want || len(work) > 0 {
			t.Errorf("%d layers and %d work folders, want %d and none", len(layers), len(work), want)
		}
	}
	first, err := pull(t, s, host+"/one")
	must(t, err)
	second, err := pull(t, s, host+"/two")
	must(t, err)
	second.Close()
	if fetched.Load() != 1 {
		t.Errorf("the shared layer was fetched %d times", fetched.Load())
	}
	must(t, os.MkdirAll(s.dir+"/work/killed/tree", 0o700))
	must(t, s.Remove(parse(t, host+"/one:latest")))
	wantLayers(3)
	wantSaying(t, first, nil, "one")
	first.Close()
	wantLayers(2)
	must(t, s.Remove(parse(t, host+"/two")))
	wantLayers(0)
	if _, err := s.OpenRecord(first.Record); !errors.Is(err, ErrNotStored) {
		t.Errorf("an image that was freed: %v", err)
	}
}

func TestPullsAndSweepsMayRunAtOnce(t *testing.T) {
	s, reference := newStore(t), parse(t, imagetest.Layout(t, imageSaying(t, "one")))
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for range 3 {
				img, err := s.Pull(context.Background(), reference, func(Progress) {})
				if err != nil {
					t.Error(err)
					return
				}
				_ = s.Remove(reference) // another may have been first
				_, err = s.Sweep()
				if got, _ := img.ReadFile("/says"); got != "one" || err != nil {
					t.Errorf("it says %q after a sweep: %v", got, err)
				}
				img.Close()
			}
		})
	}
	all.Wait()
}
