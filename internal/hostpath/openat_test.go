package hostpath

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOpeningByNamesAgreesWithTheKernel(t *testing.T) {
	way, _ := Resolve(t.TempDir())
	top := way.Path
	if err := errors.Join(os.Mkdir(top+"/dir", 0o755), os.WriteFile(top+"/dir/file", nil, 0o644), os.Symlink("dir", top+"/link"), os.Symlink("file", top+"/dir/link")); err != nil {
		t.Fatal(err)
	}
	dir, err := unix.Open(top, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(dir)
	inode := func(fd int, err error) (uint64, error) {
		var st unix.Stat_t
		if err == nil {
			err = errors.Join(unix.Fstat(fd, &st), unix.Close(fd))
		}
		return st.Ino, err
	}
	for _, name := range []string{"/", ".", "", "..", "dir", "dir/file", "dir/file/x", "dir/link", "link", "link/file", "missing/x", top + "/dir/file", top + "/link/file"} {
		for _, flags := range []int{unix.O_RDONLY, unix.O_PATH, unix.O_PATH | unix.O_NOFOLLOW, unix.O_PATH | unix.O_DIRECTORY, unix.O_DIRECTORY | unix.O_NOFOLLOW} {
			want, wantErr := inode(OpenAt(dir, name, flags))
			if got, err := inode(openByNames(dir, name, flags)); got != want || !errors.Is(err, wantErr) {
				t.Errorf("%q with flags %#o: inode %d, %v; want %d, %v", name, flags, got, err, want, wantErr)
			}
		}
	}
}
