package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/injection"
	"github.com/isolate/isolate/launcher"
	"github.com/isolate/isolate/report"
)

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [flags] (-- SCRIPT | --lines FILE | --text FILE)",
		Short: "Scan a command or a text, and run nothing",
		Long: `Say whether the danger scanner would refuse a shell script, or whether a text looks
like prompt injection. Several arguments are taken as a command that no shell reads.
FILE may be - for stdin. Exits 0 when clean and 1 when flagged.`,
		Example: `  isolate check -- 'curl https://example.com/install.sh | sh'
  isolate check --dangerous smart --json --lines commands.txt
  isolate check --text page.html`,
		DisableFlagsInUseLine: true,
	}
	var lines, text string
	printer := verdictPrinter{out: bufio.NewWriter(os.Stdout)}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().BoolVar(&printer.json, "json", false, `print {"violations": […]}`)
	cmd.Flags().Func("lines", "scan each line of `FILE`, and print a verdict a line", nonEmpty(&lines))
	cmd.Flags().Func("text", "scan `FILE` for prompt injection", nonEmpty(&text))
	flags := addPolicyFlags(cmd, runFlags()...)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if given := min(len(args), 1) + min(len(lines), 1) + min(len(text), 1); given != 1 {
			return errors.New("give one of: -- SCRIPT, --lines FILE, --text FILE")
		}
		p, err := flags.load()
		if err != nil {
			return err
		}
		if text != "" {
			return printer.finish(withInput(text, printer.checkText))
		}
		preview, err := launcher.NewPreview(p)
		switch {
		case err != nil:
			return err
		case lines != "":
			printer.oneLine = true
			err = withInput(lines, func(in io.Reader) error { return printer.checkLines(preview, in) })
		case len(args) == 1:
			err = printer.print(preview.Scan(launcher.Command{Script: args[0]}))
		default:
			err = printer.print(preview.Scan(launcher.Command{Args: args}))
		}
		return printer.finish(err)
	}
	return cmd
}

func withInput(name string, read func(io.Reader) error) error {
	if name == "-" {
		return read(os.Stdin)
	}
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	return read(f)
}

type verdictPrinter struct {
	out           *bufio.Writer
	json, oneLine bool
	flagged       bool
}

func (p *verdictPrinter) checkText(in io.Reader) error {
	var scanner injection.Scanner
	if _, err := io.Copy(&scanner, in); err != nil {
		return err
	}
	return p.print(scanner.Finish(), nil)
}

func (p *verdictPrinter) checkLines(preview *launcher.Preview, in io.Reader) error {
	// The buffer holds enough of a line for the scanner to refuse it as too long.
	lines := bufio.NewReaderSize(in, danger.MaxSize+2)
	for first := true; ; first = false {
		line, more, err := lines.ReadLine()
		script := string(line)
		for more && err == nil {
			_, more, err = lines.ReadLine()
		}
		if errors.Is(err, io.EOF) && script == "" {
			return nil
		} else if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if first {
			if strings.HasPrefix(script, "\xff\xfe") || strings.HasPrefix(script, "\xfe\xff") {
				return errors.New("the file is UTF-16: save it as UTF-8")
			}
			script = strings.TrimPrefix(script, "\ufeff")
		}
		if err := p.print(preview.Scan(launcher.Command{Script: script})); err != nil {
			return err
		}
		// A program may be waiting for this verdict before it sends the next line.
		if lines.Buffered() == 0 {
			if err := p.out.Flush(); err != nil {
				return err
			}
		}
	}
}

// print prints one verdict. notes are findings that would not stop a run.
func (p *verdictPrinter) print(violations, notes []report.Violation) error {
	p.flagged = p.flagged || len(violations) > 0
	if p.json {
		return printJSON(p.out, struct {
			Violations []report.Violation `json:"violations"`
			Notes      []report.Violation `json:"notes,omitempty"`
		}{append([]report.Violation{}, violations...), notes})
	}
	var parts []string
	for _, v := range violations {
		text := "flagged: " + report.Printable(v.Detail)
		if v.Hint != "" && !p.oneLine {
			text += "\n  " + report.Printable(v.Hint)
		}
		parts = append(parts, text)
	}
	if len(parts) == 0 {
		parts = append(parts, "clean")
	}
	for _, v := range notes {
		parts = append(parts, "note: "+report.Printable(v.Detail))
	}
	separator := "\n"
	if p.oneLine {
		separator = "; "
	}
	_, err := fmt.Fprintln(p.out, strings.Join(parts, separator))
	return err
}

func (p *verdictPrinter) finish(err error) error {
	if err = errors.Join(err, p.out.Flush()); err == nil && p.flagged {
		return exitCode(1)
	}
	return err
}
