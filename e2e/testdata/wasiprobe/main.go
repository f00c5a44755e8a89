// Wasiprobe is a WASI guest that does what each pair of its arguments says, and
// prints what came of it.
package main

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
)

func do(verb, arg string) (any, error) {
	switch verb {
	case "read":
		content, err := os.ReadFile(arg)
		return strings.TrimSpace(string(content)), err
	case "write":
		return "ok", os.WriteFile(arg, []byte("new\n"), 0o644)
	case "mkdir":
		return "ok", os.MkdirAll(arg, 0o755)
	case "remove":
		return "ok", os.RemoveAll(arg)
	case "move":
		return "ok", os.Rename(arg, arg+".moved")
	case "size":
		info, err := os.Stat(arg)
		if err != nil {
			return nil, err
		}
		return info.Size(), nil
	case "list":
		entries, err := os.ReadDir(arg)
		var names []string
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		return names, err
	case "env":
		return os.Environ(), nil
	case "stdin":
		text, err := io.ReadAll(os.Stdin)
		return strings.TrimSpace(string(text)), err
	case "exit":
		code, _ := strconv.Atoi(arg)
		os.Exit(code)
	}
	return arg, nil
}

func main() {
	for args := os.Args[1:]; len(args) > 1; args = args[2:] {
		result, err := do(args[0], args[1])
		if err != nil {
			result = err
		}
		fmt.Printf("%s: %v\n", args[0], result)
	}
}
