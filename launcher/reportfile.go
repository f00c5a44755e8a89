package launcher

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// A ReportFile is where a report will be written. It may lie in the workspace:
// nothing that a command leaves there can redirect the write.
type ReportFile struct {
	// file is already open if commands cannot reach it. Otherwise path is replaced.
	file *os.File
	path string
}

// CreateReport prepares to write the report of a run under p to path. Call it
// before the run, so that a bad path is found while nothing is lost. With a nil
// policy, as when one failed to load, any folder may be a command's.
func CreateReport(p *policy.Policy, path string, opts ...Option) (*ReportFile, error) {
	f, err := createReport(p, path, collect(opts))
	if err != nil {
		return nil, fmt.Errorf("cannot write the report to %s: %w", report.Printable(path), err)
	}
	return f, nil
}

func createReport(p *policy.Policy, path string, o options) (*ReportFile, error) {
	if path == "/dev/stdout" || path == "/dev/stderr" || strings.HasPrefix(path, "/dev/fd/") {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		return &ReportFile{file: file}, err
	}
	caller, err := site.Current(o.dir)
	if err != nil {
		return nil, err
	}
	if !filepath.IsAbs(path) {
		path = caller.Dir + "/" + path
	}
	r, err := hostpath.Resolve(path)
	if err != nil {
		return nil, err
	}
	untrusted := []string{"/"}
	if p != nil {
		at, _ := site.Locate(p, caller) // the run will say what is wrong
		untrusted = at.Untrusted()
	}
	for _, link := range r.Links {
		if hostpath.WithinAny(link.Path, untrusted) {
			return nil, fmt.Errorf("%s is a symlink that a sandboxed command could have made", report.Printable(link.Path))
		}
	}
	// An answer can bring any folder within commands' reach.
	info, _ := os.Lstat(r.Path)
	mayBeAllowed := p != nil && p.Sandbox().Ask && (info == nil || info.Mode().IsRegular())
	if !hostpath.WithinAny(r.Path, untrusted) && !mayBeAllowed {
		file, err := os.OpenFile(r.Path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
		return &ReportFile{file: file}, errors.Unwrap(err)
	}
	switch {
	case info == nil:
	case info.IsDir():
		return nil, unix.EISDIR
	case info.Mode()&os.ModeDevice != 0: // no command can make one
		file, err := hostpath.Open(r.Path, os.O_WRONLY|unix.O_NOCTTY)
		return &ReportFile{file: file}, err
	}
	return &ReportFile{path: r.Path}, unix.Access(filepath.Dir(r.Path), unix.W_OK)
}

// Write writes r as one line of JSON. Call it once, after the sandbox is closed.
func (f *ReportFile) Write(r *report.Report) error {
	var data strings.Builder
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(r)
	switch {
	case err != nil:
	case f.file != nil:
		err = writeAndClose(f.file, data.String())
	default:
		err = replace(f.path, data.String())
	}
	if err != nil {
		return fmt.Errorf("cannot write the report: %w", err)
	}
	return nil
}

func writeAndClose(f *os.File, data string) error {
	_, err := f.WriteString(data)
	return errors.Join(err, f.Close())
}

// replace puts a new file at path. Opening what is there would follow a symlink or
// a hard link, or hang on a FIFO.
func replace(path, data string) error {
	dir, err := hostpath.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer dir.Close()
	at, temporary := int(dir.Fd()), ".isolate-"+rand.Text()
	fd, err := unix.Openat(at, temporary, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o666)
	if err == nil {
		if err = writeAndClose(os.NewFile(uintptr(fd), path), data); err == nil {
			err = unix.Renameat(at, temporary, at, filepath.Base(path))
		}
	}
	if err != nil {
		_ = unix.Unlinkat(at, temporary, 0) // it may never have been made
		return fmt.Errorf("%s: %w", report.Printable(path), err)
	}
	return nil
}
