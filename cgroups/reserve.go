package cgroups

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// The bounds of [Group.MakeRoom].
const (
	// cramped is the room below which a shell and one small program may not start.
	cramped = 4 << 20
	// roomGiven is the room that is made, and mostLent how far that may take the limit.
	roomGiven, mostLent = 8 << 20, 32 << 20
)

// MakeRoom keeps a group usable whose memory is full of files in a tmpfs. No kill frees that
// memory, so even the command that would remove the files would be killed.
//
// While the files leave less than 4 MiB, it sets the limit 8 MiB above what they hold, but never
// more than 32 MiB above the limit that the group was created with. A later call puts the limit
// back, once there is room again. It reports whether the files fill the group.
func (g *Group) MakeRoom() (full bool, err error) {
	if g.memory == 0 {
		return false, nil
	}
	g.lending.Lock()
	defer g.lending.Unlock()
	dir := g.memoryFolder()
	if dir == "" {
		return false, errRemoved
	}
	total, err := readNumber(dir, g.usageFile(dir), "")
	fullAt := g.memory - min(cramped, g.memory/4)
	if err != nil || total <= fullAt && g.lent == 0 {
		return false, err
	}
	stat, err := readText(dir, "memory.stat")
	if err != nil {
		return false, err
	}
	use := divideMemory(stat, total, g.v2)
	held := use.files
	// The kernel's memory for many small files counts too. It cannot be told from the kernel's
	// caches, but those are dropped before anything is killed.
	if e, err := g.treeEvents(); err == nil && e.oomKills > g.killsWhenRoomy {
		if held += use.kernel; total <= fullAt {
			g.killsWhenRoomy = e.oomKills
		}
	}
	var lend int64
	if full = held > fullAt; full {
		lend = min(max(held+roomGiven-g.memory, 0), mostLent)
	}
	// A limit below what processes use would get one of them killed.
	if lend == g.lent || lend < g.lent && held+use.processes > g.memory+lend {
		return full, nil
	}
	if err := g.writeMemoryLimit(dir, g.memory+lend, lend > g.lent); err != nil {
		return full, fmt.Errorf("change the memory limit: %w", err)
	}
	g.lent = lend
	return full, nil
}

// memoryFolder returns "" once g has been removed.
func (g *Group) memoryFolder() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, f := range g.folders {
		if f.has&memory != 0 {
			return f.path
		}
	}
	return ""
}

// usageFile names the counter that the limit applies to.
func (g *Group) usageFile(dir string) string {
	switch {
	case g.v2:
		return "memory.current"
	case exists(dir + "/memory.memsw.usage_in_bytes"):
		return "memory.memsw.usage_in_bytes"
	}
	return "memory.usage_in_bytes"
}

// memoryUse is the memory that a group cannot give up, in bytes.
type memoryUse struct{ files, processes, kernel int64 }

// divideMemory divides a group's total by its memory.stat. What is in swap counts as files.
func divideMemory(stat string, total int64, v2 bool) memoryUse {
	counts := map[string]int64{}
	for line := range strings.Lines(stat) {
		name, number, _ := strings.Cut(strings.TrimSpace(line), " ")
		counts[name], _ = strconv.ParseInt(number, 10, 64) // what is missing is 0
	}
	files, processes, cache := counts["shmem"], counts["anon"], counts["file"]
	if !v2 {
		swapped := counts["total_swap"]
		files, processes, cache = counts["total_shmem"]+swapped, counts["total_rss"], counts["total_cache"]+swapped
	}
	return memoryUse{files, processes, max(total-processes-cache, 0)}
}

func (g *Group) writeMemoryLimit(dir string, limit int64, raising bool) error {
	// On v1, the limit for memory and swap together must never be the lower one.
	names := []string{"memory.limit_in_bytes", "memory.memsw.limit_in_bytes"}
	switch {
	case g.v2:
		names = []string{"memory.max"}
	case !exists(dir + "/" + names[1]):
		names = names[:1]
	case raising:
		names[0], names[1] = names[1], names[0]
	}
	for _, name := range names {
		if err := os.WriteFile(dir+"/"+name, []byte(strconv.FormatInt(limit, 10)), 0); err != nil {
			return err
		}
	}
	return nil
}
