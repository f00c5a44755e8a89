package gitlab

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/cmd/isolate/internal/ci"
	"github.com/isolate/isolate/internal/filelock"
)

// A slot is a numbered folder of a project's, which one job holds from config to
// cleanup. Its builds stay, so that the next job can fetch and need not clone.
//
//	SERVER/PROJECT/cache
//	SERVER/PROJECT/N/{builds,home,system,claim}
type slot string

func (s slot) builds() string { return string(s) + "/builds" }
func (s slot) home() string   { return string(s) + "/home" }
func (s slot) system() string { return string(s) + "/system" }
func (s slot) claim() string  { return string(s) + "/claim" }
func (s slot) cache() string  { return filepath.Dir(string(s)) + "/cache" }

// removePrivate removes what is one job's alone: its home, and its changes to its image.
func (s slot) removePrivate() (err error) {
	for _, dir := range [...]string{s.home(), s.system()} {
		if _, missing := os.Lstat(dir); missing == nil {
			err = errors.Join(err, ci.RemoveFolder(dir))
		}
	}
	return err
}

// claim says which job holds a slot.
type claim struct {
	Version  int       `json:"version"`
	Job      int64     `json:"job"`
	Response string    `json:"response"`
	Expires  time.Time `json:"expires,omitzero"`
}

// A job's after_script and uploads may outlast its timeout.
const claimMargin = 24 * time.Hour

// abandoned reports whether the job ended without its cleanup. The runner removes
// the response file in the end, unless it is killed.
func (c claim) abandoned() bool {
	_, err := os.Lstat(c.Response)
	return errors.Is(err, fs.ErrNotExist) || !c.Expires.IsZero() && time.Now().After(c.Expires)
}

// holder returns the slot's claim. One that cannot be read counts as abandoned.
func (s slot) holder() (c claim) {
	if data, err := os.ReadFile(s.claim()); err == nil && json.Unmarshal(data, &c) != nil {
		return claim{}
	}
	return c
}

// project is the folder of one project's slots.
type project string

func (p project) slot(number int) slot { return slot(string(p) + "/" + strconv.Itoa(number)) }

// find returns the slot that j holds.
func (p project) find(j *job) (slot, bool) {
	entries, _ := os.ReadDir(string(p)) // without the folder, there is none
	for _, entry := range entries {
		if number, err := strconv.Atoi(entry.Name()); err == nil && p.slot(number).holder().Job == j.ID {
			return p.slot(number), true
		}
	}
	return "", false
}

// lock keeps other jobs from taking a slot, until the file is closed.
func (p project) lock(notify func(string)) (*os.File, error) {
	if err := os.MkdirAll(string(p), 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(string(p))
	if err != nil {
		return nil, err
	}
	// The holder may be removing the large home of an abandoned job.
	wait := filelock.Wait{For: "another job to take its slot in " + string(p), Limit: 10 * time.Minute, Notify: notify}
	if err := wait.Flock(dir, unix.LOCK_EX); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

// take gives j the first free slot, or the one that it has from an earlier try.
func (p project) take(j *job, notify func(string)) (slot, error) {
	lock, err := p.lock(notify)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	s, found := p.find(j)
	for number := 0; !found; number++ {
		s = p.slot(number)
		if found = s.holder().abandoned(); found {
			// A home that cannot be removed must not reach the next job.
			found = s.removePrivate() == nil
		}
	}
	for _, dir := range [...]string{string(s), s.builds(), s.home(), s.cache()} {
		if err := ci.MakeFolder(dir); err != nil {
			return "", err
		}
	}
	c := claim{Version: 1, Job: j.ID, Response: j.file}
	if j.Runner.Timeout > 0 {
		c.Expires = time.Now().Add(time.Duration(j.Runner.Timeout)*time.Second + claimMargin)
	}
	data, err := json.Marshal(c)
	if err != nil {
		return "", err
	}
	return s, os.WriteFile(s.claim(), data, 0o600)
}

// free removes the job's home and gives up its slot, if it has one.
func (p project) free(j *job) error {
	s, found := p.find(j)
	if !found {
		return nil
	}
	if j.whyUnshared() != "" {
		return ci.RemoveFolder(string(p))
	}
	err := s.removePrivate()
	return errors.Join(err, os.Remove(s.claim()))
}

// removeAbandonedNeighbours removes the unshared folders beside p whose jobs ended
// without their cleanup. No later job would take them over.
func (p project) removeAbandonedNeighbours() {
	server := filepath.Dir(string(p))
	entries, _ := os.ReadDir(server) // without the folder, there are none
	for _, entry := range entries {
		other := project(server + "/" + entry.Name())
		if other == p || !strings.Contains(entry.Name(), unsharedMark) {
			continue
		}
		// A folder with no claim yet is being made.
		if c := other.slot(0).holder(); c.Job != 0 && c.abandoned() {
			_ = ci.RemoveFolder(string(other)) // the next job tries again
		}
	}
}

// makeCheckout makes the folders down to rel in builds, and returns them all from
// builds on. A symlink that a job left in the place of one is removed.
func (s slot) makeCheckout(rel string) ([]string, error) {
	dirs := []string{s.builds()}
	for name := range strings.SplitSeq(rel, "/") {
		dirs = append(dirs, dirs[len(dirs)-1]+"/"+name)
	}
	for _, dir := range dirs {
		if err := ci.MakeFolder(dir); err != nil {
			return nil, err
		}
	}
	return dirs, nil
}
