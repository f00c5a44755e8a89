package cgroups

import "testing"

func TestMemoryIsDividedAlikeOnBothVersions(t *testing.T) {
	want := memoryUse{files: 60, processes: 10, kernel: 5}
	if got := divideMemory("anon 10\nfile 85\nshmem 60\nshmem_thp 0\n", 100, true); got != want {
		t.Errorf("v2: got %+v, want %+v", got, want)
	}
	if got := divideMemory("shmem 0\ntotal_cache 65\ntotal_rss 10\ntotal_shmem 40\ntotal_swap 20\n", 100, false); got != want {
		t.Errorf("v1: got %+v, want %+v", got, want)
	}
}
