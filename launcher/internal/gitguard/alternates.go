package gitguard

import (
	"path/filepath"
	"strings"
	"time"

	"github.com/isolate/isolate/internal/danger"
	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/internal/gitstore"
	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
)

// shareAlternates shows, read-only, the objects that a clone made with --shared or --reference
// borrows. The repository's word is only a claim. It is believed if it dates from the clone,
// and a commit of the repository's is among those objects. Otherwise a notice names the flag.
func shareAlternates(l *plan.Plan, survey *gitmeta.Guard, level func(string) policy.Level) error {
	for _, b := range survey.Borrowings() {
		if !l.Visible(b.Common) || level(b.Common) < policy.LevelRead {
			continue
		}
		const maxFolders = 32
		for i := 0; i < min(len(b.Folders), maxFolders); i++ {
			way, err := hostpath.Resolve(b.Folders[i])
			if err != nil || way.Missing != "" {
				continue // git says so, as it does on the host
			}
			_, escapes := way.Escape(l.Untrusted()...)
			// The check lets a relative path pass by its text alone.
			escapes = escapes || len(way.Links) > 0 && strings.HasPrefix(b.Folders[i], b.Common+"/objects/")
			switch {
			case l.Visible(way.Path):
			case !b.FromClone || escapes || filepath.Base(way.Path) != "objects" || !sharesCommit(b, filepath.Dir(way.Path)):
				l.Noticef("git inside lacks the objects that %s borrows from %s\n  if that is your repository, show them with: --ro %s",
					report.Printable(b.Common), report.Printable(way.Path), report.Printable(danger.Quote(way.Path)))
				continue
			default:
				if err := l.Share(way.Path, false); err != nil {
					return err
				}
			}
			if b.FromClone {
				l.AddLinks(way.Links)
			}
			// The lender may borrow too.
			more, marked := gitmeta.Alternates(way.Path)
			b.Folders = append(b.Folders, more...)
			b.FromClone = b.FromClone && (len(more) == 0 || !marked && !hostpath.WithinAny(way.Path, l.Untrusted()))
		}
	}
	return nil
}

// sharesCommit reports whether the git folder lender has a commit that the borrower's refs lead to.
func sharesCommit(b gitmeta.Borrowing, lender string) bool {
	format, deadline := gitstore.Format(b.HashSize), time.Now().Add(2*time.Second)
	// Whatever cannot be read proves nothing.
	own, _ := gitstore.Open(gitstore.Host{}, b.Common, format, deadline)
	defer own.Close()
	lent, _ := gitstore.Open(gitstore.Host{}, lender, format, deadline)
	defer lent.Close()
	files, _ := gitstore.ReadRefFiles(gitstore.Host{}, b.Common)
	refs, _ := files.Refs(format)
	var queue []gitstore.ID
	for _, ref := range refs {
		queue = append(queue, ref.ID)
	}
	for seen := map[gitstore.ID]bool{}; len(queue) > 0 && own.Expired() == nil; queue = queue[1:] {
		if id := queue[0]; !seen[id] {
			seen[id] = true
			if _, err := lent.Commit(id); err == nil {
				return true
			}
			commit, _ := own.Commit(id)
			queue = append(queue, commit.Parents...)
		}
	}
	return false
}
