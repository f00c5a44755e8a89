package hostview

import (
	"bytes"
	"errors"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"time"
)

// npmIndex is the folder of npm's records.
const npmIndex = "index-v5"

// PublicLayer holds copies of a host cache's records without their logins, to be laid over
// the cache. All workspaces share it, and no command writes it.
//
//	STORE/v1/KEY/search  the saved search for records
//	STORE/v1/KEY/copies  the copies, each with the time of its record's last change
//	STORE/v1/KEY/stop    for npm, a file by the name of its index
//
// npm adds to its index all the time, also during a run. So all of that is copied, and the
// file in stop keeps overlayfs from merging the copies with the host's folder.
type PublicLayer struct {
	// Folders are the overlay's layers, topmost first. There are none if no record has a login.
	Folders []string
	// dir is locked, since gc would uncover the logins.
	dir   *os.File
	cache Cache
}

// OpenPublicLayer brings the copies up to date. Close the layer after the sandbox has ended.
func OpenPublicLayer(store string, c Cache) (*PublicLayer, error) {
	p := &PublicLayer{cache: c}
	var err error
	if p.dir, err = openInStore(store, "records\x00"+c.Name+"\x00"+c.Path); err != nil {
		return nil, err
	}
	dir, lifetime := p.dir.Name(), searchLifetime
	if p.isNpm() {
		lifetime = math.MaxInt64 // an entry that was not copied is not shown
	}
	if _, current := savedSearch(dir, lifetime); !current {
		if err := p.update(); err != nil {
			p.Close()
			return nil, err
		}
	}
	for _, folder := range [...]string{dir + "/copies", dir + "/stop"} {
		if isFolder(folder) {
			p.Folders = append(p.Folders, folder)
		}
	}
	return p, nil
}

// Close lets gc remove the layer.
func (p *PublicLayer) Close() { p.dir.Close() }

func (p *PublicLayer) isNpm() bool { return p.cache.Name == "npm" }

func (p *PublicLayer) isPrivate(record string) bool {
	return slices.ContainsFunc(privateFiles[:], func(pattern string) bool {
		matched, _ := path.Match(pattern, strings.TrimPrefix(record, p.cache.Path+"/"))
		return matched
	})
}

// update takes no lock: runs that update at the same time write the same files.
func (p *PublicLayer) update() error {
	dir, root, began := p.dir.Name(), p.cache.Path, time.Now()
	var s, copies search
	for _, pattern := range p.cache.records {
		s.glob(root, pattern)
	}
	s.watchAllIfFew()
	if p.isNpm() {
		s.watched = append(s.watched, root, root+"/tmp") // each download passes through tmp
		if err := errors.Join(os.MkdirAll(dir+"/copies/"+npmIndex, 0o755), replaceFile(dir, dir+"/stop/"+npmIndex, nil, time.Time{})); err != nil {
			return err
		}
	}
	copies.walk(dir+"/copies", "*")
	for _, name := range copies.found {
		s.found = append(s.found, root+strings.TrimPrefix(name, dir+"/copies"))
	}
	slices.Sort(s.found)
	for _, record := range slices.Compact(s.found) {
		if err := p.updateCopy(record, dir+"/copies"+strings.TrimPrefix(record, root)); err != nil {
			return err
		}
	}
	s.found = nil // the copies stand for them
	return s.save(dir, began)
}

func (p *PublicLayer) updateCopy(record, name string) error {
	changed := changedAt(record)
	old, err := os.Lstat(name)
	if err == nil && old.ModTime().UnixNano() == changed {
		return nil
	}
	data := readRecord(record)
	var public []byte
	switch {
	case p.isPrivate(record):
	case p.isNpm():
		public = publicNpmIndex(data)
	default:
		public = withoutLogins(data)
	}
	if len(data) > 0 && (p.isNpm() || !bytes.Equal(public, data)) {
		return replaceFile(p.dir.Name(), name, public, time.Unix(0, changed))
	}
	if old == nil {
		return nil
	}
	if err := os.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// Tools take a folder, such as a clone's, for a sign that the download is there.
	for !p.isNpm() && !exists(record) && path.Dir(name) != p.dir.Name() {
		_ = os.Remove(name) // it fails for a folder that still holds a copy
		name, record = path.Dir(name), path.Dir(record)
	}
	return nil
}
