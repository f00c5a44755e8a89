package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"go/types"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/tools/go/packages"
)

var update = flag.Bool("update", false, "add what is new to interface.txt")

const (
	module        = "github.com/isolate/isolate/"
	interfaceFile = "../../interface.txt"
	interfaceHead = `# What programs may rely on, one item a line. Lines are added and never removed.
# After adding to the interface: go test ./cmd/isolate -run TestInterface -update
`
)

// TestInterface holds the Go API, the flags and the routes to interface.txt.
func TestInterface(t *testing.T) {
	current := slices.Concat(goAPI(t), commandLine(), routes(t))
	data, err := os.ReadFile(interfaceFile)
	if err != nil {
		t.Fatal(err)
	}
	recorded := strings.FieldsFunc(strings.TrimPrefix(string(data), interfaceHead), func(r rune) bool { return r == '\n' })
	for _, item := range recorded {
		if !slices.Contains(current, item) {
			t.Errorf("gone or changed: %s", item)
		}
	}
	if *update {
		all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(recorded, current))))
		if err := os.WriteFile(interfaceFile, []byte(interfaceHead+strings.Join(all, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, item := range current {
		if !slices.Contains(recorded, item) {
			t.Errorf("not recorded; use -update if it is meant to last: %s", item)
		}
	}
}

func goAPI(t *testing.T) (items []string) {
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes},
		module+"report", module+"policy", module+"launcher", module+"wasm", module+"nsinit", module+"seccomp", module+"cgroups")
	if err != nil || packages.PrintErrors(loaded) > 0 {
		t.Fatalf("load the packages: %v", err)
	}
	name := func(p *types.Package) string { return p.Name() }
	for _, p := range loaded {
		for _, symbol := range p.Types.Scope().Names() {
			object := p.Types.Scope().Lookup(symbol)
			if !object.Exported() {
				continue
			}
			prefix := "go " + p.Name + "." + symbol
			switch object := object.(type) {
			case *types.Const:
				items = append(items, fmt.Sprintf("%s %s = %s", prefix, types.TypeString(object.Type(), name), object.Val()))
			case *types.TypeName:
				items = append(items, members(prefix, object.Type(), name)...)
			default:
				items = append(items, prefix+" "+typeText(object.Type(), name))
			}
		}
	}
	return items
}

func members(prefix string, t types.Type, name types.Qualifier) (items []string) {
	if fields, ok := t.Underlying().(*types.Struct); ok {
		items = append(items, prefix+" struct")
		for i := range fields.NumFields() {
			if field := fields.Field(i); field.Exported() {
				items = append(items, strings.TrimSpace(fmt.Sprint(prefix, ".", field.Name(), " ", typeText(field.Type(), name), " ", fields.Tag(i))))
			}
		}
	} else {
		items = append(items, prefix+" "+typeText(t.Underlying(), name))
	}
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if method.Obj().Exported() {
			items = append(items, prefix+"."+method.Obj().Name()+" "+typeText(method.Type(), name))
		}
	}
	return items
}

// typeText leaves out the names of parameters, which are no part of the promise.
func typeText(t types.Type, name types.Qualifier) string {
	if signature, ok := t.(*types.Signature); ok {
		unnamed := func(tuple *types.Tuple) *types.Tuple {
			var list []*types.Var
			for v := range tuple.Variables() {
				list = append(list, types.NewParam(0, nil, "", v.Type()))
			}
			return types.NewTuple(list...)
		}
		t = types.NewSignatureType(nil, nil, nil, unnamed(signature.Params()), unnamed(signature.Results()), signature.Variadic())
	}
	return types.TypeString(t, name)
}

func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, child := range cmd.Commands() {
		eachCommand(child, visit)
	}
}

func commandLine() (items []string) {
	eachCommand(rootCommand(nil), func(cmd *cobra.Command) {
		items = append(items, "command "+cmd.CommandPath())
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			item := "flag " + cmd.CommandPath() + " --" + f.Name
			if f.Shorthand != "" {
				item += ", -" + f.Shorthand
			}
			if f.NoOptDefVal == "" {
				item += " VALUE"
			}
			items = append(items, item)
		})
	})
	return items
}

func TestEveryCommandHasAnExample(t *testing.T) {
	eachCommand(rootCommand(nil), func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, "isolate") && !cmd.Hidden {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
	})
}

// routes reads the OpenAPI file, which the server's own tests hold to the handlers.
func routes(t *testing.T) (items []string) {
	data, err := os.ReadFile("internal/server/openapi.json")
	var api struct {
		Paths map[string]map[string]json.RawMessage
	}
	if err := errors.Join(err, json.Unmarshal(data, &api)); err != nil {
		t.Fatal(err)
	}
	for path, methods := range api.Paths {
		for method := range methods {
			if method != "parameters" {
				items = append(items, "route "+strings.ToUpper(method)+" "+path)
			}
		}
	}
	return items
}
