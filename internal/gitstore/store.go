package gitstore

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// ID names an object. It holds the hash's raw bytes, and is empty for no object.
type ID string

// String returns the id as git prints it.
func (id ID) String() string { return hex.EncodeToString([]byte(id)) }

// Format is a repository's hash function, given as the length of its ids in bytes.
type Format int

// NewHash returns the format's hash function.
func (f Format) NewHash() hash.Hash {
	if f == sha256.Size {
		return sha256.New()
	}
	return sha1.New()
}

// Sum returns the id of an object.
func (f Format) Sum(kind Kind, data []byte) ID {
	h := f.NewHash()
	fmt.Fprintf(h, "%s %d\x00", kind, len(data))
	h.Write(data)
	return ID(h.Sum(nil))
}

// parse returns the id that text starts with, or none.
func (f Format) parse(text string) ID {
	raw, err := hex.DecodeString(text[:min(len(text), 2*int(f))])
	if err != nil || len(raw) != int(f) {
		return ""
	}
	return ID(raw)
}

// Kind is an object's type.
type Kind string

// The kinds of object.
const (
	KindCommit Kind = "commit"
	KindTree   Kind = "tree"
	KindBlob   Kind = "blob"
	KindTag    Kind = "tag"
)

const (
	// MaxObject bounds the size of an object that is read. It has room for a folder of
	// half a million files.
	MaxObject = 32 << 20
	// maxFolders and maxPacks bound the places in which each object is looked for.
	maxFolders, maxPacks = 32, 2000
)

var (
	// ErrMissing is returned for an object that the repository does not have.
	ErrMissing = errors.New("it is missing")
	// ErrTimeUp is returned once a store's deadline has passed.
	ErrTimeUp = errors.New("checking it takes too long")

	errForged = errors.New("its content is not what its id says")
)

type object struct {
	kind Kind
	data []byte
}

// A Store reads a repository's objects. It is not safe for concurrent use.
type Store struct {
	files    Files
	format   Format
	deadline time.Time
	// folders are the repository's own folder of objects and its alternates.
	folders []string
	packs   []*pack

	// bases keeps unpacked objects, since many deltas build on the same ones.
	bases     map[packPlace]object
	baseBytes int
	// inflater and input are reused, because making them costs more than most objects.
	inflater io.ReadCloser
	input    *bufio.Reader
}

// Open opens the objects of the git folder dir. Every read after the deadline fails.
// Close the store even after an error.
func Open(files Files, dir string, format Format, deadline time.Time) (*Store, error) {
	s := &Store{files: files, format: format, deadline: deadline, bases: map[packPlace]object{}, input: bufio.NewReader(nil)}
	return s, s.addFolder(dir + "/objects")
}

func (s *Store) addFolder(dir string) error {
	if slices.Contains(s.folders, dir) {
		return nil
	}
	s.folders = append(s.folders, dir)
	names, err := list(s.files, dir+"/pack")
	if err != nil {
		return err
	}
	for _, name := range names {
		if len(s.packs) == maxPacks {
			return fmt.Errorf("%s: %w", dir, errTooLarge)
		}
		if base, ok := strings.CutSuffix(name, ".idx"); ok {
			if p, err := openPack(s.files, dir+"/pack/"+base, s.format); err == nil {
				s.packs = append(s.packs, p)
			} else if !Absent(err) {
				return err
			}
		}
	}
	alternates, err := readFile(s.files, dir+"/info/alternates", 1<<20)
	for line := range strings.SplitSeq(alternates, "\n") {
		switch {
		case line == "" || line[0] == '#':
			continue
		case line[0] == '"' || strings.Contains(line, "\x00") || len(s.folders) == maxFolders:
			return fmt.Errorf("%s/info/alternates cannot be followed", dir)
		case !filepath.IsAbs(line):
			line = dir + "/" + line
		}
		if resolved, err := filepath.EvalSymlinks(line); err == nil {
			line = resolved
		}
		if err := s.addFolder(filepath.Clean(line)); err != nil {
			return err
		}
	}
	return err
}

// Close closes the store's files.
func (s *Store) Close() {
	for _, p := range s.packs {
		p.close()
	}
}

// Expired returns [ErrTimeUp] once the deadline has passed.
func (s *Store) Expired() error {
	if time.Now().After(s.deadline) {
		return ErrTimeUp
	}
	return nil
}

// Read returns an object, whose data must not be changed. Git takes the first copy that it
// finds, and mostly does not check it. So Read fails unless every copy matches the id.
func (s *Store) Read(id ID) (Kind, []byte, error) {
	o, err := s.read(id)
	if err != nil {
		return "", nil, fmt.Errorf("object %.12s: %w", id, err)
	}
	return o.kind, o.data, nil
}

func (s *Store) read(id ID) (found object, err error) {
	if len(id) != int(s.format) {
		return found, errDamaged
	}
	if id == s.format.Sum(KindTree, nil) {
		return object{kind: KindTree}, s.Expired() // git knows the empty tree without storing it
	}
	for i := range len(s.packs) + len(s.folders) {
		var o object
		if err := s.Expired(); err != nil {
			return o, err
		}
		if i < len(s.packs) {
			o, err = s.readPacked(s.packs[i], id, 0)
		} else {
			o, err = s.readLoose(s.folders[i-len(s.packs)], id)
		}
		switch {
		case errors.Is(err, ErrMissing):
		case err != nil:
			return o, err
		case s.format.Sum(o.kind, o.data) != id:
			return o, errForged
		default:
			found = o
		}
	}
	if found.kind == "" {
		return found, ErrMissing
	}
	return found, nil
}

func (s *Store) readLoose(dir string, id ID) (object, error) {
	name := id.String()
	f, err := s.files.Open(dir + "/" + name[:2] + "/" + name[2:])
	if Absent(err) {
		return object{}, ErrMissing
	} else if err != nil {
		return object{}, err
	}
	defer f.Close()
	s.input.Reset(io.LimitReader(f, 2*MaxObject))
	whole, err := s.inflate()
	if err != nil {
		return object{}, err
	}
	header, data, _ := bytes.Cut(whole, []byte{0})
	kind, size, _ := strings.Cut(string(header), " ")
	if kind == "" || size != strconv.Itoa(len(data)) {
		return object{}, errDamaged
	}
	return object{Kind(kind), data}, nil
}

// inflate returns the zlib stream that comes next in s.input.
func (s *Store) inflate() (data []byte, err error) {
	if reusable, ok := s.inflater.(zlib.Resetter); ok {
		err = reusable.Reset(s.input, nil)
	} else {
		s.inflater, err = zlib.NewReader(s.input)
	}
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(s.inflater, MaxObject+1))
	}
	switch {
	case err != nil:
		return nil, errDamaged
	case len(data) > MaxObject:
		return nil, errTooLarge
	}
	return data, nil
}
