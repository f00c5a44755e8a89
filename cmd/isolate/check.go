package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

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
FILE may be - for stdin, and is UTF-8, or UTF-16 with a byte order mark.
Exits 0 when clean and 1 when flagged.`,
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

// withInput calls read with the text of a file, or of stdin for "-", as UTF-8.
func withInput(name string, read func(io.Reader) error) error {
	f := os.Stdin
	if name != "-" {
		var err error
		if f, err = os.Open(name); err != nil {
			return err
		}
		defer f.Close()
	}
	in := bufio.NewReader(f)
	// The decoder waits for three bytes, and a program may wait for the verdict on fewer.
	if first, err := in.Peek(1); err == nil && first[0] < utf8.RuneSelf {
		return read(in)
	}
	return read(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
}

type verdictPrinter struct {
	out           *bufio.Writer
	json, oneLine bool
	flagged       bool
}

// nulFinder notes whether what is written to it holds a NUL byte.
type nulFinder struct{ found bool }

func (n *nulFinder) Write(p []byte) (int, error) {
	n.found = n.found || bytes.IndexByte(p, 0) >= 0
	return len(p), nil
}

func (p *verdictPrinter) checkText(in io.Reader) error {
	var scanner injection.Scanner
	var nul nulFinder
	if _, err := io.Copy(io.MultiWriter(&scanner, &nul), in); err != nil {
		return err
	}
	findings := scanner.Finish()
	if len(findings) == 0 && nul.found {
		return errors.New("the text cannot be judged: it holds NUL bytes, as UTF-32 does, and UTF-16 without a byte order mark\n" +
			"  convert it first, as with: iconv -f UTF-16LE -t UTF-8")
	}
	return p.print(findings, nil)
}

func (p *verdictPrinter) checkLines(preview *launcher.Preview, in io.Reader) error {
	// The buffer holds enough of a line for the scanner to refuse it as too long.
	lines := bufio.NewReaderSize(in, danger.MaxSize+2)
	for first := true; ; first = false {
		line, err := lines.ReadSlice('\n')
		text, whole := string(line), errors.Is(err, io.EOF)
		for errors.Is(err, bufio.ErrBufferFull) {
			_, err = lines.ReadSlice('\n')
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		} else if text == "" {
			return nil
		}
		scripts := []string{strings.TrimSuffix(strings.TrimSuffix(text, "\n"), "\r")}
		if first && whole {
			scripts = strings.Split(scripts[0], "\r") // with no LF in the file, CR ends its lines
		}
		for _, script := range scripts {
			if err := p.print(scanLine(preview, script)); err != nil {
				return err
			}
		}
		// A program may be waiting for this verdict before it sends the next line.
		if lines.Buffered() == 0 {
			if err := p.out.Flush(); err != nil {
				return err
			}
		}
	}
}

// scanLine judges one line. A CR in it is part of a word to a shell, and the end of a
// command to a terminal, so the line is clean only if it is so in both readings.
func scanLine(preview *launcher.Preview, line string) (violations, notes []report.Violation) {
	violations, notes = preview.Scan(launcher.Command{Script: line})
	if len(violations) == 0 && strings.Contains(line, "\r") {
		return preview.Scan(launcher.Command{Script: strings.ReplaceAll(line, "\r", "\n")})
	}
	return violations, notes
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
