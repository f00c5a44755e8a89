package warm

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"path/filepath"
	"testing"
)

func archiveOf(t testing.TB, headers ...tar.Header) []byte {
	t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, header := range headers {
		err := w.WriteHeader(&header)
		if _, writeErr := w.Write(make([]byte, header.Size)); errors.Join(err, writeErr, w.Flush()) != nil {
			t.Fatal(err, writeErr)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestAnArchiveHoldsOnlyFilesFoldersAndLinks(t *testing.T) {
	limit := TooLarge{10, "the test"}
	read := func(headers ...tar.Header) error {
		return readArchive(bytes.NewReader(archiveOf(t, headers...)), limit, func(member) error { return nil })
	}
	file := tar.Header{Name: "f", Size: 5}
	if err := read(tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"comment": "x"}}, file, file); err != nil {
		t.Errorf("an archive at the limit: %v", err)
	}
	if err := read(file, file, file); !errors.Is(err, limit) {
		t.Errorf("an archive over the limit: %v", err)
	}
	for _, header := range []tar.Header{
		{Name: "d", Typeflag: tar.TypeChar}, {Name: "p", Typeflag: tar.TypeFifo}, {Name: "."}, {Name: "a/../b"}, {Name: "l", Typeflag: tar.TypeSymlink},
	} {
		if err := read(header); !errors.As(err, new(Invalid)) {
			t.Errorf("%q of type %q: %v", header.Name, header.Typeflag, err)
		}
	}
}

func TestAnArchiveThatIsCutAnywhereIsRefused(t *testing.T) {
	whole := archiveOf(t, tar.Header{Name: "zeros", Size: 3 * blockSize}, tar.Header{Name: "f", Size: 5}, tar.Header{Name: "empty"})
	for size := range len(whole) + 1 {
		err := readArchive(bytes.NewReader(whole[:size]), TooLarge{Bytes: 1 << 20}, func(member) error { return nil })
		if errors.As(err, new(Invalid)) != (size < len(whole)) {
			t.Errorf("the first %d of %d bytes: %v", size, len(whole), err)
		}
	}
}

func FuzzReadArchive(f *testing.F) {
	f.Add(archiveOf(f, tar.Header{Name: "./a//b", Size: 3, Mode: 0o6777}, tar.Header{Name: "c", Typeflag: tar.TypeLink, Linkname: "a/b"}))
	f.Add(archiveOf(f, tar.Header{Name: "é/../..", Typeflag: tar.TypeDir}))
	f.Fuzz(func(t *testing.T, data []byte) {
		var total int64
		_ = readArchive(bytes.NewReader(data), TooLarge{Bytes: 1000}, func(m member) error {
			total += m.size
			if !filepath.IsLocal(m.name) || m.sameAs != "" && !filepath.IsLocal(m.sameAs) || m.perm&^fs.ModePerm != 0 || m.size < 0 || total > 1000 {
				t.Errorf("%+v was let through", m)
			}
			return nil
		})
	})
}
