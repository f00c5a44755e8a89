package audit

import (
	"path/filepath"

	"github.com/isolate/isolate/internal/xdg"
)

// Open names the log at path, or the default log if path is empty.
func Open(path string) (Log, error) {
	if path != "" {
		return Log{Path: path}, nil
	}
	state, err := xdg.State()
	return Log{Path: filepath.Join(state, "audit.jsonl")}, err
}
