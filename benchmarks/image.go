package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// packTrue writes to $1 a layer with the host's /bin/true and the libraries that it loads,
// so that every contender runs the same program.
const packTrue = `tar -chf "$1" -C / --mode=a+rX $(echo /bin/true; ldd /bin/true | grep -o '/[^ ]*') 2>/dev/null; chmod a+r "$1"`

// imageSuite times the start in an image that is unpacked already.
func imageSuite(l *lab) ([]result, error) {
	dir, err := l.folder("image", l.uid)
	if err != nil {
		return nil, err
	}
	if err := writeTrueImage(dir); err != nil {
		return nil, fmt.Errorf("make the image: %w", err)
	}
	inImage := func(name string, flags ...string) sandbox {
		return sandbox{name, false, func(l *lab, argv []string) (func() *exec.Cmd, error) {
			path, err := l.isolate()
			if err != nil {
				return nil, err
			}
			return prepareBare(l, slices.Concat([]string{path, "run", "--image", "oci:" + dir}, flags, []string{"--"}, argv))
		}}
	}
	sameRoot := sandbox{runc.name + ", same root", true, func(l *lab, argv []string) (func() *exec.Cmd, error) {
		return prepareRuncWith(l, argv, func(spec *specs.Spec) error {
			return exec.Command("tar", "-xf", dir+"/layer.tar", "-C", spec.Root.Path).Run()
		})
	}}
	plain := inImage("isolate --image")
	return l.compare(comparison{
		name: "/bin/true in an image", unit: "ms", rounds: 200, warmups: 3,
		contenders: l.contenders([]string{"/bin/true"}, wallTime, isolate, plain, inImage("isolate --image --as-root", "--as-root"), sameRoot),
		baseline:   isolate.name,
		target:     &target{Contender: plain.name, MaxRatio: 1.3},
	})
}

func writeTrueImage(dir string) error {
	if err := errors.Join(os.Chmod(dir, 0o755), exec.Command("sh", "-ec", packTrue, "sh", dir+"/layer.tar").Run()); err != nil {
		return err
	}
	layer, err := tarball.LayerFromFile(dir + "/layer.tar")
	if err != nil {
		return err
	}
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH})
	if err == nil {
		img, err = mutate.AppendLayers(img, layer)
	}
	if err != nil {
		return err
	}
	path, err := layout.Write(dir, empty.Index)
	if err == nil {
		err = path.AppendImage(img)
	}
	if err != nil {
		return err
	}
	return exec.Command("chmod", "-R", "a+rX", dir).Run()
}
