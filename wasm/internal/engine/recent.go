package engine

import (
	"context"
	"crypto/sha256"
	"slices"
	"sync"

	"github.com/tetratelabs/wazero"
)

// recentModules is how many compiled modules a process keeps for its later guests.
const recentModules = 16

type kept struct {
	digest  [sha256.Size]byte
	metered []byte
	release func()
}

var recent struct {
	sync.Mutex
	cache   wazero.CompilationCache
	modules []kept // the latest first
}

// CompileShared is [Program.Compile] with a cache in this process's memory.
func (p *Program) CompileShared(ctx context.Context) *Error {
	digest := sha256.Sum256(p.binary)
	same := func(k kept) bool { return k.digest == digest }
	recent.Lock()
	if recent.cache == nil {
		recent.cache = wazero.NewCompilationCache()
	}
	if i := slices.IndexFunc(recent.modules, same); i >= 0 {
		p.Metered = recent.modules[i].metered
	}
	recent.Unlock()
	if failure := p.Compile(ctx, recent.cache); failure != nil {
		return failure
	}
	recent.Lock()
	defer recent.Unlock()
	drop := slices.IndexFunc(recent.modules, same)
	if drop < 0 && len(recent.modules) == recentModules {
		drop = recentModules - 1
	}
	if drop >= 0 {
		recent.modules[drop].release()
		recent.modules = slices.Delete(recent.modules, drop, drop+1)
	}
	recent.modules = slices.Insert(recent.modules, 0, kept{digest, p.Metered, p.hold()})
	return nil
}
