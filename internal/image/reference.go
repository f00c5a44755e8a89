package image

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/sys/unix"
)

// The prefixes of references to images on disk.
const (
	layoutPrefix  = "oci:"
	archivePrefix = "docker-archive:"
)

// A Reference says where an image comes from.
type Reference struct {
	// Path is the folder or file of an image on disk, and is empty for one in a registry.
	Path string
	// prefix tells the two kinds on disk apart, and tag chooses among the images in one.
	prefix, tag string
	remote      name.Reference
	text        string
}

// Parse reads oci:DIR[:TAG], docker-archive:FILE[:NAME], or a name in a registry. Paths
// must be absolute. Since they may hold colons, it looks at which of them exist.
func Parse(text string) (Reference, error) {
	for _, prefix := range [...]string{layoutPrefix, archivePrefix} {
		if rest, ok := strings.CutPrefix(text, prefix); ok {
			r := Reference{prefix: prefix, text: text}
			r.Path, r.tag = cutTag(rest)
			return r, nil
		}
	}
	remote, err := name.ParseReference(text)
	if err != nil {
		return Reference{}, fmt.Errorf("%q is neither oci:DIR, docker-archive:FILE nor [REGISTRY/]NAME[:TAG][@DIGEST]", text)
	}
	return Reference{remote: remote, text: text}, nil
}

// cutTag cuts text at the last colon that leaves an existing path. That must be a clean
// one, or "DIR/..:" would match a pattern for the images in DIR and mean the folder above.
func cutTag(text string) (path, tag string) {
	for end := len(text); end > 0; end = strings.LastIndexByte(text[:end], ':') {
		if _, err := os.Lstat(text[:end]); err == nil && filepath.Clean(text[:end]) == text[:end] {
			return text[:end], strings.TrimPrefix(text[end:], ":")
		}
	}
	return text, ""
}

func (r Reference) String() string { return r.text }

// Files returns the paths that decide which image on disk is meant. The others are found by digest.
func (r Reference) Files() []string {
	switch r.prefix {
	case layoutPrefix:
		return []string{r.Path + "/index.json", r.Path + "/blobs"}
	case archivePrefix:
		return []string{r.Path}
	}
	return nil
}

// key is the same for all spellings of one reference.
func (r Reference) key() string {
	if r.remote != nil {
		return r.remote.Name()
	}
	return r.text
}

// stamp changes whenever an image on disk does. It is empty for one in a registry.
func (r Reference) stamp() (string, error) {
	path := r.Path
	switch r.prefix {
	case "":
		return "", nil
	case layoutPrefix:
		path += "/index.json"
	}
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return "", &os.PathError{Op: "open", Path: path, Err: err}
	}
	return fmt.Sprint(st.Ino, st.Size, st.Ctim.Nano()), nil
}
