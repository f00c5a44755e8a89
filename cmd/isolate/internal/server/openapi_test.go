package server

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/isolate/isolate/cmd/isolate/internal/warm"
	"github.com/isolate/isolate/internal/audit"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/report"
)

// These tests hold the file to the routes and the types. The end-to-end tests check
// every answer that they get against it.

type schema struct {
	Ref        string `json:"$ref"`
	AllOf      []schema
	Properties map[string]json.RawMessage
}

type document struct {
	Paths      map[string]map[string]json.RawMessage
	Components struct{ Schemas map[string]schema }
}

func readDocument(t *testing.T) (d document) {
	t.Helper()
	if err := json.Unmarshal(openAPI, &d); err != nil {
		t.Fatal(err)
	}
	return d
}

func TestOpenAPIHasExactlyTheRoutes(t *testing.T) {
	var documented, served []string
	for path, item := range readDocument(t).Paths {
		delete(item, "parameters")
		for method, text := range item {
			var operation struct{ Parameters []struct{ Name string } }
			if err := json.Unmarshal(text, &operation); err != nil {
				t.Fatal(err)
			}
			words := []string{strings.ToUpper(method), path}
			for _, parameter := range operation.Parameters {
				words = append(words, parameter.Name)
			}
			documented = append(documented, strings.Join(words, " "))
		}
	}
	for _, r := range new(server).routes() {
		served = append(served, strings.TrimSpace(r.method+" "+r.path+" "+r.query))
	}
	slices.Sort(documented)
	if slices.Sort(served); !slices.Equal(documented, served) {
		t.Errorf("documented:\n%s\nserved:\n%s", strings.Join(documented, "\n"), strings.Join(served, "\n"))
	}
}

func (d document) fields(s schema) []string {
	if s.Ref != "" {
		return d.fields(d.Components.Schemas[strings.TrimPrefix(s.Ref, "#/components/schemas/")])
	}
	names := slices.Collect(maps.Keys(s.Properties))
	for _, part := range s.AllOf {
		names = append(names, d.fields(part)...)
	}
	return slices.Sorted(slices.Values(names))
}

func TestOpenAPIHasExactlyTheFields(t *testing.T) {
	types := map[string]any{
		"Problem": problem{}, "Violation": report.Violation{}, "Connection": report.Connection{}, "Report": report.Report{},
		"Output": launcher.Output{}, "Event": event{}, "CreateRequest": createRequest{}, "Sandbox": Description{},
		"SandboxList": sandboxList{}, "Closed": closed{}, "ExecRequest": execRequest{}, "File": fileContent{},
		"Written": warm.Uploaded{}, "Changed": warm.Changed{}, "Status": warm.Status{}, "RenameRequest": renameRequest{}, "Health": health{},
		"Listing": warm.Listing{}, "Entry": warm.Entry{}, "AllowRequest": allowRequest{},
		"Allowlist": allowedCommands{}, "AuditPage": auditPage{}, "AuditEntry": audit.Entry{}, "UsageList": usageList{},
		"Usage": audit.Usage{}, "CheckRequest": checkRequest{}, "Verdict": verdict{}, "Changes": changeList{},
		"CommitRequest": commitRequest{}, "GuestRequest": guestRequest{},
		"ProcessRequest": ProcessRequest{}, "Process": warm.ProcessInfo{}, "ProcessList": processList{}, "Chunk": warm.Chunk{},
		"StdinWritten": stdinWritten{}, "SignalRequest": signalRequest{}, "CancelRequest": cancelRequest{}, "Window": Window{},
		"Request": launcher.Request{}, "RequestList": requestList{}, "AnswerRequest": answerRequest{},
	}
	d := readDocument(t)
	if len(types) != len(d.Components.Schemas) {
		t.Errorf("%d schemas for %d types", len(d.Components.Schemas), len(types))
	}
	for name, value := range types {
		var want []string
		for _, field := range reflect.VisibleFields(reflect.TypeOf(value)) {
			if tag, _, _ := strings.Cut(field.Tag.Get("json"), ","); tag != "" {
				want = append(want, tag)
			}
		}
		slices.Sort(want)
		if got := d.fields(d.Components.Schemas[name]); !slices.Equal(got, want) {
			t.Errorf("%s has %v, and its type has %v", name, got, want)
		}
	}
}
