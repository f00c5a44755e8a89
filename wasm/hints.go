package wasm

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/policy"
	"github.com/isolate/isolate/report"
	"github.com/isolate/isolate/wasm/internal/engine"
	"github.com/isolate/isolate/wasm/internal/files"
)

// fileHints is what a broker keeps in order to suggest flags for a guest's denied paths.
type fileHints struct {
	// kept has the paths that no grant opens, and isGo says how the guest names paths. Both are
	// found at the first denial.
	kept *files.View
	isGo bool
	// folderFlag is the --dir that would have allowed the first denied WASI call that one could.
	folderFlag string
}

// fileVerdict puts a denial of a path into words, with a flag only if that would allow it.
func (b *broker) fileVerdict(d *files.Denial) policy.Verdict {
	if b.hints.kept == nil {
		kept := b.bareView()
		b.hints.kept, b.hints.isGo = &kept, engine.IsGo(b.guest.Module)
	}
	v, path, reads := d.Verdict(b.policy), filepath.Clean(d.Request.Value), d.Request.Kind == policy.FileRead
	lacksGrant := v.Flag != "" && v.Kind == report.KindCapability
	var folderFlag string
	switch {
	case d.Reason == files.ReadOnly:
		folderFlag = b.flagToWrite(d)
	case d.Reason == files.Traversal:
		folderFlag = b.flagToClimb(d)
	case lacksGrant && d.Preopen == "/" && b.wasRelative(path):
		v.Rule += ", and this guest's relative paths start at /"
		v.Flag, folderFlag, path = "", b.dirFlag(b.view.Workdir, ".", reads), filepath.Join(b.view.Workdir, path)
	}
	if folderFlag != "" && b.rulesAllow(policy.Capability{Kind: d.Request.Kind, Value: path}) {
		v.Flag = folderFlag
	}
	if v.Flag != "" && !b.canGrant(path, reads) {
		v.Flag = ""
	}
	if lacksGrant && v.Flag != "" && d.Preopen != "" && folderFlag == "" && b.hints.folderFlag == "" {
		b.hints.folderFlag = b.flagToReach(path, reads)
	}
	return v
}

// withoutNativeHints drops from a notice of the launcher each hint for a setting that [blank]
// takes from a guest's sandboxes, and that wasm run therefore has no flag for.
func withoutNativeHints(notice string) string {
	first, rest, _ := strings.Cut(notice, "\n")
	lines := []string{first}
	for line := range strings.SplitSeq(rest, "\n") {
		if line != "" && !isNativeHint(line) {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "\n")
}

func isNativeHint(hint string) bool {
	return slices.ContainsFunc([]string{"--home", "--device", "--host-port", "--publish", "--ssh-agent"}, func(flag string) bool {
		return strings.Contains(hint, "with: "+flag)
	})
}

// rulesAllow reports whether a request is allowed, or would be with a grant.
func (b *broker) rulesAllow(request policy.Capability) bool {
	v := b.policy.Check(request)
	return v.Allowed || v.Kind == report.KindCapability && v.Flag != ""
}

// canGrant reports whether a grant could open a path to the guest.
func (b *broker) canGrant(path string, reads bool) bool {
	kept := b.hints.kept
	if files.OfKernel(path) || hostpath.WithinAny(path, kept.Hidden) || !reads && (files.InGit(path) || hostpath.WithinAny(path, kept.Protected)) {
		return false
	}
	// The report may go to a server's client, who must not learn what lies outside the workspace.
	if !b.guest.Foreground && !hostpath.Within(path, b.view.Root) {
		return true
	}
	resolved, err := hostpath.Resolve(path)
	planted := slices.ContainsFunc(resolved.Links, func(link hostpath.Link) bool { return hostpath.Within(link.Path, b.view.Root) })
	switch {
	case err != nil, planted, files.OfKernel(resolved.Path), hostpath.WithinAny(resolved.Path, kept.Hidden):
		return false
	case resolved.Missing != "":
		return reads || filepath.Dir(resolved.Missing) != "/" // which is never mounted
	}
	return mountable(resolved.Path)
}

// wasRelative reports whether a path that a guest named from the root was most likely relative.
// wasi-libc starts in the root, where Go starts in the working folder.
func (b *broker) wasRelative(path string) bool {
	if b.hints.isGo || len(b.view.Preopens) > 0 {
		return false
	}
	top, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	_, err := os.Lstat("/" + top)
	return err != nil
}

// flagToWrite returns the flag that makes a read-only preopened folder writable.
func (b *broker) flagToWrite(d *files.Denial) string {
	var innermost files.Preopen
	for _, p := range b.view.Preopens {
		switch {
		case !p.ReadOnly || !hostpath.Within(filepath.Clean(d.Request.Value), p.Path):
		case filepath.Join("/", p.Name) == filepath.Join("/", d.Preopen):
			return b.dirFlag(p.Path, p.Name, false)
		case len(p.Path) > len(innermost.Path):
			innermost = p // Go knows a folder that has a relative name by one beneath $PWD
		}
	}
	return when(innermost.Path != "", b.dirFlag(innermost.Path, innermost.Name, false))
}

// flagToClimb returns the flag that preopens the folder which a path from "." climbs to.
func (b *broker) flagToClimb(d *files.Denial) string {
	i := slices.IndexFunc(b.view.Preopens, func(p files.Preopen) bool { return p.Name == d.Preopen && filepath.Clean(p.Name) == "." })
	folder := filepath.Dir(d.Request.Value)
	if i < 0 || !b.isFolderToSuggest(folder) {
		return ""
	}
	name, err := filepath.Rel(b.view.Preopens[i].Path, folder)
	if err != nil || !strings.HasPrefix(name, "..") {
		return ""
	}
	return b.dirFlag(folder, name, d.Request.Kind == policy.FileRead)
}

// flagToReach returns the flag that preopens a folder around a path, under the name that the guest used.
func (b *broker) flagToReach(path string, reads bool) string {
	switch workdir, folder := b.view.Workdir, filepath.Dir(path); {
	case hostpath.Within(path, workdir) && b.hints.isGo:
		return b.dirFlag(workdir, ".", reads)
	case b.isFolderToSuggest(folder):
		return b.dirFlag(folder, "", reads)
	}
	return "--dir FOLDER"
}

// isFolderToSuggest keeps a guest from having the home, or more, offered for the sake of one file.
func (b *broker) isFolderToSuggest(folder string) bool {
	return folder != "/" && !hostpath.Within(filepath.Clean(os.Getenv("HOME")), folder)
}

// suggestFolder names --dir after a guest has failed, if a folder may be what it lacked.
func (b *broker) suggestFolder(outcome engine.Outcome) {
	trapped := outcome.Error != nil && outcome.Error.Failure == engine.Execution
	if b.generation > 0 || outcome.ExitCode == 0 && !trapped || outcome.OutOfMemory || outcome.TooDeep {
		return
	}
	// wasi-libc fails an open by itself if no folder's name fits the path. Go makes the call anyway.
	unseen := outcome.NamedNoPath && !engine.IsGo(b.guest.Module)
	hasStart := slices.ContainsFunc(b.view.Preopens, func(p files.Preopen) bool { return filepath.Join(".", p.Name) == "." })
	switch path, flag := b.unreachableArgument(); {
	case b.hints.folderFlag != "":
		b.notify("the guest failed after it was denied a file\n  give it the folder with: " + report.Printable(b.hints.folderFlag))
	case path != "":
		b.notify("the guest cannot see " + report.Printable(path) + " under that name\n  give it the folder with: " + report.Printable(flag))
	case hasStart || !outcome.LackedFolder && !unseen:
	case len(b.view.Preopens) > 0:
		b.notify("the guest can open files only beneath the names of its folders\n  for relative paths, give it this folder with: --dir .")
	case len(files.Bases(b.policy)) == 0:
		b.notify("the guest had no folder to open a file in\n  give it this one with: --dir .")
	}
}

// unreachableArgument returns the first argument that is an absolute path of the host, which no
// preopened folder gives the guest under that name, and the flag that would. No denial tells
// of such a path, since the guest looks for it beneath "." or not at all.
func (b *broker) unreachableArgument() (path, flag string) {
	// A server's client must not learn what exists on the host.
	if !b.guest.Foreground || len(b.view.Preopens) == 0 {
		return "", ""
	}
	for _, arg := range b.guest.Args {
		if path = filepath.Clean(arg); !filepath.IsAbs(path) || b.isPreopened(path) {
			continue
		}
		// What exists is taken for input, and what does not for output.
		request, folder := policy.Capability{Kind: policy.FileRead, Value: path}, filepath.Dir(path)
		if info, err := os.Stat(path); err != nil {
			request.Kind = policy.FileWrite
		} else if info.IsDir() {
			folder = path
		}
		if b.isFolderToSuggest(folder) && b.checkPreopen(folder, policy.WasmDir{Host: folder}) == nil && b.rulesAllow(request) {
			// ":ro" on a folder that is writable already would only bring a warning.
			writable := b.policy.Check(policy.Capability{Kind: policy.FileWrite, Value: folder}).Allowed
			return path, b.dirFlag(folder, "", request.Kind == policy.FileRead && !writable)
		}
	}
	return "", ""
}

// isPreopened reports whether a guest's absolute path lies beneath a folder's name. Every path
// lies beneath "." and "/", so there its first part must exist too.
func (b *broker) isPreopened(path string) bool {
	return slices.ContainsFunc(b.view.Preopens, func(p files.Preopen) bool {
		if name := filepath.Join("/", p.Name); name != "/" {
			return hostpath.Within(path, name)
		}
		top, _, _ := strings.Cut(path[1:], "/")
		_, err := os.Lstat(filepath.Join(p.Path, top))
		return err == nil
	})
}
