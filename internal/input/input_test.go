package input

import (
	"bytes"
	"errors"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"
)

// pooled stands for a reader that is used again for other data.
type pooled struct{ io.Reader }

func (p *pooled) Reset(r io.Reader) { p.Reader = r }

// leave reads a part of r, and gives all of that back.
func leave(t *testing.T, r io.Reader) {
	t.Helper()
	s, part := Open(r, nil), make([]byte, 3)
	if _, err := io.ReadFull(s, part); err != nil {
		t.Fatal(err)
	}
	s.Close(part)
}

func TestAReaderThatIsResetStartsAfresh(t *testing.T) {
	wrapper, buffer, text := &pooled{strings.NewReader("theirs")}, bytes.NewBufferString("theirs"), strings.NewReader("theirs")
	for r, reset := range map[io.Reader]func(){
		wrapper: func() { wrapper.Reset(strings.NewReader("mine")) },
		buffer:  func() { buffer.Reset(); buffer.WriteString("mine") },
		text:    func() { text.Reset("mine") },
	} {
		leave(t, r)
		reset()
		s := Open(r, nil)
		if got, err := io.ReadAll(s); string(got) != "mine" || err != nil {
			t.Errorf("%T: got %q and %v", r, got, err)
		}
		s.Close(nil)
	}
}

func TestWhatIsLeftGoesWithItsReader(t *testing.T) {
	held := func() int {
		sources.Lock()
		defer sources.Unlock()
		return len(sources.byReader)
	}
	r := io.MultiReader(strings.NewReader("left"))
	leave(t, r)
	if held() != 1 {
		t.Fatalf("%d sources are held", held())
	}
	runtime.KeepAlive(r)
	for held() > 0 { // the test's own deadline ends this if the source stays
		runtime.GC()
	}
}

func TestOnlyAFileThatGivesNoInputEndsByAnError(t *testing.T) {
	f, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	_, err = f.Read(make([]byte, 1))
	if !IsEnd(f, err) || IsEnd(struct{ io.Reader }{f}, err) || IsEnd(f, errors.Join(io.EOF)) || IsEnd(f, nil) {
		t.Errorf("%v was misjudged", err)
	}
}
