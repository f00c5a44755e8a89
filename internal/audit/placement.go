package audit

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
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
	links, end := resolve(path)
	for _, mount := range writable {
		_, mount = resolve(mount)
		for _, step := range append(links, end, end+".head") {
			if step == mount || strings.HasPrefix(step, strings.TrimSuffix(mount, "/")+"/") {
				return fmt.Errorf("the audit log %s is within the writable mount %s, where the command could rewrite it: move it with --audit FILE", l.Path, mount)
			}
		}
	}
	return nil
}

// resolve follows an absolute path, which need not exist, and returns the
// symlinks that it passed and where it ended.
func resolve(path string) (links []string, end string) {
	const maxLinks = 40
	end = "/"
	for path != "" {
		var name string
		name, path, _ = strings.Cut(path, "/")
		next := filepath.Join(end, name)
		target, err := os.Readlink(next)
		if err != nil || len(links) == maxLinks {
			end = next
			continue
		}
		links, path = append(links, next), target+"/"+path
		if filepath.IsAbs(target) {
			end = "/"
		}
	}
	return links, end
}
