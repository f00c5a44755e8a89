package audit

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// DefaultRotateSize is the size at which a file of the log is rotated.
const DefaultRotateSize = 32 << 20

// Log names an audit log. Its files and folder are made by the first append.
type Log struct {
	// Path is the current file. The head is Path.head, and rotated files are
	// Path.000001 and so on.
	Path string
	// RotateSize replaces [DefaultRotateSize] when it is not zero.
	RotateSize int64
	// Notify, if it is not nil, is told when another process keeps the log locked.
	Notify func(text string)
}

// Append adds one entry for each of details, under one lock: all of them or
// none. It does not wait for the disk.
func (l Log) Append(sandboxID, label string, details ...Details) error {
	if len(details) == 0 {
		return nil
	}
	if err := l.append(sandboxID, label, details); err != nil {
		return fmt.Errorf("append to the audit log: %w", err)
	}
	return nil
}

func (l Log) append(sandboxID, label string, details []Details) error {
	headFile, _, err := open(l.headPath(), os.O_RDWR|os.O_CREATE)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(filepath.Dir(l.Path), 0o700); err == nil {
			headFile, _, err = open(l.headPath(), os.O_RDWR|os.O_CREATE)
		}
	}
	if err != nil {
		return err
	}
	defer release(headFile)
	if err := l.lock(headFile, unix.LOCK_EX); err != nil {
		return err
	}
	// A lost head is never rebuilt from the log, which would bless a cut-off
	// tail. Numbering starts again instead, and Verify shows where.
	h, err := readHead(headFile)
	if err != nil && !errors.Is(err, errBadHead) {
		return err
	}
	log, size, err := l.openCurrent(headFile, &h)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()

	var lines bytes.Buffer
	if size > 0 && !holds(log, size-1, "\n") {
		lines.WriteByte('\n') // keep new entries readable beside the damage
	}
	next, err := chain(&lines, h, Entry{SandboxID: sandboxID, AgentID: label}, details)
	if err != nil {
		return err
	}
	announced := h
	announced.Pending = &pending{Start: size, End: size + int64(lines.Len()), Count: next.Count, Hash: next.Hash}
	if err := announced.write(headFile); err != nil {
		return err
	}
	if _, err := log.Write(lines.Bytes()); err != nil {
		if log.Truncate(size) == nil {
			_ = h.write(headFile) // if this fails, the next append does the same
		}
		return err
	}
	return next.write(headFile)
}

// chain writes the lines that follow h, and returns the head after them.
func chain(lines *bytes.Buffer, h head, e Entry, details []Details) (head, error) {
	e.Version, e.Timestamp = Version, time.Now().UTC()
	var body bytes.Buffer
	for _, d := range details {
		body.Reset()
		err := encode(&body, d)
		if err != nil {
			return h, err
		}
		if e.Details, err = fitted(body.Bytes()); err != nil {
			return h, err
		}
		h.Count++
		e.Seq, e.PrevHash, e.Event, e.ViolationType = h.Count, h.Hash, d.event(), ""
		if v, ok := d.(Violation); ok {
			e.ViolationType = v.Kind
		}
		if h.Hash, err = seal(lines, &e); err != nil {
			return h, err
		}
	}
	return h, nil
}

// openCurrent opens the file to append to, after recovery and rotation.
func (l Log) openCurrent(headFile *os.File, h *head) (*os.File, int64, error) {
	const flag = os.O_RDWR | os.O_CREATE | os.O_APPEND
	log, size, err := open(l.Path, flag)
	if err != nil {
		return nil, 0, err
	}
	if h.Pending != nil {
		size = h.settle(log, size)
		if err = log.Truncate(size); err == nil {
			err = h.write(headFile)
		}
		if err != nil {
			return nil, 0, errors.Join(err, log.Close())
		}
	}
	if size < cmp.Or(l.RotateSize, DefaultRotateSize) {
		return log, size, nil
	}
	_ = log.Close()
	numbers, err := l.rotated()
	if err != nil {
		return nil, 0, err
	}
	if err := os.Rename(l.Path, l.rotatedPath(slices.Max(append(numbers, 0))+1)); err != nil {
		return nil, 0, err
	}
	return open(l.Path, flag)
}

func (l Log) headPath() string         { return l.Path + ".head" }
func (l Log) rotatedPath(n int) string { return fmt.Sprintf("%s.%06d", l.Path, n) }

// rotated returns the numbers of the rotated files, oldest first.
func (l Log) rotated() ([]int, error) {
	files, err := os.ReadDir(filepath.Dir(l.Path))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var numbers []int
	for _, f := range files {
		suffix, ok := strings.CutPrefix(f.Name(), filepath.Base(l.Path)+".")
		if n, err := strconv.Atoi(suffix); ok && err == nil && filepath.Base(l.rotatedPath(n)) == f.Name() {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, nil
}

// Prepare builds the JSON encoders that the end of a run needs, which takes longer
// than the append itself. Call it while waiting for the command.
func Prepare() {
	_, _ = json.Marshal([]Details{Executed{}, Closed{}}) // only the side effect counts
}
