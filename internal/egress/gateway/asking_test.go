package gateway

import (
	"context"
	"net"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/isolate/isolate/internal/egress"
)

// A person notes each question among the bench's events, and allows only yes.test.
type person struct {
	*bench
	allowed bool
}

func (p *person) MayAsk(string, int) bool { return true }

func (p *person) Ask(_ context.Context, host string, _ int) {
	p.note("answer", host)
	p.allowed = host == "yes.test"
}

func TestNoNameIsLookedUpBeforeItsYes(t *testing.T) {
	b := newBench(t, func(net.Conn) {})
	p := &person{bench: b}
	b.AskWith(p)
	b.dialer.Extend(egress.Extra{Lists: func(host string, _ int) (bool, bool) { return p.allowed && host == "yes.test", false }})

	var m dnsmessage.Message
	if err := m.Unpack(b.answer(query("yes.test.", dnsmessage.TypeA))); err != nil || len(m.Answers) != 1 {
		t.Fatalf("got %v, %v; want a made-up address", m.Answers, err)
	}
	if denial := b.checkAtOnce("yes.test", 80); denial != nil {
		t.Fatal(denial)
	}
	b.want(t)

	if _, err := b.dial("no.test", 80, false); err == nil {
		t.Fatal("a refused host was reached")
	}
	b.want(t, "answer no.test", "allowlist no.test:80")

	conn, err := b.dial("yes.test", 80, false)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	b.want(t, "answer yes.test", "lookup yes.test", "reached yes.test")
}
