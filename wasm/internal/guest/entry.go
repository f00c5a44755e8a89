package guest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/tetratelabs/wazero"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/wasm/internal/engine"
	"github.com/isolate/isolate/wasm/internal/meter"
)

// scratch is private to the sandbox, unlike /tmp, which a grant may make the host's.
const scratch = "/dev/shm"

// entry is what the cache holds for a module: wazero's file of its code, and after
// that, where wazero does not read, the parts that lead it there and a checksum.
//
// wazero validates a module before it looks in its cache, which would be half of a
// cached start. So it is shown a hollow module, with the code under that one's name.
type entry struct{ code, hollow, name []byte }

func (e entry) encode() []byte {
	out := e.code
	for _, part := range [...][]byte{e.hollow, e.name} {
		out = binary.LittleEndian.AppendUint32(append(out, part...), uint32(len(part)))
	}
	return binary.LittleEndian.AppendUint32(out, crc32.ChecksumIEEE(out))
}

// decodeEntry returns the zero entry for one that is damaged.
func decodeEntry(data []byte) (e entry) {
	end := len(data) - crc32.Size
	if end < 0 || crc32.ChecksumIEEE(data[:end]) != binary.LittleEndian.Uint32(data[end:]) {
		return entry{}
	}
	for _, part := range [...]*[]byte{&e.name, &e.hollow} {
		if end -= 4; end < 0 || int(binary.LittleEndian.Uint32(data[end:])) > end {
			return entry{}
		}
		start := end - int(binary.LittleEndian.Uint32(data[end:]))
		*part, end = data[start:end], start
	}
	e.code = data[:end]
	return e
}

// mapEntry maps the file privately, so that nothing can be written through it.
func mapEntry(f *os.File) entry {
	info, err := f.Stat()
	if err != nil {
		return entry{}
	}
	data, _ := unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_POPULATE) // then it is a miss
	return decodeEntry(data)
}

// folder is the only kind of cache that wazero has.
type folder struct {
	wazero.CompilationCache
	top, path string
}

func newFolder() (f folder, err error) {
	if f.top, err = os.MkdirTemp(scratch, ""); err != nil {
		return f, err
	}
	f.CompilationCache, err = wazero.NewCompilationCacheWithDir(f.top)
	if paths, _ := filepath.Glob(f.top + "/*"); err == nil && len(paths) == 1 {
		f.path = paths[0]
		return f, nil
	}
	f.remove()
	return f, errors.Join(errors.ErrUnsupported, err)
}

func (f folder) remove() { _ = os.RemoveAll(f.top) } // it goes with the sandbox anyway

// only returns the folder's entry, if it has just one.
func (f folder) only() os.DirEntry {
	if entries, _ := os.ReadDir(f.path); len(entries) == 1 {
		return entries[0]
	}
	return nil
}

// restore gives the program its code from the cache's file, which may be nil. The
// file is closed before the guest runs.
func restore(ctx context.Context, program *engine.Program, cached *os.File) bool {
	defer cached.Close()
	e := mapEntry(cached)
	if e.code == nil {
		return false
	}
	f, err := newFolder()
	if err != nil {
		return false
	}
	defer f.remove()
	if os.Symlink(fmt.Sprint("/proc/self/fd/", cached.Fd()), filepath.Join(f.path, string(e.name))) != nil {
		return false
	}
	program.Metered = e.hollow
	// On another processor wazero wants another name, and then compiles the hollow module.
	if program.Compile(ctx, f.CompilationCache) == nil && f.only() != nil && f.only().Type() == fs.ModeSymlink {
		return true
	}
	program.Metered = nil
	return false
}

// compile returns a new entry for the cache, unless the old one served.
func compile(program *engine.Program, cached *os.File) (fresh []byte, failure *engine.Error) {
	ctx := engine.Parallel(context.Background())
	if restore(ctx, program, cached) {
		return nil, nil
	}
	f, err := newFolder()
	if err != nil {
		return nil, program.Compile(ctx, nil)
	}
	defer f.remove()
	if failure := program.Compile(ctx, f.CompilationCache); failure != nil && program.Metered != nil {
		return nil, program.Compile(ctx, nil) // limits.tmp_size may leave the folder no room
	} else if failure != nil || f.only() == nil {
		return nil, failure
	}
	path, e := filepath.Join(f.path, f.only().Name()), entry{hollow: meter.Hollow(program.Metered)}
	if e.code, err = os.ReadFile(path); err != nil || len(e.code)+len(e.hollow) > MaxAttachment-1<<20 || os.Remove(path) != nil {
		return nil, nil
	}
	if program.CompileAside(ctx, e.hollow) != nil || f.only() == nil {
		return nil, nil
	}
	e.name = []byte(f.only().Name())
	return e.encode(), nil
}
