package autorun

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/aside"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/report"
)

// isEssential reports whether a program is one that a prompt or the user's next command
// runs before any report is read, or that is given passwords. Projects do not bring their
// own, as they do python or tsc.
func isEssential(name string) bool {
	switch name {
	case "isolate", "git", "direnv",
		"sh", "bash", "dash", "zsh", "fish", "env",
		"sudo", "su", "doas", "passwd", "ssh", "ssh-add", "scp", "gpg",
		"ls", "cat", "less", "cp", "mv", "rm", "mkdir", "chmod", "find", "grep", "sed", "awk",
		"head", "tail", "cut", "tr", "wc", "sort", "date", "id", "uname", "basename", "dirname", "readlink":
		return true
	}
	return false
}

// Programs watches the folders on the caller's PATH that commands can write, for programs
// that take the place of one further along. It is not safe for concurrent use.
type Programs struct {
	// Folders are the entries of PATH, as [PathFolders] returns them.
	Folders []string
	// Writable are the folders that commands can write, and Granted the paths that the
	// user has made writable by name. Neither holds symlinks.
	Writable, Granted []string
	// Since is when commands may have begun to write, in Unix nanoseconds.
	Since int64

	// known is nil unless Note was called.
	known map[string]version
}

// version is a program as it was last seen. Only one that shadows another has a fingerprint.
type version struct{ stamp, fingerprint string }

// PathFolders returns the entries of a PATH as absolute paths. One that is relative or
// empty counts once for each of dirs, where the user is likely to type the next command.
func PathFolders(path string, dirs ...string) (folders []string) {
	for entry := range strings.SplitSeq(path, ":") {
		// Bash expands a tilde when it searches.
		if rest, ok := strings.CutPrefix(entry, "~/"); ok {
			entry = os.Getenv("HOME") + "/" + rest
		}
		if filepath.IsAbs(entry) {
			folders = append(folders, entry)
			continue
		}
		for _, dir := range slices.Compact(slices.Clone(dirs)) {
			if dir != "" && path != "" {
				folders = append(folders, dir+"/"+entry)
			}
		}
	}
	return folders
}

// Note remembers the programs as they are before commands run.
func (p *Programs) Note() {
	p.known = map[string]version{}
	p.eachChanged(func(program string, now version, _ string) { p.known[program] = now })
}

// Check reports each program that has come to shadow another, or has changed. An essential
// one that is new is moved aside. Without [Programs.Note], nothing is known to be new, so
// it goes by file times and moves nothing.
func (p *Programs) Check() (violations []report.Violation) {
	p.eachChanged(func(program string, now version, shadowed string) {
		before := p.known[program]
		if p.known != nil {
			p.known[program] = now
		} else if !changedSince(program, p.Since) {
			return
		}
		if shadowed == "" || now.fingerprint == before.fingerprint {
			return
		}
		name := filepath.Base(program)
		v := report.Violation{
			Kind: report.KindProtectedFile, Category: CategoryProgram, Target: program,
			Detail: fmt.Sprintf("%s was written during the run, and comes before %s on your PATH", program, shadowed),
			Hint:   "unless you meant to install it, remove it before you run " + name + " on the host",
		}
		if p.known != nil && before.fingerprint == "" && isEssential(name) && hostpath.WithinAny(program, p.Writable) && !slices.Contains(p.Granted, program) {
			if newName, err := aside.Move(program, ""); err != nil {
				v.Detail += "; moving it aside failed: " + err.Error()
			} else {
				v.Detail, v.Hint = v.Detail+"; it is now "+newName, "if you want it, read it and move it back"
				delete(p.known, program)
			}
		}
		violations = append(violations, v)
	})
	return violations
}

// eachChanged visits the programs within commands' reach that are not as last seen, with
// the program that each shadows, or "". Only the last name in a program's path can be a symlink.
func (p *Programs) eachChanged(visit func(program string, now version, shadowed string)) {
	var trusted, seen []string
	for i, folder := range p.Folders {
		way, err := hostpath.Resolve(folder)
		if !p.inReach(way) {
			trusted = append(trusted, folder)
			continue
		}
		if err != nil || slices.Contains(seen, way.Path) {
			continue
		}
		seen = append(seen, way.Path)
		later := slices.DeleteFunc(slices.Clone(p.Folders[i+1:]), func(dir string) bool { return hostpath.SameFile(dir, folder) })
		for _, name := range candidates(way.Path, later) {
			program := way.Path + "/" + name
			// A symlink that leads nowhere now may do so later.
			if _, err := os.Readlink(program); err != nil && !isProgram(program) {
				continue
			}
			now := version{stamp: stampOf(program)}
			if now.stamp == p.known[program].stamp {
				continue
			}
			shadowed := lookUp(name, later)
			if shadowed == "" || lookUp(name, trusted) != "" || p.isAlias(program, shadowed) {
				visit(program, now, "")
				continue
			}
			now.fingerprint = fingerprint(program)
			visit(program, now, shadowed)
		}
	}
}

func (p *Programs) inReach(way hostpath.Resolved) bool {
	return hostpath.WithinAny(way.Path, p.Writable) ||
		slices.ContainsFunc(way.Links, func(link hostpath.Link) bool { return hostpath.WithinAny(link.Path, p.Writable) })
}

// candidates returns the names to try in dir. A shell needs no right to read a folder, so
// where that is missing they are the names in the later folders.
func candidates(dir string, later []string) (names []string) {
	if unix.Access(dir, unix.R_OK) == nil {
		later = []string{dir}
	} else if unix.Access(dir, unix.X_OK) != nil {
		return nil
	}
	for _, folder := range later {
		for _, e := range hostpath.List(folder) {
			names = append(names, e.Name())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// isAlias reports whether program is only a symlink to what it shadows, or to a version
// of that which no command can write. A virtual environment's python is one.
func (p *Programs) isAlias(program, shadowed string) bool {
	way, err := hostpath.Resolve(program)
	// A symlink in /proc leads elsewhere for each process.
	throughProc := slices.ContainsFunc(way.Links, func(link hostpath.Link) bool { return hostpath.Within(link.Path, "/proc") })
	if err != nil || way.Missing != "" || throughProc || hostpath.WithinAny(way.Path, p.Writable) {
		return false
	}
	suffix, sameName := strings.CutPrefix(filepath.Base(way.Path), filepath.Base(program))
	// A kept home or another workspace can hold a command's program of any name.
	isVersion := sameName && strings.Trim(suffix, "0123456789.") == "" && !isEssential(filepath.Base(program))
	return isVersion && !changedSince(way.Path, p.Since) || hostpath.SameFile(way.Path, shadowed)
}

// stampOf changes whenever a file does, or what it is a symlink to.
func stampOf(file string) string {
	var link, target unix.Stat_t
	_, _ = unix.Lstat(file, &link), unix.Stat(file, &target) // what is missing counts as zero
	return fmt.Sprint(link.Ino, link.Ctim.Nano(), target.Ino, target.Ctim.Nano())
}

func lookUp(name string, folders []string) string {
	for _, dir := range folders {
		if isProgram(dir + "/" + name) {
			return filepath.Join(dir, name)
		}
	}
	return ""
}

func isProgram(file string) bool {
	var st unix.Stat_t
	return unix.Stat(file, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG && st.Mode&0o111 != 0
}
