package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/wasm/internal/files"
)

// DeniedPrefix starts the reply to a request that the policy refuses.
const DeniedPrefix = "Capability denied: "

// MaxName is the length of the longest key, or name of a variable, program or child.
const MaxName = 1024

// Refusal is an error that the guest is told word for word.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Refuse returns what the guest is told of a verdict against it.
func Refuse(v policy.Verdict) Refusal {
	return Refusal(fmt.Sprintf("%s%.4096s: %s", DeniedPrefix, v.Request, v.Rule))
}

// Encode returns a reply's body: {"ok": result} or {"error": "…"}.
func Encode(method string, result any, err error) []byte {
	var reply any = struct {
		OK any `json:"ok"`
	}{result}
	if err != nil {
		refusal := Refusal(fmt.Sprintf("%s failed: %.8192s", method, err))
		errors.As(err, &refusal)
		reply = struct {
			Error Refusal `json:"error"`
		}{refusal}
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(reply); err != nil {
		return Encode(method, nil, err)
	}
	// A fetched body has a limit of its own.
	if out.Len() > MaxMessage+1 && (method != "net_fetch" || err != nil) {
		return Encode(method, nil, errors.New("the reply is larger than 1 MiB"))
	}
	return out.Bytes()[:out.Len()-1]
}

// Params are a request's parameters. The first that is wrong sets Err.
type Params struct {
	fields map[string]json.RawMessage
	Err    error
}

// ParseParams reads the parameters, which may be missing.
func ParseParams(raw json.RawMessage) *Params {
	p := new(Params)
	if len(raw) > 0 && json.Unmarshal(raw, &p.fields) != nil {
		p.Err = Refusal("Invalid request: params is not an object")
	}
	return p
}

// Optional stores a parameter in to, if it was given.
func (p *Params) Optional(name string, to any) {
	if raw, given := p.fields[name]; given && json.Unmarshal(raw, to) != nil && p.Err == nil {
		p.Err = Refusal("Invalid '" + name + "' parameter")
	}
}

// Value returns a parameter of any type.
func (p *Params) Value(name string) json.RawMessage {
	if p.fields[name] == nil && p.Err == nil {
		p.Err = Refusal("Missing '" + name + "' parameter")
	}
	return p.fields[name]
}

// Text returns a parameter that is a string.
func (p *Params) Text(name string) (text string) {
	if string(p.fields[name]) == "null" {
		delete(p.fields, name)
	}
	p.Value(name)
	p.Optional(name, &text)
	return text
}

// Name returns a string that the policy will judge, which takes time by its length.
func (p *Params) Name(name string) string {
	text := p.Text(name)
	if len(text) > MaxName && p.Err == nil {
		p.Err = Refusal(fmt.Sprintf("Invalid '%s' parameter: it is longer than %d bytes", name, MaxName))
	}
	return text
}

func (in *instance) answer(ctx context.Context, text []byte) []byte {
	var request struct {
		Method string
		Params json.RawMessage
	}
	if len(text) > MaxMessage {
		return Encode("", nil, Refusal("Invalid request: it is larger than 1 MiB"))
	} else if !utf8.Valid(text) {
		return Encode("", nil, Refusal("Invalid request: it is not UTF-8"))
	} else if err := json.Unmarshal(text, &request); err != nil {
		return Encode("", nil, Refusal("Invalid request: bad JSON: "+err.Error()))
	}
	var result any
	var err error
	switch params := ParseParams(request.Params); request.Method {
	case "time_now":
		result = time.Now().Unix()
	case "fs_read":
		result, err = in.readFile(params)
	case "fs_write":
		result, err = true, in.writeFile(params)
	case "fs_list":
		result, err = in.listFolder(params)
	case "env_read":
		result, err = in.readVariable(params)
	default:
		in.budget.Charge(ctx, brokerCost)
		reply := in.Broker.Call(ctx, Request{Method: request.Method, Params: request.Params, Fuel: in.budget.Left()})
		if reply.Log != "" {
			_, _ = io.WriteString(in.Stderr, reply.Log) // as in hostLog
		}
		if reply.Late {
			<-ctx.Done()
		}
		in.budget.Charge(ctx, reply.Fuel)
		return reply.Body
	}
	if denial := (*files.Denial)(nil); errors.As(err, &denial) {
		in.Broker.Denied(denial)
		err = RefuseDenial(denial, in.Policy)
	}
	return Encode(request.Method, result, err)
}

// RefuseDenial returns what the guest is told of a denial.
func RefuseDenial(d *files.Denial, p *policy.Policy) Refusal {
	if d.Reason == files.Traversal {
		return "Path traversal denied: '..' components forbidden"
	}
	return Refuse(d.Verdict(p))
}

// guardFor returns the guard of one method, which a tool's grant opens the workspace to.
func (in *instance) guardFor(params *Params, tool string, kind policy.Kind) (*files.Guard, error) {
	if params.Err == nil && in.Policy.Check(policy.Capability{Kind: policy.ToolInvoke, Value: tool}).Allowed {
		return in.guard.Widened(kind, in.guard.Root)
	}
	return in.guard, params.Err
}

func (in *instance) readFile(params *Params) (string, error) {
	path := params.Text("path")
	guard, err := in.guardFor(params, "file_read", policy.FileRead)
	if err != nil {
		return "", err
	}
	content, err := guard.ReadFile(path, MaxMessage)
	if !utf8.Valid(content) {
		return "", errors.New("the file is not UTF-8 text")
	}
	return string(content), err
}

func (in *instance) writeFile(params *Params) error {
	path, content := params.Text("path"), params.Text("content")
	guard, err := in.guardFor(params, "file_write", policy.FileWrite)
	if err != nil {
		return err
	}
	return guard.WriteFile(path, content)
}

func (in *instance) listFolder(params *Params) ([]string, error) {
	path := params.Text("path")
	guard, err := in.guardFor(params, "file_list", policy.FileRead)
	if err != nil {
		return nil, err
	}
	return guard.List(path, MaxMessage)
}

func (in *instance) readVariable(params *Params) (*string, error) {
	request := policy.Capability{Kind: policy.EnvRead, Value: params.Name("name")}
	if params.Err != nil {
		return nil, params.Err
	} else if !in.Policy.Check(request).Allowed {
		return nil, &files.Denial{Request: request}
	}
	for _, variable := range in.job.Env {
		if name, value, _ := bytes.Cut(variable, []byte("=")); string(name) == request.Value {
			return new(string(value)), nil
		}
	}
	return nil, nil
}
