package e2e

import (
	"path"
	"strings"
	"testing"
)

func TestServeAsksWithinItsCeiling(t *testing.T) {
	t.Parallel()
	within, beyond := outsideFile(t), outsideFile(t)
	s := serve(t, "--ask", "--ro", path.Dir(within))
	box := s.create(`{"sandbox": {"read_only": []}}`)

	// The server's policy has neither, so no request is made.
	for _, sandbox := range []string{box, s.create("null")} {
		got := s.sh(sandbox, "cat "+beyond+"; echo x >"+within+"; true")
		if violations := got.get("violations"); got.get("stdout") != "" || strings.Count(violations, "the parent policy does not allow it") != 2 {
			t.Errorf("beyond the ceiling: %s", got.body)
		}
	}

	result := make(chan reply)
	go func() { result <- s.try("POST "+box+"/exec", asCommand("cat "+within)) }()
	var list reply
	if !eventually(func() bool {
		list = s.do(200, "GET /api/requests?sandbox_id="+path.Base(box), "")
		return list.get("requests") != "[]"
	}) {
		t.Fatal("no request was made")
	}
	list.has("requests.0.kind", "path", "requests.0.target", within, "requests.0.sandbox", path.Base(box))
	answer := "POST /api/requests/" + list.get("requests.0.id")
	s.do(400, answer, "{}")
	s.do(400, answer, `{"allow": true, "remember": true}`)
	s.do(200, answer, `{"allow": true}`)
	(<-result).has("stdout", "from-outside\n")
	s.do(404, answer, `{"allow": false}`)
}
