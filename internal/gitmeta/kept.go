package gitmeta

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/aside"
	"github.com/isolate/isolate/internal/hostpath"
)

// Where no mount can lock the protected paths, the survey keeps their states, and each check
// puts back what differs. A state is one of these letters, then what tells it from others,
// and after a newline what it takes to make the file again.
const (
	stateAbsent = "-"
	stateFolder = "d"
	stateLink   = "l"
	stateFile   = "f"
	stateLarge  = "b" // a file that is known only by its digest
	stateOther  = "?"
)

// maxKeptBytes bounds the texts that a record holds.
const maxKeptBytes = 512 << 10

// Keep notes the content of the protected paths, for a sandbox that cannot make them
// read-only. It must come before [Guard.Record].
func (g *Guard) Keep() {
	room := int64(maxKeptBytes)
	var keep func(path string)
	keep = func(path string) {
		if g.has(factKept, path) || !g.writable(filepath.Dir(path)) || g.explicitlyWritable(path) {
			return
		}
		state := stateOf(path, room)
		g.set(factKept, path, state)
		room -= int64(len(state))
		for _, name := range hookNames(path, state) {
			keep(path + "/" + name)
		}
	}
	for _, link := range g.passed {
		keep(link)
	}
	for _, path := range g.resolved {
		switch {
		case g.has(factGitFolder, path): // a linked worktree's, in which git on the host may be at work
			for _, name := range [...]string{"/commondir", "/gitdir", "/config.worktree"} {
				keep(path + name)
			}
		case g.has(factInode, path):
			keep(path)
		}
	}
}

// hookNames lists a folder, without git's samples and what was moved aside.
func hookNames(path, state string) (names []string) {
	if state != stateFolder {
		return nil
	}
	for _, e := range hostpath.List(path) {
		if !strings.HasSuffix(e.Name(), ".sample") && !strings.Contains(e.Name(), aside.Mark) {
			names = append(names, e.Name())
		}
	}
	return names
}

// stateOf reads what is at path. It gives only the digest of a file of more than room bytes.
func stateOf(path string, room int64) string {
	st, ok := lstat(path)
	switch kind := st.Mode & unix.S_IFMT; {
	case !ok:
		return stateAbsent
	case kind == unix.S_IFDIR:
		return stateFolder
	case kind == unix.S_IFLNK:
		target, _ := os.Readlink(path) // if it has gone, the state is a new one
		return stateLink + "\n" + target
	}
	f, size, err := openRegular(path)
	if err != nil {
		return stateOther
	}
	defer f.Close()
	// Through a second name, a later run could write the file past its mount.
	head := fmt.Sprintf("%o %d\n", st.Mode&0o777, st.Nlink)
	if size <= room {
		text, _ := io.ReadAll(io.LimitReader(f, room)) // a part of it is a new state too
		return stateFile + head + string(text)
	}
	const maxHashed = 256 << 20 // a command can make a sparse file of any size
	hash := sha256.New()
	_, _ = io.Copy(hash, io.LimitReader(f, maxHashed)) // the same holds here
	return fmt.Sprintf("%s%s%d %x", stateLarge, head, size, hash.Sum(nil))
}

// inheritKept takes the states from the record of another sandbox. What that has planted, and
// not yet been checked for, would otherwise be put back by this one. It returns false if it
// needs states and the record has none.
func (g *Guard) inheritKept(other facts) (done bool) {
	if len(g.paths(factKept)) == 0 {
		return true
	}
	for _, path := range g.paths(factKept) {
		if other.get(factKept, filepath.Dir(path)) == stateFolder && !other.explicitlyWritable(path) {
			delete(g.facts, factKey{factKept, path})
		}
	}
	for _, path := range other.paths(factKept) {
		if g.writable(filepath.Dir(path)) && !g.explicitlyWritable(path) {
			g.set(factKept, path, other.get(factKept, path))
		}
	}
	return len(other.paths(factKept)) > 0
}

// Remotes returns, once, the name and URL of each remote that the checks have let stay.
func (g *Guard) Remotes() (remotes []string) {
	remotes, g.remotes = g.remotes, nil
	return remotes
}

// putBack undoes the changes to the kept paths, parents first.
func (g *Guard) putBack(c *check) {
	for _, path := range c.paths(factKept) {
		was := c.get(factKept, path)
		c.unlock(filepath.Dir(path))
		way, err := hostpath.Resolve(filepath.Dir(path))
		if len(way.Links) > 0 {
			c.moveAside(way.Links[0].Path, "git would follow it", "")
		}
		if err != nil || way.Missing != "" || len(way.Links) > 0 {
			continue
		}
		room := int64(-1)
		if strings.HasPrefix(was, stateFile) {
			room = maxTextFile
		}
		if now := stateOf(path, room); now != was {
			g.restore(c, path, was, now)
		}
		c.unlock(path)
		for _, name := range hookNames(path, was) {
			if !c.has(factKept, path+"/"+name) {
				c.moveAside(path+"/"+name, "git would run it", "")
			}
		}
	}
}

// restore moves aside what is at path, and makes again what was there. A config keeps its
// harmless changes.
func (g *Guard) restore(c *check, path, was, now string) {
	why := "git would run or obey it"
	if c.has(factConfig, path) && IsRepositoryConfig(path) {
		switch merged, refused, err := g.withHarmless(path, was, now); {
		case err != nil:
		case len(refused) == 0:
			c.set(factKept, path, now)
			return
		default:
			was, why = merged, "its changes to "+strings.Join(refused[:min(len(refused), 5)], ", ")+" are not known to be harmless"
		}
	}
	if now != stateAbsent {
		if moved := c.moveAside(path, why, ""); !moved || was == stateAbsent {
			return
		}
	} else if st, _ := lstat(filepath.Dir(path)); c.end != 0 && st.Ctim.Nano() > c.end {
		return // it may be the user who has removed it
	} else {
		c.findings = append(c.findings, Finding{Path: path, Detail: path + " was removed during the run", Hint: "if that was you, remove it again"})
	}
	finding := &c.findings[len(c.findings)-1]
	// The state is not read anew, since a command may be running still.
	made, err := remake(path, was)
	c.set(factKept, path, made)
	if err != nil {
		finding.Detail += fmt.Sprintf("; the earlier one could not be put back: %v", err)
	} else {
		finding.Detail += "; the earlier one is back"
	}
}

// withHarmless returns the earlier state of a config with the harmless changes of the later
// one, and names the other changes.
func (g *Guard) withHarmless(path, was, now string) (merged string, refused []string, err error) {
	head, before, _ := strings.Cut(was, "\n")
	newHead, after, _ := strings.Cut(now, "\n")
	if !strings.HasPrefix(head, stateFile) || newHead != head {
		return "", nil, errNotText
	}
	config := &PrivateConfig{Path: path, user: g.user, trusted: &before}
	if config.base, err = config.shown(before); err != nil {
		return "", nil, err
	}
	shown, err := config.shown(after)
	if err != nil {
		return "", nil, err
	}
	changed := mustParse(shown)
	if len(mustParse(config.base).changesTo(changed)) > maxChanges {
		return "", nil, errNotText
	}
	harmless, result, err := config.judge(before, changed)
	if err == nil {
		merged, err = editConfig(before, harmless)
	}
	refused = slices.Concat(result.Refused, result.Overtaken)
	if _, hasSecrets := withoutSecrets(mustEntries(after)); hasSecrets {
		refused = append(refused, "credentials")
	}
	g.remotes = append(g.remotes, remotesIn(harmless)...)
	return head + "\n" + merged, refused, err
}

// mustEntries is for a text that has been parsed before.
func mustEntries(text string) []entry {
	entries, _ := parseConfig(text)
	return entries
}

// remake creates a file, a folder or a symlink from its state, and returns the new state.
// It follows no symlink.
func remake(path, state string) (made string, err error) {
	dir, err := hostpath.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return state, err
	}
	defer dir.Close()
	head, body, _ := strings.Cut(state, "\n")
	switch name := filepath.Base(path); {
	case head == stateFolder:
		return state, unix.Mkdirat(int(dir.Fd()), name, 0o777)
	case head == stateLink:
		return state, unix.Symlinkat(body, int(dir.Fd()), name)
	case strings.HasPrefix(head, stateFile):
		octal, _, _ := strings.Cut(head[1:], " ")
		mode, err := strconv.ParseUint(octal, 8, 9)
		if err != nil {
			return state, err
		}
		f, err := openIn(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
		if err != nil {
			return state, err
		}
		err = f.Chmod(fs.FileMode(mode))
		if err == nil {
			_, err = f.WriteString(body)
		}
		return fmt.Sprintf("%s%s 1\n%s", stateFile, octal, body), errors.Join(err, f.Close())
	}
	return stateAbsent, errors.New("no copy of it was kept")
}
