package audit

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/report"
)

// CheckOutside returns an error if a command that can write to the given host
// paths could change the log, or redirect a link on the way to it.
func (l Log) CheckOutside(writable []string) error {
	path := l.Path
	if !filepath.IsAbs(path) {
		dir, err := os.Getwd()
		if err != nil {
			return err
		}
		path = dir + "/" + path // not Join, which drops "link/.." unseen
	}
	// As far as a path cannot be resolved, what was reached is judged.
	way, _ := hostpath.Resolve(path)
	steps := []string{way.Path, way.Path + ".head"}
	for _, link := range way.Links {
		steps = append(steps, link.Path)
	}
	for _, mount := range writable {
		if r, err := hostpath.Resolve(mount); err == nil {
			mount = r.Path
		}
		for _, step := range steps {
			if hostpath.Within(step, mount) {
				return fmt.Errorf("the audit log %s is within the writable mount %s, where the command could rewrite it: move it with --audit FILE",
					report.Printable(l.Path), report.Printable(mount))
			}
		}
	}
	return nil
}
