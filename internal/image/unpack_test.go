package image

import (
	"archive/tar"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/image/imagetest"
)

type entry = imagetest.Entry

var (
	file, folder      = imagetest.File, imagetest.Folder
	symlink, hardLink = imagetest.Symlink, imagetest.HardLink
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStore(t testing.TB) *Store { return &Store{dir: t.TempDir() + "/store", limits: defaultLimits} }

func layerOf(t testing.TB, entries ...entry) v1.Layer {
	return imagetest.Layer(t, imagetest.Tar(t, entries...))
}

func parse(t testing.TB, text string) Reference {
	r, err := Parse(text)
	must(t, err)
	return r
}

func pull(t testing.TB, s *Store, reference string) (*Image, error) {
	img, err := s.Pull(t.Context(), parse(t, reference), func(Progress) {})
	t.Cleanup(img.Close)
	return img, err
}

func pullLayers(t testing.TB, s *Store, layers ...v1.Layer) (*Image, error) {
	return pull(t, s, imagetest.Layout(t, imagetest.Image(t, nil, layers...)))
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

// checkHarmless wants nothing privileged in a tree, and no hard link out of it.
func checkHarmless(t testing.TB, root string) {
	names := map[uint64]int{}
	links := map[uint64]int{}
	must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		var st unix.Stat_t
		if err != nil || unix.Lstat(path, &st) != nil {
			return err
		}
		kind := st.Mode & unix.S_IFMT
		isDeletion := kind == unix.S_IFCHR && st.Rdev == 0
		if st.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 || kind != unix.S_IFREG && kind != unix.S_IFDIR && kind != unix.S_IFLNK && !isDeletion {
			t.Errorf("%s has the mode %o", path, st.Mode)
		}
		list := make([]byte, 4096)
		n, _ := unix.Llistxattr(path, list)
		for name := range strings.FieldsFuncSeq(string(list[:max(n, 0)]), func(r rune) bool { return r == 0 }) {
			if name != "user.overlay.opaque" && name != "security.selinux" {
				t.Errorf("%s has the attribute %s", path, name)
			}
		}
		if kind != unix.S_IFDIR {
			names[st.Ino], links[st.Ino] = names[st.Ino]+1, int(st.Nlink)
		}
		return nil
	}))
	for inode, count := range links {
		if names[inode] != count {
			t.Errorf("a file has %d names, and only %d are in the layer", count, names[inode])
		}
	}
}

func TestNoLayerTouchesAnythingOutside(t *testing.T) {
	outside := t.TempDir()
	up := strings.Repeat("../", 20) + outside[1:]
	for name, entries := range map[string][]entry{
		"dots":                        {file(up+"/victim", "x"), file(up+"/new", "x")},
		"an absolute name":            {file(outside+"/victim", "x")},
		"an absolute symlink":         {symlink("out", outside), file("out/victim", "x"), folder("out/new")},
		"a relative symlink":          {symlink("out", up), file("out/victim", "x")},
		"a chain of symlinks":         {symlink("a", "b/.."), symlink("b", up+"/deep"), file("a/victim", "x")},
		"a file over a symlink":       {symlink("v", outside+"/victim"), file("v", "x")},
		"a folder over a symlink":     {symlink("v", outside), folder("v"), file("v/victim", "x")},
		"a folder that turns symlink": {folder("v"), symlink("v", outside)},
		"a hard link":                 {hardLink("v", outside+"/victim")},
		"a hard link with dots":       {hardLink("v", up+"/victim")},
		"a hard link via a symlink":   {symlink("out", outside), hardLink("v", "out/victim")},
		"a hard link to a symlink":    {symlink("s", outside+"/victim"), hardLink("v", "s")},
		"a deletion via a symlink":    {symlink("out", outside), file("out/.wh.victim", ""), file("out/.wh.new", "")},
		"an opaque symlink":           {symlink("out", outside), file("out/.wh..wh..opq", ""), file(".wh.out", "")},
		"a deletion of the parent":    {file(".wh...", "")},
	} {
		t.Run(name, func(t *testing.T) {
			must(t, os.WriteFile(outside+"/victim", []byte("made up"), 0o600))
			state := func() (all [2]unix.Stat_t) {
				must(t, unix.Lstat(outside, &all[0]))
				must(t, unix.Lstat(outside+"/victim", &all[1]))
				return all
			}
			before, s := state(), newStore(t)
			_, _ = pullLayers(t, s, layerOf(t, entries...)) // it may be refused or unpacked
			if state() != before {
				t.Error("the layer has changed something outside")
			}
			checkHarmless(t, s.dir)
			if left, _ := os.ReadDir(s.dir + "/work"); len(left) > 0 {
				t.Errorf("left over: %v", left)
			}
		})
	}
}

func TestWhatIsPrivilegedIsDropped(t *testing.T) {
	setuid, shut, device := file("setuid", "x"), folder("shut"), entry{Header: tar.Header{Typeflag: tar.TypeChar, Name: "null", Devmajor: 1, Devminor: 3}}
	setuid.Mode, setuid.Uid, shut.Mode = 0o6111, 7, 0o3000
	shut.PAXRecords = map[string]string{"SCHILY.xattr.user.overlay.redirect": "/etc"}
	fifo := entry{Header: tar.Header{Typeflag: tar.TypeFifo, Name: "fifo"}}
	img, err := pullLayers(t, newStore(t), layerOf(t, setuid, shut, file("shut/inner", "x"), device, fifo))
	must(t, err)
	checkHarmless(t, img.Folders[0])
	for name, want := range map[string]uint32{"setuid": unix.S_IFREG | 0o711, "shut": unix.S_IFDIR | 0o1700, "null": 0, "fifo": 0} {
		var st unix.Stat_t
		_ = unix.Lstat(img.Folders[0]+"/"+name, &st)
		if st.Mode != want || want != 0 && int(st.Uid) != os.Geteuid() {
			t.Errorf("%s has mode %o and owner %d, want mode %o", name, st.Mode, st.Uid, want)
		}
	}
}

func TestLimitsAreForAllLayersTogether(t *testing.T) {
	big := func(name string) v1.Layer { return layerOf(t, file(name, strings.Repeat("x", 6000))) }
	few := func(name string) v1.Layer { return layerOf(t, file(name+"/a/b/c/d/e", "")) }
	for want, layers := range map[string][]v1.Layer{
		"larger than the limit":           {big("a"), big("b")},
		"more than the limit of 10 files": {few("a"), few("b")},
		"must have from 1 to 2":           {layerOf(t), layerOf(t), layerOf(t)},
	} {
		s := newStore(t)
		s.limits = limits{layers: 2, bytes: 10000, files: 10}
		_, err := pullLayers(t, s, layers[0])
		must(t, err)
		_, err = pullLayers(t, s, layers...)
		wantError(t, err, want)
	}
}

func TestAHugeFileIsRefusedByItsHeader(t *testing.T) {
	var header strings.Builder
	must(t, tar.NewWriter(&header).WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: "huge", Size: 1 << 50}))
	_, err := pullLayers(t, newStore(t), imagetest.Layer(t, []byte(header.String())))
	wantError(t, err, "larger than the limit of 32 GiB")
}

func FuzzUnpack(f *testing.F) {
	f.Add(imagetest.Tar(f, symlink("a", "../.."), file("a/b", "x"), hardLink("c", "b"), file(".wh.d", ""), folder("d")))
	f.Add(imagetest.Tar(f, folder("a"), file("a/.wh..wh..opq", ""), file("../b", "x")))
	f.Fuzz(func(t *testing.T, stream []byte) {
		top := t.TempDir()
		u := &unpacker{root: top + "/a/b/c/tree", limits: limits{bytes: 1 << 20, files: 100}}
		must(t, os.MkdirAll(u.root, 0o755))
		if strings.HasPrefix(string(stream), "\x1f\x8b") || strings.HasPrefix(string(stream), "\x28\xb5") {
			return // the library would take it for compressed
		}
		_ = u.unpack(t.Context(), sourceLayer{Layer: imagetest.Layer(t, stream)}, func(int64) {}) // the digest is wrong in any case
		checkHarmless(t, u.root)
		for dir := filepath.Dir(u.root); dir != filepath.Dir(top); dir = filepath.Dir(dir) {
			if entries, _ := os.ReadDir(dir); len(entries) != 1 {
				t.Errorf("%s holds %v", dir, entries)
			}
		}
	})
}
