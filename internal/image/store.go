package image

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/xdg"
)

// formatVersion is in the store's path, so that releases with different formats can
// share a cache folder.
const formatVersion = "1"

// A Store keeps images. Many processes may use it at once.
//
//	images/1/names/HASH.json     a [Record], under the hash of its reference
//	images/1/layers/DIGEST/tree  a layer's files, under the digest of its tar stream
//	images/1/layers/DIGEST/facts.json
//	images/1/work/ID             a [Work] folder
//	images/1/locks               one byte for each layer or work folder that is in use
type Store struct {
	dir    string
	limits limits
}

// A Record is what the store knows of an image.
type Record struct {
	Reference string `json:"reference"`
	// ID is the digest of the image's config, as Docker shows it.
	ID string `json:"id"`
	// Env holds the image's variables as NAME=VALUE.
	Env []string `json:"env,omitempty"`
	// Layers are the digests of the layers that show, topmost first, without "sha256:".
	Layers []string `json:"layers"`
	Size
	Pulled time.Time `json:"pulled"`
	// Stamp tells whether an image on disk has changed since.
	Stamp string `json:"stamp,omitempty"`
}

// ErrNotStored is returned for an image that the store does not have.
var ErrNotStored = errors.New("no such image has been pulled")

// UserStore returns the caller's store. It creates nothing. It refuses a store that a symlink
// has moved out of isolate's cache folder, since only that folder is hidden from sandboxes.
func UserStore() (*Store, error) {
	cache, err := xdg.Cache()
	if err != nil {
		return nil, err
	}
	hidden, err := hostpath.Resolve(cache)
	if err != nil {
		return nil, err
	}
	r, err := hostpath.Resolve(hidden.Path + "/images/" + formatVersion)
	if err == nil && !hostpath.Within(r.Path, hidden.Path) {
		return nil, fmt.Errorf("a symlink leads the image store to %s, where a sandbox could change it\n"+
			"  to keep images on another disk, link all of %s, or set XDG_CACHE_HOME", r.Path, cache)
	}
	return &Store{dir: r.Path, limits: defaultLimits}, err
}

func (s *Store) layerDir(digest string) string { return s.dir + "/layers/" + digest }

func (s *Store) recordFile(r Reference) string {
	sum := sha256.Sum256([]byte(r.key()))
	return s.dir + "/names/" + hex.EncodeToString(sum[:16]) + ".json"
}

func readJSON(path string, into any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, into); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// Open returns a stored image. It returns [ErrNotStored] also for an image on disk that
// has changed, and for one whose record is damaged: pulling it again mends both.
func (s *Store) Open(r Reference) (*Image, error) {
	stamp, err := r.stamp()
	if err != nil {
		return nil, err
	}
	var record Record
	if readJSON(s.recordFile(r), &record) != nil || record.Stamp != stamp {
		return nil, ErrNotStored
	}
	return s.OpenRecord(record)
}

// OpenRecord returns the image that an earlier [Image] was, whatever its reference has
// come to mean since. It returns [ErrNotStored] if a layer has been freed.
func (s *Store) OpenRecord(record Record) (*Image, error) {
	locks, err := s.openLocks()
	if err != nil {
		return nil, err
	}
	img := &Image{Record: record, locks: locks}
	for _, digest := range record.Layers {
		if err := hold(locks, digest); err != nil {
			img.Close()
			return nil, err
		}
		img.Folders = append(img.Folders, s.layerDir(digest)+"/tree")
	}
	if len(img.Folders) == 0 || slices.ContainsFunc(img.Folders, isMissing) {
		img.Close()
		return nil, ErrNotStored
	}
	return img, nil
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return err != nil
}

// List returns the stored images, in the order of their references.
func (s *Store) List() ([]Record, error) {
	entries, err := os.ReadDir(s.dir + "/names")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	records := []Record{}
	for _, entry := range entries {
		var record Record
		// One that cannot be read has just been removed, or counts as not stored.
		if strings.HasSuffix(entry.Name(), ".json") && readJSON(s.dir+"/names/"+entry.Name(), &record) == nil {
			records = append(records, record)
		}
	}
	slices.SortFunc(records, func(a, b Record) int { return strings.Compare(a.Reference, b.Reference) })
	return records, nil
}

// Remove forgets an image. [Store.Sweep] frees its layers.
func (s *Store) Remove(r Reference) error {
	err := os.Remove(s.recordFile(r))
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNotStored
	}
	return err
}
