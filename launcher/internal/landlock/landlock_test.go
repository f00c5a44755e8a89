package landlock

import (
	"slices"
	"testing"

	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/policy"
)

func TestAMountThatNothingStandsForIsRefused(t *testing.T) {
	const unknown = 200
	writable := nsinit.Mount{Kind: nsinit.Bind, Source: "/ws", Target: "/ws", Writable: true}
	for _, m := range []nsinit.Mount{
		{Kind: nsinit.Overlay, Target: "/a", Lower: []string{"/a"}},
		{Kind: nsinit.Fuse, Target: "/a", Source: "/a"},
		{Kind: nsinit.Reopen, Target: "/a"},
		{Kind: nsinit.Divert, Target: "/a", Source: "/b"},
		{Kind: nsinit.Folder, Target: "/a"},
		{Kind: nsinit.File, Target: "/a"},
		{Kind: nsinit.Scratch, Target: "/a"},
		{Kind: nsinit.Bind, Target: "/a", Source: "/b"},
		{Kind: nsinit.Bind, Target: "/ws/a", Source: "/ws/a"},
		{Kind: nsinit.Bind, Target: "/dev/disk", Source: "/dev/disk"},
		{Kind: nsinit.Pin, Target: "/ws/a"},
		{Kind: nsinit.Mask, Target: "/ws/a"},
		{Kind: unknown, Target: "/a", Source: "/a"},
	} {
		if _, err := treesOf([]nsinit.Mount{writable, m}, new(plan.Plan)); err == nil {
			t.Errorf("%+v was accepted", m)
		}
	}
	trees, err := treesOf([]nsinit.Mount{writable, {Kind: nsinit.Bind, Source: "/a", Target: "/a"}, {Kind: nsinit.Mask, Target: "/a/b"}}, new(plan.Plan))
	if err != nil || len(trees) != 2 || !slices.Equal(trees[1].holes, []string{"/a/b"}) {
		t.Errorf("a mask in a read-only tree gave %+v, %v", trees, err)
	}
}

// Check refuses a key that it does not know, but without a reason.
func TestEveryKeyIsEnforcedOrHasAReason(t *testing.T) {
	t.Setenv("HOME", "/home/someone")
	p, err := policy.Load("../../../policy/testdata/full.toml")
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range p.Changed() {
		if slices.Contains(enforced[:], key) == slices.ContainsFunc(limited(), func(row limit) bool { return row.key == key }) {
			t.Errorf("%s must be in exactly one of the two tables", key)
		}
	}
}

func TestOnlyWhatTheABIKnowsIsHandled(t *testing.T) {
	for abi, want := range map[int][2]uint64{2: {0x3fff, 0}, 3: {0x7fff, 0}, 5: {0xffff, 0}, 6: {0xffff, 3}, 9: {0x1ffff, 3}, 99: {0x1ffff, 3}} {
		if got := handledBy(abi, true); got.HandledAccessFS != want[0] || got.Scoped != want[1] {
			t.Errorf("ABI %d handles %+v", abi, got)
		}
	}
}
