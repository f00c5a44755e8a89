package mediate

import (
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func packetPair(t *testing.T) [2]int {
	t.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	return pair
}

// A command can write a datagram and close its socket before the relay has read it.
func TestSweepLeavesASocketToItsRelay(t *testing.T) {
	held := holdings{processes: func() []int { return nil }}
	defer held.close()
	pair := packetPair(t)
	held.add("plain", &heldFile{fd: pair[0], link: "plain"})
	held.add("relayed", &heldFile{fd: pair[1], link: "relayed", standsIn: true})
	if left := held.sweep(nil); left != 1 || !held.any(func(h *heldFile) bool { return h.standsIn }) {
		t.Errorf("%d sockets are left, want only the one with a stand-in", left)
	}
}

func TestMessagesBeforeACloseAreAllRead(t *testing.T) {
	pair, want := packetPair(t), []string{"first", "", "last"}
	for _, message := range want {
		if _, err := unix.Write(pair[1], []byte(message)); err != nil {
			t.Fatal(err)
		}
	}
	unix.Close(pair[1])
	socket := os.NewFile(uintptr(pair[0]), "stand-in")
	defer socket.Close()
	var got []string
	eachMessage(socket, func(data []byte) { got = append(got, string(data)) })
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
