package policy

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/isolate/isolate/policy/internal/units"
)

// DefaultPids is the cap on processes and threads where none was asked for and
// one can be enforced.
const DefaultPids = 4096

// Limits is the [limits] table. Zero means that a limit was not asked for,
// except in KillAfter and Capture, which always hold the value to use.
type Limits struct {
	// Timeout is wall time, and CPUTime the time on all processors together.
	Timeout, CPUTime time.Duration
	// KillAfter is the time between SIGTERM and SIGKILL: 2 s by default.
	KillAfter time.Duration
	// Memory, Output and TmpSize are in bytes. Pids counts threads too.
	Memory, Pids, Output, TmpSize int64
	// CPUs is a share of processors, such as 0.5.
	CPUs float64
	// Capture is the number of characters of captured output that are kept:
	// 50,000 by default.
	Capture int
	// Rlimits are sorted by name. Those not listed are inherited.
	Rlimits []Rlimit
	// CgroupParent is an absolute path.
	CgroupParent string
}

// Rlimit is the soft and hard value of one resource limit.
type Rlimit struct {
	Name     string // in lower case, such as "nofile"
	Resource int    // as setrlimit takes it
	Value    uint64 // math.MaxUint64 for unlimited
}

// Limits returns a copy of the [limits] table.
func (p *Policy) Limits() Limits {
	l := p.limits
	l.Rlimits = slices.Clone(l.Rlimits)
	return l
}

func limitKeys() []key {
	const kernelMaxPids = 1 << 22
	return []key{
		single("limits.timeout", optional(duration()), func(p *Policy) *time.Duration { return &p.limits.Timeout }, tighter),
		single("limits.cpu_time", optional(duration()), func(p *Policy) *time.Duration { return &p.limits.CPUTime }, tighter),
		single("limits.kill_after", duration(), func(p *Policy) *time.Duration { return &p.limits.KillAfter }, atMost),
		// The kernel rounds sizes down to pages, and a tmpfs of 0 has no limit.
		single("limits.memory", optional(atLeast(4096, size())), func(p *Policy) *int64 { return &p.limits.Memory }, tighter),
		single("limits.tmp_size", optional(atLeast(4096, size())), func(p *Policy) *int64 { return &p.limits.TmpSize }, tighter),
		// The smallest quota is 1 ms in a period of 100 ms.
		single("limits.cpus", optional(atLeast(0.01, decimal(8192))), func(p *Policy) *float64 { return &p.limits.CPUs }, tighter),
		single("limits.pids", atLeastOnePid(kernelMaxPids), func(p *Policy) *int64 { return &p.limits.Pids },
			func(child, parent int64) bool {
				return child != 0 && (child <= parent || parent == 0 && child <= DefaultPids)
			}),
		single("limits.output", optional(size()), func(p *Policy) *int64 { return &p.limits.Output }, tighter),
		single("limits.capture", atLeast(1, count[int](math.MaxInt32)), func(p *Policy) *int { return &p.limits.Capture }, atMost),
		single("limits.cgroup_parent", text(parseCgroupParent), func(p *Policy) *string { return &p.limits.CgroupParent }, fixed),
		{
			name: "limits.rlimits", shape: shapeTable, set: setRlimit, get: getRlimits, subset: rlimitsWithin,
			reset: func(p *Policy) { p.limits.Rlimits = nil },
		},
	}
}

// atLeastOnePid refuses 0, which reads as "no limit" and would give the default.
func atLeastOnePid(most int64) codec[int64] {
	c := atLeast(1, count[int64](most))
	c.format = optional(c).format
	return c
}

func parseCgroupParent(s string, from origin) (string, error) {
	if from.child {
		return "", errNamesFile(s)
	}
	if !filepath.IsAbs(s) {
		return "", fmt.Errorf("%q is not the absolute path of a cgroup", s)
	}
	return filepath.Clean(s), nil
}

// rlimitNames is in the order of the kernel's numbers on amd64 and arm64.
var rlimitNames = []string{
	"cpu", "fsize", "data", "stack", "core", "rss", "nproc", "nofile",
	"memlock", "as", "locks", "sigpending", "msgqueue", "nice", "rtprio", "rttime",
}

func setRlimit(p *Policy, s string, _ origin) error {
	name, value, ok := strings.Cut(strings.ToLower(s), "=")
	if !ok {
		return fmt.Errorf("%q is not NAME=N, such as nofile=1024", s)
	}
	name, err := parseKeyword(strings.TrimPrefix(strings.TrimSpace(name), "rlimit_"), rlimitNames...)
	if err != nil {
		return err
	}
	limit := Rlimit{Name: name, Resource: slices.Index(rlimitNames, name), Value: math.MaxUint64}
	if value = strings.TrimSpace(value); value != "unlimited" {
		var n int64
		switch name {
		case "fsize", "data", "stack", "core", "rss", "memlock", "as", "msgqueue":
			n, err = units.Size(value)
		default:
			n, err = units.Count(value, math.MaxInt64)
		}
		limit.Value = uint64(n)
	}
	p.limits.Rlimits = withEntry(p.limits.Rlimits, limit, func(r Rlimit) string { return r.Name })
	return prefixed(name, err)
}

// withEntry returns a copy of a table, sorted by name, with entry put in.
func withEntry[T any](table []T, entry T, name func(T) string) []T {
	i, found := slices.BinarySearchFunc(table, name(entry), func(e T, n string) int { return strings.Compare(name(e), n) })
	rest := table[i:]
	if found {
		rest = rest[1:]
	}
	return slices.Concat(table[:i], []T{entry}, rest)
}

func getRlimits(p *Policy) (items []string) {
	for _, r := range p.limits.Rlimits {
		value := "unlimited"
		if r.Value != math.MaxUint64 {
			value = strconv.FormatUint(r.Value, 10)
		}
		items = append(items, r.Name+"="+value)
	}
	return items
}

// rlimitsWithin lets a child add limits: without privilege, none of them can
// exceed the hard limit that the parent's commands could raise themselves to.
func rlimitsWithin(child, parent *Policy) error {
	for _, most := range parent.limits.Rlimits {
		if !slices.ContainsFunc(child.limits.Rlimits, func(r Rlimit) bool { return r.Name == most.Name && r.Value <= most.Value }) {
			return fmt.Errorf("%s must be listed, with at most the parent's %d", most.Name, most.Value)
		}
	}
	return nil
}
