// Wasi counts the lines, words and bytes of files, or of stdin. It is an ordinary Go
// program, and can read only what it is granted:
//
//	GOOS=wasip1 GOARCH=wasm go build -o wc.wasm ./examples/wasi
//	isolate wasm run --ro LICENSE wc.wasm -- LICENSE
package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
)

func main() {
	names := os.Args[1:]
	if len(names) == 0 {
		names = []string{"-"}
	}
	for _, name := range names {
		text, err := read(name)
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		fmt.Println(bytes.Count(text, []byte("\n")), len(bytes.Fields(text)), len(text), name)
	}
}

func read(name string) ([]byte, error) {
	if name == "-" {
		return io.ReadAll(os.Stdin)
	}
	return os.ReadFile(name)
}
