package gitmeta

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// A PrivateConfig is the commands' own copy of one of a repository's config files. It holds
// no credentials. Its methods must not be called concurrently.
type PrivateConfig struct {
	// Path is the host's file, without symlinks.
	Path string

	user user
	// base is what the copy would hold if commands had changed nothing.
	base string
	// SparesWorktrees is set while the repository has a linked worktree that commands cannot
	// see. It takes effect at the next [PrivateConfig.Refresh].
	SparesWorktrees bool
	// trusted, if set, is the text to take for that of the host's file, which commands can write.
	trusted *string
}

// NewPrivateConfig returns a config for the host's file at path, and the text that its copy
// starts with. environ is the host's. It fails for a file that git could not read either.
func NewPrivateConfig(path string, environ []string, sparesWorktrees bool) (c *PrivateConfig, text string, err error) {
	c = &PrivateConfig{Path: path, user: user{environ}, SparesWorktrees: sparesWorktrees}
	if text, err = readText(path); err == nil {
		c.base, err = c.shown(text)
	}
	return c, c.base, err
}

// shown returns what commands get for the text of the host's file.
func (c *PrivateConfig) shown(text string) (string, error) {
	entries, err := parseConfig(text)
	if err != nil {
		return "", err
	}
	entries, rewrite := withoutSecrets(entries)
	for i, e := range entries {
		// Git would start such a pattern at the folder of the copy.
		if kind, rest, ok := strings.Cut(e.subsection, ":./"); ok && e.section == "includeif" && strings.HasPrefix(kind, "gitdir") {
			entries[i].subsection, rewrite = kind+":"+filepath.Dir(c.Path)+"/"+rest, true
		}
	}
	if rewrite || commentsHoldLogin(text) {
		text = formatConfig("isolate has left out the credentials.", entries)
	}
	if !c.SparesWorktrees {
		return text, nil
	}
	// Git's gc would fail to lock such a worktree's reflog, which is read-only, and would
	// take the worktree for deleted. With these it leaves both jobs to the host.
	spare := variables{}
	for _, key := range [...]string{"reflogexpire", "reflogexpireunreachable", "worktreepruneexpire"} {
		spare[variable{"gc", "", key}] = []entry{{section: "gc", key: key, value: "never"}}
	}
	return editConfig(text, spare)
}

// Refresh brings what the host has changed into the copy, which is the file name in dir. As
// without a sandbox, the later change to a variable wins.
func (c *PrivateConfig) Refresh(dir *os.File, name string) error {
	text, err := readText(c.Path)
	if err == nil {
		text, err = c.shown(text)
	}
	if err != nil || text == c.base {
		return err
	}
	lock, err := lockConfig(dir, name)
	if err != nil {
		return err
	}
	defer lock.release()
	private, err := ReadIn(dir, name)
	if err != nil {
		return err
	}
	if private == c.base {
		private = text
	} else if private, err = editConfig(private, mustParse(c.base).changesTo(mustParse(text))); err != nil {
		return err
	}
	if err := lock.replace(private); err != nil {
		return err
	}
	c.base = text
	return nil
}

// mustParse is for a text that has been parsed before.
func mustParse(text string) variables { return variablesOf(mustEntries(text)) }

// Carried says what became of the changes to a copy. The names in it hold no login, but
// commands chose them.
type Carried struct {
	// Refused names the variables that are not known to be harmless, and Overtaken those that
	// the host has changed too. Held names the harmless ones that were not written.
	Refused, Overtaken, Held []string
	// Remotes has the name and URL of each remote that the host has gained.
	Remotes []string
	// HooksPath is the value that was refused for core.hooksPath, if any.
	HooksPath string
}

// maxChanges is far above what ordinary work changes, and bounds the time to judge them.
const maxChanges = 2000

// Carry writes the harmless changes in the copy, which is the file name in dir, to the
// host's file. Unless write is set, it only says what they are.
func (c *PrivateConfig) Carry(dir *os.File, name string, write bool) (Carried, error) {
	text, err := ReadIn(dir, name)
	if err != nil || text == c.base {
		return Carried{}, err
	}
	entries, err := parseConfig(text)
	if err != nil {
		return Carried{}, err
	}
	private := variablesOf(entries)
	if changes := len(mustParse(c.base).changesTo(private)); changes > maxChanges {
		return Carried{}, fmt.Errorf("%d settings were changed, and the limit is %d", changes, maxChanges)
	}
	if text, err = readText(c.Path); err != nil {
		return Carried{}, err
	}
	harmless, result, err := c.judge(text, private)
	if err != nil || !write || len(harmless) == 0 {
		return result, err
	}
	err = editInPlace(c.Path, func(text string) (string, error) {
		// The host may have written before the lock was taken.
		if harmless, result, err = c.judge(text, private); err != nil {
			return "", err
		}
		return editConfig(text, harmless)
	})
	if err != nil {
		return result, err
	}
	result.Held, result.Remotes = nil, remotesIn(harmless)
	c.base, err = editConfig(c.base, harmless)
	return result, err
}

// remotesIn returns the name and URL of each remote that the changes add.
func remotesIn(changes variables) (remotes []string) {
	for _, v := range changes.sorted() {
		if v.entry().name() == "remote.*.url" {
			remotes = append(remotes, v.subsection+" ("+changes.last(v)+")")
		}
	}
	return remotes
}

// judge sorts the changes in private, given the text of the host's file.
func (c *PrivateConfig) judge(hostText string, private variables) (harmless variables, result Carried, err error) {
	shownText, err := c.shown(hostText)
	if err != nil {
		return nil, result, fmt.Errorf("the host's file: %w", err)
	}
	base, shown := mustParse(c.base), mustParse(shownText)
	p := &proposal{changes: base.changesTo(private), private: private, own: mustParse(hostText), effective: variablesOf(c.everySetting())}
	for v, entries := range p.changes {
		if slices.Equal(entries, shown[v]) {
			delete(p.changes, v) // the host has done the same
		}
	}
	overtaken := func(v variable) bool {
		_, changed := p.changes[v]
		return changed && !slices.Equal(shown[v], base[v])
	}
	holdsSecret := func(v variable) bool {
		_, changed := p.changes[v]
		return changed && !slices.Equal(shown[v], p.own[v])
	}
	harmless = variables{}
	for _, v := range p.changes.sorted() {
		switch name := withoutLogins(v.String()); {
		case overtaken(v) || overtaken(leadingKey(v)):
			result.Overtaken = append(result.Overtaken, name)
		case holdsSecret(v) || holdsSecret(leadingKey(v)) || !p.isHarmless(v):
			result.Refused = append(result.Refused, name)
			if name == "core.hookspath" {
				result.HooksPath = private.last(v)
			}
		default:
			harmless[v], result.Held = p.changes[v], append(result.Held, name)
		}
	}
	return harmless, result, nil
}

// everySetting returns all that git on the host may read in the repository, whatever the
// conditions of the includes.
func (c *PrivateConfig) everySetting() (all []entry) {
	seen := map[string]bool{}
	var read func(file string, depth int)
	read = func(file string, depth int) {
		if seen[file] || depth > maxIncludeDepth {
			return
		}
		seen[file] = true
		entries, _ := readConfig(file)
		if file == c.Path && c.trusted != nil {
			entries = mustEntries(*c.trusted)
		}
		all = append(all, entries...)
		for _, e := range entries {
			if e.includes() {
				read(c.user.expand(filepath.Dir(file), e.value), depth+1)
			}
		}
	}
	r := repoAt(filepath.Dir(c.Path), "")
	files := append(c.user.configFiles(), r.common+"/config", r.common+"/config.worktree")
	for _, linked := range subfolders(r.common + "/worktrees") {
		files = append(files, linked+"/config.worktree")
	}
	for _, file := range files {
		read(file, 0)
	}
	return all
}

// ReadIn reads a regular file directly in dir, which a command may have written. It follows
// no symlink.
func ReadIn(dir *os.File, name string) (string, error) {
	f, err := openIn(dir, name, unix.O_RDONLY)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return readOpen(f)
}

func openIn(dir *os.File, name string, flags int) (*os.File, error) {
	fd, err := unix.Openat(int(dir.Fd()), name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

func readOpen(f *os.File) (string, error) {
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxTextFile {
		return "", errNotText
	}
	data := make([]byte, info.Size())
	_, err = f.ReadAt(data, 0)
	return string(data), err
}

// A configLock is the file NAME.lock, which git makes while it changes the config NAME.
type configLock struct {
	dir  *os.File
	name string
	file *os.File // nil once the lock is given up
}

// lockPatience is far longer than git holds the lock.
const lockPatience = time.Second

func lockConfig(dir *os.File, name string) (*configLock, error) {
	for deadline := time.Now().Add(lockPatience); ; time.Sleep(5 * time.Millisecond) {
		f, err := openIn(dir, name+".lock", unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
		if !errors.Is(err, fs.ErrExist) || time.Now().After(deadline) {
			return &configLock{dir, name, f}, err
		}
	}
}

// replace puts a new file in the config's place, and gives up the lock.
func (l *configLock) replace(text string) error {
	if _, err := l.file.WriteString(text); err != nil {
		return err
	}
	if err := unix.Renameat(int(l.dir.Fd()), l.name+".lock", int(l.dir.Fd()), l.name); err != nil {
		return err
	}
	f := l.file
	l.file = nil
	return f.Close()
}

func (l *configLock) release() {
	if l.file != nil {
		_ = unix.Unlinkat(int(l.dir.Fd()), l.name+".lock", 0) // if it stays, git names it
		l.file.Close()
	}
}

// editInPlace changes a config under git's lock. Unlike git it keeps the inode, and so the
// mode and the owner. A new file would drop the mount that protects the old one in every
// running sandbox, at a moment that a command could choose.
func editInPlace(path string, edit func(text string) (string, error)) error {
	dir, err := hostpath.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer dir.Close()
	lock, err := lockConfig(dir, filepath.Base(path))
	if err != nil {
		return err
	}
	defer lock.release()
	f, err := openIn(dir, filepath.Base(path), unix.O_RDWR)
	if err != nil {
		return err
	}
	defer f.Close()
	var st unix.Stat_t
	if unix.Fstat(int(f.Fd()), &st) != nil || st.Nlink != 1 {
		return errors.New("the file has another name too, which would change with it")
	}
	old, err := readOpen(f)
	if err != nil {
		return err
	}
	text, err := edit(old)
	if err != nil {
		return err
	}
	// Blank lines come first and go last, so that the file is valid at each step, and a full
	// disk stops this before anything is overwritten.
	size := max(len(old), len(text))
	if _, err := f.WriteAt([]byte(strings.Repeat("\n", size-len(old))), int64(len(old))); err != nil {
		return err
	}
	if _, err := f.WriteAt([]byte(text+strings.Repeat("\n", size-len(text))), 0); err != nil {
		return err
	}
	return f.Truncate(int64(len(text)))
}

// IsRepositoryConfig reports whether a file is one that `git config` writes in a git folder.
func IsRepositoryConfig(path string) bool {
	name := filepath.Base(path)
	return (name == "config" || name == "config.worktree") && looksLikeGitFolder(filepath.Dir(path))
}
