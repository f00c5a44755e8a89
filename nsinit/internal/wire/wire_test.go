package wire

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// fill sets every exported field beneath v, so that one which a code method
// leaves out shows as a difference.
func fill(v reflect.Value, random *rand.Rand) {
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		v.SetString("\xff\x00" + strings.Repeat("x", random.IntN(200)))
	case reflect.Pointer:
		if v.Type() == reflect.TypeFor[*os.File]() {
			v.Set(reflect.ValueOf(os.Stdin))
			return
		}
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), random)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fallthrough
	case reflect.Array:
		for i := range v.Len() {
			fill(v.Index(i), random)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				fill(value, random)
			}
		}
	default:
		v.Set(reflect.ValueOf(random.Uint64() | 1).Convert(v.Type()))
	}
}

func encoded(seed uint64) (*Message, codec) {
	m, out := new(Message), codec{}
	fill(reflect.ValueOf(m).Elem(), rand.New(rand.NewPCG(seed, 0)))
	codeMessage(&out, m)
	return m, out
}

func TestEveryFieldCrosses(t *testing.T) {
	for seed := range uint64(20) {
		want, out := encoded(seed)
		got, in := new(Message), codec{reading: true, data: out.data, files: out.files}
		if codeMessage(&in, got); in.err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: error %v\ngot  %+v\nwant %+v", seed, in.err, got, want)
		}
	}
}

func TestACutMessageIsAnError(t *testing.T) {
	_, out := encoded(1)
	for size := range out.data {
		in := codec{reading: true, data: out.data[:size], files: out.files}
		if codeMessage(&in, new(Message)); in.err == nil {
			t.Fatalf("%d of %d bytes were taken for a message", size, len(out.data))
		}
	}
}

func FuzzDecode(f *testing.F) {
	_, out := encoded(1)
	f.Add(out.data)
	f.Fuzz(func(t *testing.T, data []byte) {
		first, in := new(Message), codec{reading: true, data: data, files: out.files}
		if codeMessage(&in, first); in.err != nil {
			return
		}
		var again codec
		codeMessage(&again, first)
		second := new(Message)
		again.reading = true
		if codeMessage(&again, second); !reflect.DeepEqual(first, second) {
			t.Errorf("%+v came back as %+v", first, second)
		}
	})
}

func TestConnCarriesLargeMessagesAndFiles(t *testing.T) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	a, _ := NewConn(fds[0])
	b, _ := NewConn(fds[1])
	defer b.Close()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	path := strings.Repeat("p", 3<<20)
	go func() {
		defer a.Close()
		defer w.Close()
		if err := a.Send(&Message{Path: path, Files: []*os.File{nil, w}}); err != nil {
			t.Error(err)
		}
	}()
	m, err := b.Receive()
	if err != nil || m.Path != path || m.Files[0] != nil {
		t.Fatalf("error %v", err)
	}
	_, _ = m.Files[1].WriteString("through")
	m.CloseFiles()
	if data, _ := io.ReadAll(r); string(data) != "through" {
		t.Errorf("read %q", data)
	}
	if _, err := b.Receive(); !errors.Is(err, io.EOF) {
		t.Errorf("at the end: %v", err)
	}
}
