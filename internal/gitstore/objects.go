package gitstore

import (
	"fmt"
	"strconv"
	"strings"
)

// Mode is the type of an entry in a tree or an index.
type Mode uint32

// The modes that git tells apart.
const (
	ModeTree       Mode = 0o040000
	ModeFile       Mode = 0o100644
	ModeExecutable Mode = 0o100755
	ModeSymlink    Mode = 0o120000
	ModeGitlink    Mode = 0o160000
)

// ModeOf returns the mode that git takes a stored number for.
func ModeOf(number uint32) Mode {
	const regular = 0o100000
	switch kind := Mode(number & 0o170000); {
	case kind == ModeTree, kind == ModeSymlink:
		return kind
	case kind == regular && number&0o100 != 0:
		return ModeExecutable
	case kind == regular:
		return ModeFile
	}
	return ModeGitlink
}

// Entry is a name in a tree. A forged tree can have a slash in a name, or one name twice.
type Entry struct {
	Name string
	Mode Mode
	ID   ID
}

// Commit is what a commit says, apart from its people and its message.
type Commit struct {
	Tree    ID
	Parents []ID
	// Time is the committer's, in Unix seconds. It is only a claim.
	Time   int64
	Signed bool
}

// Tree returns a tree's entries.
func (s *Store) Tree(id ID) ([]Entry, error) { return readAs(s, id, KindTree, parseTree) }

// Commit returns a commit.
func (s *Store) Commit(id ID) (Commit, error) { return readAs(s, id, KindCommit, parseCommit) }

// Peel follows tags, and returns the first object that is none.
func (s *Store) Peel(id ID) (ID, Kind, error) {
	for {
		kind, data, err := s.Read(id)
		if kind != KindTag {
			return id, kind, err
		}
		id = s.format.parse(strings.TrimPrefix(string(data), "object "))
	}
}

func readAs[T any](s *Store, id ID, want Kind, parse func(string, Format) (T, bool)) (parsed T, err error) {
	kind, data, err := s.Read(id)
	if err != nil {
		return parsed, err
	}
	parsed, ok := parse(string(data), s.format)
	if !ok || kind != want {
		return parsed, fmt.Errorf("object %.12s is not a well-formed %s", id, want)
	}
	return parsed, nil
}

func parseTree(data string, format Format) (entries []Entry, ok bool) {
	for data != "" {
		head, rest, _ := strings.Cut(data, "\x00")
		digits, name, _ := strings.Cut(head, " ")
		mode, err := strconv.ParseUint(digits, 8, 32)
		if err != nil || name == "" || len(rest) < int(format) {
			return nil, false
		}
		entries, data = append(entries, Entry{name, ModeOf(uint32(mode)), ID(rest[:format])}), rest[format:]
	}
	return entries, true
}

func parseCommit(data string, format Format) (c Commit, ok bool) {
	header, _, _ := strings.Cut(data, "\n\n")
	first, header, _ := strings.Cut(header, "\n")
	tree, ok := strings.CutPrefix(first, "tree ")
	c.Tree = format.parse(tree)
	for line := range strings.SplitSeq(header, "\n") {
		switch key, value, _ := strings.Cut(line, " "); key {
		case "parent":
			c.Parents = append(c.Parents, format.parse(value))
		case "committer":
			seconds, _, _ := strings.Cut(strings.TrimSpace(value[strings.LastIndexByte(value, '>')+1:]), " ")
			c.Time, _ = strconv.ParseInt(seconds, 10, 64) // git, too, takes a bad time for 0
		case "gpgsig", "gpgsig-sha256":
			c.Signed = true
		}
	}
	return c, ok && c.Tree != ""
}
