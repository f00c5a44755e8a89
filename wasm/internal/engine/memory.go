package engine

import (
	"fmt"

	"github.com/tetratelabs/wazero/experimental"
	"golang.org/x/sys/unix"
)

const pageSize = 64 << 10

// memory is a guest's linear memory. It is mapped at its full size from the start,
// so that growing copies nothing, and the limit is no part of the compiled code.
type memory struct {
	mapped []byte
	// refused is set once the guest has asked for more than the limit.
	refused bool
}

func newMemory(limit int64, pages uint32) (m *memory, err error) {
	// wazero keeps the length in 32 bits, and so cannot tell 4 GiB from none.
	limit = min(limit, 1<<32-pageSize)
	if int64(pages)*pageSize > limit {
		return &memory{refused: true}, Failf(Instantiation, "the module starts with %d KiB of memory, and the limit is %d KiB", int64(pages)*pageSize>>10, limit>>10)
	}
	m = new(memory)
	if m.mapped, err = unix.Mmap(-1, 0, int(limit), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE); err != nil {
		err = fmt.Errorf("reserve %d MiB of address space for the guest's memory: %w\n  lower --memory, or lift the limit on address space", limit>>20, err)
	}
	return m, err
}

func (m *memory) Allocate(_, _ uint64) experimental.LinearMemory { return m }

func (m *memory) Reallocate(size uint64) []byte {
	if size > uint64(len(m.mapped)) {
		m.refused = true
		return nil
	}
	return m.mapped[:size:size]
}

// Free does nothing, since wazero calls it while the guest is still on the stack.
func (*memory) Free() {}

func (m *memory) unmap() { _ = unix.Munmap(m.mapped) } // it fails only for a bad range
