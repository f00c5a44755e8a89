package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/image"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

func imageCommand() *cobra.Command {
	cmd := group("image", "Pull, list and remove the images that --image runs in", imagePullCommand(), imageListCommand(), imageRemoveCommand())
	cmd.Long = `REF is [REGISTRY/]NAME[:TAG][@DIGEST], oci:DIR[:TAG] or docker-archive:FILE[:NAME].
A run pulls its image if it is not stored, so pull is for getting a newer one.`
	return cmd
}

// findImage reads a reference as --image does.
func findImage(text string) (*image.Store, image.Reference, error) {
	p, err := policy.Default().With(policy.Setting{Key: "sandbox.image", Value: text, Source: "REF"})
	if err != nil {
		return nil, image.Reference{}, err
	}
	ref, err := image.Parse(p.Sandbox().Image)
	if err != nil {
		return nil, ref, err
	}
	store, err := image.UserStore()
	return store, ref, err
}

func imagePullCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "pull REF",
		Short:   "Fetch and unpack an image, with the logins in Docker's config.json",
		Example: "  isolate image pull registry.example.com/tools/build:2",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			store, ref, err := findImage(args[0])
			if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), unix.SIGINT, unix.SIGTERM)
			defer stop()
			progress, done := showProgress(ref)
			img, err := store.Pull(ctx, ref, progress)
			done()
			if err != nil {
				return &image.Error{Reference: ref.String(), Err: err}
			}
			defer img.Close()
			_, err = fmt.Fprintln(cmd.OutOrStdout(), img.ID)
			return err
		},
	}
}

// showProgress writes a line to stderr for each layer, and on a terminal keeps it up to date.
func showProgress(ref image.Reference) (progress func(image.Progress), done func()) {
	if _, err := unix.IoctlGetTermios(int(os.Stderr.Fd()), unix.TCGETS); err != nil {
		return image.EachLayer(ref, say), func() {}
	}
	const clearLine = "\r\x1b[K"
	var shown time.Time
	return func(p image.Progress) {
		if p.Read == 0 || time.Since(shown) > 100*time.Millisecond {
			shown = time.Now()
			fmt.Fprint(os.Stderr, clearLine, "isolate: ", p)
		}
	}, func() { fmt.Fprint(os.Stderr, clearLine) }
}

func imageListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the stored images", Example: "  isolate image list", Args: cobra.NoArgs}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		store, err := image.UserStore()
		if err != nil {
			return err
		}
		records, err := store.List()
		if err != nil {
			return err
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "IMAGE\tID\tSIZE\tPULLED")
		for _, r := range records {
			fmt.Fprintf(table, "%s\t%.12s\t%.1f MiB\t%s\n", report.Printable(r.Reference), strings.TrimPrefix(r.ID, "sha256:"),
				float64(r.Bytes)/(1<<20), r.Pulled.Local().Format(time.DateTime))
		}
		return table.Flush()
	}
	return cmd
}

func imageRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm REF...",
		Short:   "Remove images; a sandbox that runs in one goes on",
		Example: "  isolate image rm registry.example.com/tools/build:2",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) (failures error) {
			for _, text := range args {
				store, ref, err := findImage(text)
				if err == nil {
					err = store.Remove(ref)
				}
				if err != nil {
					failures = errors.Join(failures, fmt.Errorf("%s: %w", text, err))
				}
			}
			_, err := sweepImages()
			return errors.Join(failures, err)
		},
	}
}

func sweepImages() (int64, error) {
	store, err := image.UserStore()
	if err != nil {
		return 0, err
	}
	return store.Sweep()
}
