package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/xdg"
)

// Progress tells how far the pull of one layer has come.
type Progress struct {
	// Layer counts from 1 to Layers.
	Layer, Layers int
	// Read is 0 in a layer's first report, and counts up to Total. That is 0 if it is unknown.
	Read, Total int64
}

func (p Progress) String() string {
	const mebibyte = 1 << 20
	switch layer := fmt.Sprintf("layer %d of %d", p.Layer, p.Layers); {
	case p.Total == 0 && p.Read == 0:
		return layer
	case p.Total == 0 || p.Read == 0:
		return fmt.Sprintf("%s, %.1f MiB", layer, float64(p.Total+p.Read)/mebibyte)
	default:
		return fmt.Sprintf("%s, %.1f of %.1f MiB", layer, float64(p.Read)/mebibyte, float64(p.Total)/mebibyte)
	}
}

// EachLayer returns the progress function that gives say one line for each layer.
func EachLayer(r Reference, say func(string)) func(Progress) {
	return func(p Progress) {
		if p.Read == 0 {
			say(fmt.Sprintf("pulling %s: %s", r, p))
		}
	}
}

// Pull fetches an image, and unpacks those of its layers that the store lacks. It may be
// killed at any time: a layer or a record enters the store only when it is whole.
func (s *Store) Pull(ctx context.Context, r Reference, progress func(Progress)) (*Image, error) {
	stamp, err := r.stamp()
	if err != nil {
		return nil, err
	}
	src, err := describe(ctx, r, s.limits)
	if err != nil {
		return nil, err
	}
	locks, err := s.openLocks()
	if err != nil {
		return nil, err
	}
	defer locks.Close()
	record := Record{Reference: r.String(), ID: src.id.String(), Env: validVariables(src.config.Config.Env), Pulled: time.Now().UTC(), Stamp: stamp}
	for i, layer := range src.layers {
		tell := func(read int64) { progress(Progress{i + 1, len(src.layers), read, layer.blob.Size}) }
		facts, err := s.provide(ctx, locks, layer, record.Size, tell)
		if err != nil {
			return nil, fmt.Errorf("layer %d: %w", i+1, err)
		}
		record.Size = record.plus(facts.Size)
		if err := s.limits.check(record.Size); err != nil {
			return nil, err
		}
		// Overlayfs refuses a layer twice, and the upper of the two covers the lower.
		beneath := slices.DeleteFunc(record.Layers, func(digest string) bool { return facts.HidesAll || digest == layer.content.Hex })
		record.Layers = slices.Insert(beneath, 0, layer.content.Hex)
	}
	text, err := json.Marshal(record)
	if err == nil {
		err = xdg.WriteRecord(s.recordFile(r), text)
	}
	if err != nil {
		return nil, err
	}
	return s.OpenRecord(record)
}

func validVariables(env []string) []string {
	return slices.DeleteFunc(env, func(pair string) bool { return strings.IndexByte(pair, '=') < 1 || strings.ContainsRune(pair, 0) })
}

// provide makes sure that the store has a layer, and holds it in locks. Two pulls may
// unpack one layer at once, so that neither waits for the other; the first to finish wins.
func (s *Store) provide(ctx context.Context, locks *os.File, layer sourceLayer, before Size, progress func(int64)) (facts layerFacts, err error) {
	dir := s.layerDir(layer.content.Hex)
	if err := hold(locks, layer.content.Hex); err != nil {
		return facts, err
	}
	if err := readJSON(dir+"/facts.json", &facts); !errors.Is(err, fs.ErrNotExist) {
		return facts, err
	}
	work, err := s.NewWork()
	if err != nil {
		return facts, err
	}
	defer work.Close()
	u := &unpacker{root: work.Dir + "/tree", limits: s.limits, before: before}
	if err := errors.Join(os.Mkdir(u.root, 0o755), os.MkdirAll(s.dir+"/layers", 0o700)); err != nil {
		return facts, err
	}
	progress(0)
	if err := u.unpack(ctx, layer, progress); err != nil {
		return facts, err
	}
	text, err := json.Marshal(u.facts)
	if err == nil {
		err = os.WriteFile(work.Dir+"/facts.json", text, 0o600)
	}
	if err == nil {
		// After a power cut, a layer must not be there with some files empty.
		err = unix.Syncfs(int(locks.Fd()))
	}
	if err == nil {
		err = os.Rename(work.Dir, dir)
	}
	if errors.Is(err, fs.ErrExist) && !isMissing(dir+"/facts.json") {
		err = nil
	}
	return u.facts, err
}
