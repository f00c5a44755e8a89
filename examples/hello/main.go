// Hello says what it can see. Run it inside a sandbox and outside:
//
//	isolate run -- go run ./examples/hello
package main

import (
	"fmt"
	"net"
	"os"
)

func main() {
	host, _ := os.Hostname()
	home, _ := os.ReadDir(os.Getenv("HOME"))
	interfaces, _ := net.Interfaces()
	fmt.Printf("Hello from %s, process %d.\n", host, os.Getpid())
	fmt.Printf("Entries in my home: %d. Environment variables: %d. Network interfaces: %d.\n", len(home), len(os.Environ()), len(interfaces))
}
