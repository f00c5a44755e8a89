package server

import (
	"net/http"
	"path"
	"strings"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/site"
	"github.com/isolate/isolate/policy"
)

type checkRequest struct {
	Capability string `json:"capability"`
	// SandboxID is nil for the server's own policy.
	SandboxID *string `json:"sandbox_id"`
}

type verdict struct {
	Allowed    bool   `json:"allowed"`
	Capability string `json:"capability"`
	Rule       string `json:"rule"`
	Hint       string `json:"hint"`
}

func (s *server) check(w http.ResponseWriter, r *http.Request) error {
	request, err := readJSON[checkRequest](w, r, smallBody)
	if err != nil {
		return err
	}
	c, err := parseRequested(request.Capability)
	if err != nil {
		return err
	}
	p, err := s.policyOf(request.SandboxID)
	if err != nil {
		return err
	}
	if (c.Kind == policy.FileRead || c.Kind == policy.FileWrite) && !path.IsAbs(c.Value) {
		return warm.Invalidf("the path in %s must be absolute", c.Kind)
	}
	v := p.Check(c)
	return answer(w, http.StatusOK, verdict{v.Allowed, v.Request.String(), v.Rule, v.Violation().Hint})
}

func (s *server) policyOf(id *string) (*policy.Policy, error) {
	if id == nil {
		at, err := site.Inspect(s.Policy, "")
		return at.Policy, err
	}
	e, err := s.sandboxes.find(*id)
	if err != nil {
		return nil, err
	}
	return e.Policy, nil
}

// parseRequested reads Kind(value). Unlike a grant's, the value is no pattern, and is
// judged as it is written.
func parseRequested(text string) (policy.Capability, error) {
	const maxLength = 8 << 10
	kind, rest, hasValue := strings.Cut(strings.TrimSpace(text), "(")
	value, closed := strings.CutSuffix(rest, ")")
	if kind == "" || hasValue && (!closed || value == "") || len(text) > maxLength {
		return policy.Capability{}, warm.Invalidf(`"capability" must be Kind(value), such as NetConnect(example.com:443), in at most %d bytes`, maxLength)
	}
	if hasValue {
		kind += "(*)"
	}
	c, err := policy.ParseCapability(kind)
	if err != nil {
		return c, warm.Invalid(err.Error())
	}
	c.Value = value
	return c, nil
}
