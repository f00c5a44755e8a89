package guest

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/tetratelabs/wazero"

	"github.com/isolate/isolate/wasm/internal/engine"
)

// scratch is private to the sandbox, unlike /tmp, which a grant may make the host's.
const scratch = "/dev/shm"

// entry is what the cache holds for a module. wazero can cache only in a folder,
// so its file is copied into and out of one that is gone before the guest runs.
type entry struct{ metered, name, code []byte }

func (e entry) encode() (out []byte) {
	for _, part := range [...][]byte{e.metered, e.name, e.code} {
		out = append(binary.LittleEndian.AppendUint32(out, uint32(len(part))), part...)
	}
	return binary.LittleEndian.AppendUint32(out, crc32.ChecksumIEEE(out))
}

// decodeEntry returns the zero entry for one that is damaged.
func decodeEntry(data []byte) (e entry) {
	end := len(data) - crc32.Size
	if end < 0 || crc32.ChecksumIEEE(data[:end]) != binary.LittleEndian.Uint32(data[end:]) {
		return entry{}
	}
	data = data[:end]
	for _, part := range [...]*[]byte{&e.metered, &e.name, &e.code} {
		if len(data) < 4 || int(binary.LittleEndian.Uint32(data)) > len(data)-4 {
			return entry{}
		}
		size := 4 + binary.LittleEndian.Uint32(data)
		*part, data = data[4:size], data[size:]
	}
	return e
}

// compile returns a new entry unless the cached one served.
func compile(program *engine.Program, cached []byte) (fresh []byte, failure *engine.Error) {
	ctx, old := engine.Parallel(context.Background()), decodeEntry(cached)
	program.Metered = old.metered
	top, err := os.MkdirTemp(scratch, "")
	if err != nil {
		return nil, program.Compile(ctx, nil)
	}
	defer os.RemoveAll(top)
	cache, err := wazero.NewCompilationCacheWithDir(top)
	folders, _ := filepath.Glob(top + "/*")
	if err != nil || len(folders) != 1 {
		return nil, program.Compile(ctx, nil)
	}
	if old.metered != nil && os.WriteFile(filepath.Join(folders[0], string(old.name)), old.code, 0o600) != nil {
		return nil, program.Compile(ctx, nil)
	}
	if failure := program.Compile(ctx, cache); failure != nil {
		return nil, failure
	}
	// wazero names the file for the processor too, so a hit here can be its miss.
	names, _ := filepath.Glob(folders[0] + "/*")
	for _, path := range names {
		if name := filepath.Base(path); name != string(old.name) {
			if code, err := os.ReadFile(path); err == nil && len(code)+len(program.Metered) < MaxAttachment/2 {
				return entry{program.Metered, []byte(name), code}.encode(), nil
			}
		}
	}
	return nil, nil
}
