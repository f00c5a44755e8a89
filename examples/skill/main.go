//go:build wasip1

// Skill greets a name, and counts its visits in the key-value store:
//
//	GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o examples/skill/skill.wasm ./examples/skill
//	isolate wasm run --grant 'MemoryRead(visits.*)' --grant 'MemoryWrite(visits.*)' \
//		--input '{"name": "Ada"}' examples/skill
package main

import (
	"encoding/json"
	"errors"
)

type request struct{ Name string }

type answer struct {
	Greeting string `json:"greeting,omitempty"`
	Visits   int    `json:"visits,omitempty"`
	Error    string `json:"error,omitempty"`
}

func greet(input []byte) (answer, error) {
	var r request
	if err := json.Unmarshal(input, &r); err != nil {
		return answer{}, err
	} else if r.Name == "" {
		return answer{}, errors.New(`the input needs a "name"`)
	}
	logInfo("greeting " + r.Name)
	key, visits := "visits."+r.Name, 0
	if err := call("kv_get", map[string]any{"key": key}, &visits); err != nil {
		return answer{}, err
	}
	visits++
	if err := call("kv_set", map[string]any{"key": key, "value": visits}, new(bool)); err != nil {
		return answer{}, err
	}
	return answer{Greeting: "Hello, " + r.Name + "!", Visits: visits}, nil
}

//go:wasmexport execute
func execute(pointer, _ uint32) uint64 {
	a, err := greet(take(pointer))
	if err != nil {
		a.Error = err.Error()
	}
	result, _ := json.Marshal(a) // strings and numbers always encode
	return give(result)
}

func main() {}
