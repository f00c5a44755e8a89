package registries

import (
	"archive/zip"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostview"
)

// installations returns the tool's programs on PATH, with symlinks and version managers'
// shims resolved. It leaves out those that a command could have put there, and returns
// one of them apart.
func (l *learner) installations() (programs []string, untrusted string) {
	// From a folder that holds nothing, no version file is read, and a relative entry of
	// PATH finds no program.
	lookup := hostview.Lookup{Dir: os.DevNull, Environ: l.Environ}
	for _, name := range l.programs {
		lookup.Find(name, func(path string) bool {
			resolved, ok := l.Trusted(path)
			if behind, isShim := lookup.ResolveShim(path); ok && isShim {
				resolved, ok = l.Trusted(behind)
			}
			if !ok {
				untrusted = path
			} else if !slices.Contains(programs, resolved) {
				programs = append(programs, resolved)
			}
			return false
		})
	}
	return programs, untrusted
}

// prefixOf returns the folder above the one that holds a program.
func prefixOf(program string) string { return filepath.Dir(filepath.Dir(program)) }

// A clue tells where a tool keeps a default.
type clue struct {
	// member is the file to read, if the one that is searched is a zip archive.
	member string
	// start is fixed text, and each group of rest, which must follow it, is a host or a URL.
	start, rest string
}

// maxClue is the most that the rest of a clue can match.
const maxClue = 2048

// search returns what the clue finds in the first trusted file beneath dir that matches one
// of the globs and has it.
func (l *learner) search(c clue, dir string, globs ...string) []string {
	for _, glob := range globs {
		paths, _ := filepath.Glob(filepath.Join(escapeGlob(dir), glob)) // the globs are well-formed
		for _, path := range paths {
			path, ok := l.Trusted(path)
			if !ok {
				continue
			}
			if found := l.set.memory.about(path, c.start+c.rest, func() []string { return c.inFile(path) }); len(found) > 0 {
				return found
			}
		}
	}
	return nil
}

func escapeGlob(path string) string {
	var escaped []byte
	for _, c := range []byte(path) {
		if bytes.IndexByte([]byte(`*?[\`), c) >= 0 {
			escaped = append(escaped, '\\')
		}
		escaped = append(escaped, c)
	}
	return string(escaped)
}

// inFile returns nothing for a file that cannot be read.
func (c clue) inFile(path string) []string {
	if c.member == "" {
		f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			return nil
		}
		defer f.Close()
		return c.in(f)
	}
	archive, err := zip.OpenReader(path)
	if err != nil {
		return nil
	}
	defer archive.Close()
	member, err := archive.Open(c.member)
	if err != nil {
		return nil
	}
	defer member.Close()
	return c.in(member)
}

// in returns the groups of the first match. It reads piece by piece, since a program may
// have a hundred megabytes.
func (c clue) in(from io.Reader) (found []string) {
	rest, start := regexp.MustCompile(`(?s)\A`+c.rest), []byte(c.start)
	overlap := len(start) + maxClue
	buffer, kept := make([]byte, 256<<10), 0
	for {
		n, err := io.ReadFull(from, buffer[kept:])
		for piece := buffer[:kept+n]; ; {
			var ok bool
			// A match near the end might be cut short, and is left for the next piece.
			if _, piece, ok = bytes.Cut(piece, start); !ok || err == nil && len(piece) < maxClue {
				break
			}
			if groups := rest.FindSubmatch(piece[:min(len(piece), maxClue)]); groups != nil {
				for _, group := range groups[1:] {
					found = append(found, asURL(string(group)))
				}
				return found
			}
		}
		if err != nil {
			return nil
		}
		kept = copy(buffer, buffer[len(buffer)-overlap:])
	}
}
