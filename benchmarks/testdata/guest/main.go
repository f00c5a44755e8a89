// Guest is the Go program of the wasm suite. It sorts, hashes, fills maps and encodes JSON.
package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

type item struct {
	Name  string
	Count int
}

func main() {
	counts, state := map[string]int{}, uint32(1)
	for range 200_000 {
		state = state*1664525 + 1013904223
		counts[strconv.Itoa(int(state>>17))]++
	}
	var items []item
	for name, count := range counts {
		items = append(items, item{name, count})
	}
	slices.SortFunc(items, func(a, b item) int { return strings.Compare(a.Name, b.Name) })
	text, err := json.Marshal(items)
	if err == nil {
		err = json.Unmarshal(text, &items)
	}
	fmt.Printf("%x %v\n", sha256.Sum256(text), err)
}
