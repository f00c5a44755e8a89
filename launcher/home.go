package launcher

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/launcher/internal/asking"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/launcher/internal/view"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// leftovers tells the user of the files that commands wrote where the host will not find
// them: in a home that is not kept, and beside the workspace. A nil one says nothing.
type leftovers struct {
	view view.View
	// argv is the sandbox's only command, if it has only one.
	argv []string
	// folders are searched at the end. Each function opens one inside, once.
	folders map[string]func() (*os.File, error)
	// asked tells the host paths that were mounted during the run. It may be nil.
	asked *asking.Paths
}

func newLeftovers(v view.View, argv []string) *leftovers {
	l := v.Plan
	v.Dir = l.Workdir
	w := &leftovers{view: v, argv: argv, folders: map[string]func() (*os.File, error){}}
	watch := func(dir string) {
		w.folders[dir] = sync.OnceValues(func() (*os.File, error) { return v.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY) })
	}
	if l.PrivateHome {
		watch(l.HomeInside)
	}
	// What lies directly in a folder such as /tmp is meant to be thrown away.
	if dir, around := filepath.Dir(l.Root), l.Around(l.Root); around.Kind == nsinit.Scratch && around.Target != l.HomeInside && around.Target != dir {
		watch(dir)
	}
	return w
}

// prepare opens the folders ahead of time, so that the end need not wait for that.
func (w *leftovers) prepare() {
	if w == nil {
		return
	}
	for _, open := range w.folders {
		_, _ = open() // the result is kept
	}
}

// nameLeftovers gives notify what commands have left. The sandbox must still be running.
func (w *leftovers) nameLeftovers(notify func(string)) {
	if w == nil {
		return
	}
	l := w.view.Plan
	var inHome, beside []string
	for _, path := range w.view.NamedBeside(w.argv) {
		if m := l.MountAt(path); (m.Kind == nsinit.Scratch || m.Private) && w.view.Has(path) && !w.asked.Shows(path) {
			beside = append(beside, w.view.FolderToGrant(path))
		}
	}
	for _, path := range slices.DeleteFunc(w.search(), w.asked.Shows) {
		// Beside a workspace that is directly in the home, only the command's words tell.
		top := w.view.FolderToGrant(path)
		isInProjects := hostpath.Within(l.Root, filepath.Dir(top)) && filepath.Dir(top) != l.Home
		if rel, ok := strings.CutPrefix(path, l.HomeInside+"/"); ok && !isInProjects && !slices.Contains(beside, top) {
			inHome = append(inHome, "~/"+rel)
		} else {
			beside = append(beside, top)
		}
	}
	if len(inHome) > 0 {
		notify("thrown away with the private home: " + firstFew(inHome) + "\n  keep a home between runs with: --home NAME")
	}
	if slices.Sort(beside); len(beside) > 0 {
		advice := "keep it with"
		if plan.LooksLikeFile(beside[0]) {
			advice = "make sure that the host has it, and then keep it with"
		}
		notify("written beside the workspace, and so not on the host: " + firstFew(slices.Compact(beside)) +
			"\n  " + advice + ": --rw " + report.Printable(danger.Quote(beside[0])))
	}
}

// search returns the files that commands have put in the watched folders, sorted.
func (w *leftovers) search() (paths []string) {
	for dir, open := range w.folders {
		f, err := open()
		if err != nil {
			continue
		}
		_, _ = f.Seek(0, io.SeekStart) // or some kernels list only what was there when it was opened
		var given []hostview.File
		for _, m := range w.view.Plan.Mounts() {
			if rel, ok := strings.CutPrefix(m.Target, dir+"/"); ok && m.Kind == nsinit.File {
				given = append(given, hostview.File{Path: rel, Text: m.Source})
			}
		}
		for _, rel := range hostview.LeftInHome(f, given) {
			paths = append(paths, dir+"/"+rel)
		}
	}
	slices.Sort(paths)
	return paths
}

func firstFew(paths []string) string {
	const named = 5
	text := report.Printable(strings.Join(paths[:min(named, len(paths))], ", "))
	if len(paths) > named {
		text += " and more"
	}
	return text
}
