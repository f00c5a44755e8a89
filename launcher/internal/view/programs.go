package view

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/launcher/internal/program"
	"github.com/isolate/isolate/nsinit"
)

// LookPath finds the command's program as PID 1 will.
func (v View) LookPath(spec *nsinit.Command) (path string, found bool) {
	dirs := []string{""}
	if !strings.Contains(spec.Program, "/") {
		dirs = filepath.SplitList(site.Environ(spec.Env).Get("PATH"))
	}
	for _, dir := range dirs {
		path = spec.Program
		if dir != "" {
			path = dir + "/" + path
		}
		if !filepath.IsAbs(path) {
			path = spec.Dir + "/" + path
		}
		if info, err := fs.Stat(viewFS{view: v}, path[1:]); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path, true
		}
	}
	return path, false
}

// ResolveShim returns the program that a version manager's shim would run for c.
func (v View) ResolveShim(path string, c *nsinit.Command) (string, bool) {
	if behind, ok := (hostview.Lookup{Dir: c.Dir, Environ: c.Env, Sees: v.reaches}).ResolveShim(path); ok {
		return behind, true
	}
	return path, false
}

// Matching returns the files that a ShellExec pattern names, or for DIR/** the
// folders. Of several programs of one name on the PATH, the first counts.
func (v View) Matching(pattern string) (paths []string) {
	// In a grant only * is special, and it is already escaped where it is literal.
	pattern = strings.NewReplacer("?", `\?`, "[", `\[`, "]", `\]`, "{", `\{`, "}", `\}`).Replace(pattern)
	if rest, absolute := strings.CutPrefix(pattern, "/"); absolute {
		rest, folders := strings.CutSuffix(rest, "/**")
		if rest == "**" {
			return []string{"/"}
		}
		return v.glob("/", rest, folders)
	}
	for _, dir := range filepath.SplitList(v.Plan.Env.Get("PATH")) {
		if !filepath.IsAbs(dir) {
			continue
		}
		for _, path := range v.glob(dir, pattern, false) {
			if !slices.ContainsFunc(paths, func(first string) bool { return filepath.Base(first) == filepath.Base(path) }) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

func (v View) glob(dir, pattern string, folders bool) (paths []string) {
	files := viewFS{v, dir}
	matches, _ := doublestar.Glob(files, pattern) // what cannot be listed is not granted
	for _, match := range matches {
		if info, err := files.Stat(match); err == nil && info.IsDir() == folders {
			paths = append(paths, filepath.Join(dir, match))
		}
	}
	return paths
}

// viewFS is a folder of the view as an [fs.StatFS].
type viewFS struct {
	view View
	dir  string
}

func (f viewFS) Open(name string) (fs.File, error) {
	return f.view.OpenFile(f.dir+"/"+name, unix.O_RDONLY)
}

func (f viewFS) Stat(name string) (fs.FileInfo, error) {
	file, err := f.view.OpenFile(f.dir+"/"+name, unix.O_PATH)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Stat()
}

// Header returns how the file at path starts, or nothing if it cannot be read.
func (v View) Header(path string) program.Header {
	f, err := v.openRegular(path)
	if err != nil {
		return program.Header{}
	}
	defer f.Close()
	return program.ReadHeader(f)
}
