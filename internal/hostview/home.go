package hostview

import (
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// disposable are what tools make again by themselves, relative to the home.
var disposable = [...]string{
	".cache", ".npm", ".node-gyp", ".yarn", ".bun/install", ".pnpm-store", ".local/share/pnpm", ".config/configstore",
	"go/pkg", ".config/go/telemetry", ".cargo/registry", ".cargo/git", ".cargo/.package-cache", ".cargo/.package-cache-mutate",
	".cargo/.global-cache", ".rustup", ".m2/repository", ".m2/wrapper", ".gradle", ".java", ".conda", ".mamba", ".ccache", ".nuget", ".dotnet",
	".local/state/mise", ".local/share/uv", ".volta", ".pki", ".config/chromium/Crash Reports", ".wget-hsts", ".lesshst", ".viminfo", ".sudo_as_admin_successful",
}

// maxHomeEntries bounds the search, since commands decide what there is to search.
const maxHomeEntries = 2000

// LeftInHome lists the files in a private home that are no cache, and are not
// among the given ones that it started with. It enters no mount and closes home.
func LeftInHome(home *os.File, given []File) (paths []string) {
	budget := maxHomeEntries
	var walk func(dir *os.File, at string)
	walk = func(dir *os.File, at string) {
		defer dir.Close()
		entries, _ := dir.ReadDir(max(budget, 1)) // what cannot be listed cannot be named
		for _, e := range entries {
			rel := path.Join(at, e.Name())
			budget--
			if budget < 0 || slices.Contains(disposable[:], rel) || strings.HasSuffix(rel, "_history") || !e.IsDir() && !e.Type().IsRegular() {
				continue
			}
			fd, err := unix.Openat2(int(dir.Fd()), e.Name(), &unix.OpenHow{
				Flags:   unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC,
				Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
			})
			if errors.Is(err, unix.ENOSYS) { // inside another sandbox, where this one has no mounts
				fd, err = hostpath.OpenAt(int(dir.Fd()), e.Name(), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
			}
			switch {
			case errors.Is(err, unix.EXDEV):
			case err != nil:
				paths = append(paths, rel)
			case e.IsDir():
				walk(os.NewFile(uintptr(fd), rel), rel)
			default:
				i := slices.IndexFunc(given, func(g File) bool { return g.Path == rel })
				if i < 0 {
					unix.Close(fd)
				}
				if i < 0 || !Holds(os.NewFile(uintptr(fd), rel), given[i].Text) {
					paths = append(paths, rel)
				}
			}
		}
	}
	walk(home, "")
	slices.Sort(paths)
	return paths
}

// Holds reports whether f is a regular file with that text, and closes it.
func Holds(f *os.File, text string) bool {
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() != int64(len(text)) {
		return false
	}
	data, _ := io.ReadAll(io.LimitReader(f, int64(len(text))))
	return string(data) == text
}
