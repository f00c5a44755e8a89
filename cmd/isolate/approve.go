package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/isolate/isolate/internal/ask"
	"github.com/isolate/isolate/internal/message"
	"github.com/isolate/isolate/report"
)

func approveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve [--json] | approve [--deny] [--remember] ID",
		Short: "List or answer what commands under --ask are waiting for",
		Long: `Without an ID, list the paths, hosts and commands that your sandboxes are waiting
for. With one, allow that request, or refuse it with --deny. The answer holds
until the sandbox ends. A request with no answer in 60 seconds is refused.`,
		Example:               "  isolate approve\n  isolate approve --remember 3fa2k7qmxd",
		Args:                  cobra.MaximumNArgs(1),
		DisableFlagsInUseLine: true,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	deny := cmd.Flags().Bool("deny", false, "refuse the request")
	remember := cmd.Flags().Bool("remember", false, "also add the answer to the workspace's remembered policy")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) == 1 && *asJSON:
			return errors.New("--json lists the requests, and takes no ID")
		case len(args) == 1:
			return answerRequest(cmd.OutOrStdout(), args[0], ask.Answer{Allow: !*deny, Remember: *remember})
		case *deny || *remember:
			return errors.New("no request was named\n  list them with: isolate approve")
		}
		return listRequests(cmd.OutOrStdout(), *asJSON)
	}
	return cmd
}

// listRequests lists those of the sandboxes that reply, even if another does not.
func listRequests(out io.Writer, asJSON bool) error {
	requests, err := ask.List()
	if err != nil && !errors.Is(err, ask.ErrNoReply) && len(requests) == 0 {
		return err
	} else if err != nil {
		say(message.Of(err))
	}
	if asJSON {
		return printJSON(out, map[string][]ask.Request{"requests": requests})
	}
	if len(requests) == 0 {
		say("no request is waiting")
	}
	for _, r := range requests {
		if _, err := fmt.Fprintf(out, "%s  sandbox %s  %s\n", report.Printable(r.ID), report.Printable(r.Sandbox), r); err != nil {
			return err
		}
	}
	return nil
}

func answerRequest(out io.Writer, id string, a ask.Answer) error {
	r, err := ask.Send(id, a)
	if err != nil {
		return err
	}
	verdict := "refused"
	if a.Allow {
		verdict = "allowed"
	}
	if a.Remember {
		verdict += " and remembered"
	}
	_, err = fmt.Fprintf(out, "%s: %s\n", verdict, r)
	return err
}
