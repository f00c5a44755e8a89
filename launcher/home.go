package launcher

import (
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostview"
	"github.com/isolate/isolate/launcher/internal/backend"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

// privateHome tells the user what is thrown away with a home that is not kept. It is nil
// for any other home.
type privateHome struct {
	plan *plan.Plan
	// open opens the folder inside, once.
	open func() (*os.File, error)
}

func watchHome(l *plan.Plan, b backend.Backend) *privateHome {
	if !l.PrivateHome {
		return nil
	}
	return &privateHome{l, sync.OnceValues(func() (*os.File, error) { return b.Open(l.Home, os.O_RDONLY|unix.O_DIRECTORY, 0) })}
}

// prepare opens the home ahead of time, so that the end need not wait for that.
func (h *privateHome) prepare() {
	if h != nil {
		_, _ = h.open() // the result is kept
	}
}

// nameLeftovers gives notify what commands have put in the home. The sandbox must still
// be running.
func (h *privateHome) nameLeftovers(notify func(string)) {
	if h == nil {
		return
	}
	home, err := h.open()
	if err != nil {
		return
	}
	_, _ = home.Seek(0, io.SeekStart) // or some kernels list only what was there when it was opened
	var given []hostview.File
	for _, m := range h.plan.Mounts() {
		if rel, ok := strings.CutPrefix(m.Target, h.plan.Home+"/"); ok && m.Kind == nsinit.File {
			given = append(given, hostview.File{Path: rel, Text: m.Source})
		}
	}
	left := hostview.LeftInHome(home, given)
	if len(left) == 0 {
		return
	}
	const named = 5
	text := report.Printable("~/" + strings.Join(left[:min(named, len(left))], ", ~/"))
	if len(left) > named {
		text += " and more"
	}
	notify("thrown away with the private home: " + text + "\n  keep a home between runs with: --home NAME")
}
