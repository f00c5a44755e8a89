package launcher

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
)

func TestOutputLogKeepsTheEndAtItsOffsets(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	var log OutputLog
	var all []byte
	for _, size := range []int{0, 1, 70_000, keptOutput - 70_001, 1, 300_000, 3*keptOutput + 7, keptOutput, 5} {
		piece := make([]byte, size)
		_, _ = random.Read(piece)
		_, _ = logWriter{&log}.Write(piece)
		all = append(all, piece...)
		for _, offset := range []int{0, len(all) / 2, len(all) - keptOutput, len(all) - 1} {
			if offset < 0 || len(all) == 0 {
				continue
			}
			got, from := make([]byte, 2*keptOutput), max(offset, len(all)-keptOutput)
			n, start, err := log.Read(t.Context(), got, int64(offset))
			if err != nil || start != int64(from) || !bytes.Equal(got[:n], all[from:]) {
				t.Fatalf("of %d bytes, offset %d gives %d bytes from %d, and %v", len(all), offset, n, start, err)
			}
		}
	}
	if len(log.ring) != keptOutput {
		t.Errorf("it holds %d bytes", len(log.ring))
	}

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, _, err := log.Read(ended, nil, log.Size()); !errors.Is(err, context.Canceled) {
		t.Errorf("a wait for more gives %v", err)
	}
	for _, offset := range []int64{-1, log.Size() + 1} {
		if _, _, err := log.Read(t.Context(), nil, offset); err == nil {
			t.Errorf("the offset %d is taken", offset)
		}
	}
	go log.end()
	if _, _, err := log.Read(t.Context(), nil, log.Size()); !errors.Is(err, io.EOF) {
		t.Errorf("the end gives %v", err)
	}
}
