package warm

import (
	"sync"

	"github.com/isolate/isolate/internal/hostpath"
)

// A writtenFile names a file among all the sandboxes of this process.
type writtenFile struct {
	// owner is nil for a file in a workspace on the host, which sandboxes may share.
	owner *Sandbox
	path  string
}

// beingWritten has, for each [writtenFile] that a request is writing, a channel that is closed at the end.
var beingWritten sync.Map

// lockToWrite waits until no other request writes the file at a resolved path. A file is written
// in place, so two uploads at once would leave a mixture of both. A command cannot hold this lock.
func (s *Sandbox) lockToWrite(path string) (unlock func()) {
	file, done := writtenFile{s, path}, make(chan struct{})
	if hostpath.Within(path, s.Launcher.Root()) {
		file.owner = nil
	}
	for {
		other, busy := beingWritten.LoadOrStore(file, done)
		if !busy {
			return func() {
				beingWritten.Delete(file)
				close(done)
			}
		}
		<-other.(chan struct{})
	}
}
