package launcher_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/policy"
)

func ExampleRun() {
	launcher.Init() // first in main

	r, err := launcher.Run(context.Background(), policy.Default(), launcher.Command{
		Script: "uname -n; exit 3",
		Stdout: os.Stdout,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(r.Status, r.ExitCode)
	// Output:
	// isolate
	// exited 3
}

func ExampleStart() {
	launcher.Init() // first in main

	p, err := policy.Parse([]byte("[sandbox]\nroot = \"none\"\n"))
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	sandbox, err := launcher.Start(ctx, p)
	if err != nil {
		log.Fatal(err)
	}
	defer sandbox.Close()

	for _, c := range []launcher.Command{
		{Script: "echo kept between commands > note"},
		{Args: []string{"sleep", "60"}, Timeout: 10 * time.Millisecond},
		{Args: []string{"cat", "note"}, Stdout: os.Stdout},
	} {
		r, _ := sandbox.Run(ctx, c) // an error is in the report too
		fmt.Println(r.Status)
	}
	// Output:
	// exited
	// timeout
	// kept between commands
	// exited
}
