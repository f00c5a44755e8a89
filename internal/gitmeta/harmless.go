package gitmeta

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A proposal is what commands have changed in a private config, to be judged against what
// the host has. A change is harmless if it makes git run nothing, and sends neither the
// user's commits nor a login anywhere new.
type proposal struct {
	changes variables
	// private is the commands' whole config, and own the host's file that it is a copy of.
	private, own variables
	// effective is all that git on the host reads, the user's config and includes too.
	effective variables
}

// harmlessRule returns the test for a change to a key, or nil if none is carried to the host.
// Each of these keys must be inert too, or the check would take it out again.
func harmlessRule(name string) func(*proposal, variable) bool {
	switch name {
	case "user.name", "user.email", "branch.*.vscode-merge-base", "branch.*.gh-merge-base", "remote.*.gh-resolved":
		return each(isPlainLine)
	case "branch.*.description":
		return each(func(text string) bool { return isPlainLine(strings.ReplaceAll(text, "\n", " ")) })
	case "push.autosetupremote", "rerere.enabled", "rebase.autosquash", "rebase.autostash", "fetch.prune", "core.quotepath",
		"remote.*.prune", "submodule.*.active":
		return oneOf("true", "false")
	case "pull.rebase", "branch.*.rebase":
		return oneOf("true", "false", "merges")
	case "pull.ff":
		return oneOf("true", "false", "only")
	case "core.autocrlf":
		return oneOf("true", "false", "input")
	case "merge.conflictstyle":
		return oneOf("merge", "diff3", "zdiff3")
	case "lfs.repositoryformatversion":
		return oneOf("0")
	case "remote.*.tagopt":
		return oneOf("--no-tags")
	case "remote.*.url":
		return (*proposal).addsRemote
	case "remote.*.fetch":
		return (*proposal).fetchesToOwnRefs
	case "branch.*.remote":
		return (*proposal).tracksKnownRemote
	case "branch.*.pushremote":
		return (*proposal).followsRename
	case "branch.*.merge":
		return each(func(ref string) bool { return strings.HasPrefix(ref, "refs/") && isRefName(ref) })
	case "submodule.*.url":
		return (*proposal).registersSubmodule
	}
	return nil
}

// leadingKey returns the key without which the rest of v's section makes no sense.
func leadingKey(v variable) variable {
	if v.section == "branch" {
		return v.sibling("remote")
	}
	return v.sibling("url")
}

// isHarmless judges one change.
func (p *proposal) isHarmless(v variable) bool {
	rule := harmlessRule(v.entry().name())
	if rule == nil || v.subsection != "" && !isPlainLine(v.subsection) || slices.ContainsFunc(p.changes[v], func(e entry) bool { return !e.inert() }) {
		return false
	}
	if _, changed := p.changes[leadingKey(v)]; changed && leadingKey(v) != v && !p.isHarmless(leadingKey(v)) {
		return false
	}
	return rule(p, v)
}

// each accepts the removal of a variable, and values that pass a test. Git dies of some
// values that it does not understand, so even a harmless key cannot have just any.
func each(valid func(value string) bool) func(*proposal, variable) bool {
	return func(p *proposal, v variable) bool {
		return len(p.changes[v]) <= maxValues && !slices.ContainsFunc(p.changes[v], func(e entry) bool { return !valid(e.value) })
	}
}

const maxValues, maxValueSize = 32, 4096

func oneOf(values ...string) func(*proposal, variable) bool {
	return each(func(value string) bool { return slices.Contains(values, value) })
}

// only returns the value of a variable that is given exactly one, or else "".
func (p *proposal) only(v variable) string {
	if len(p.changes[v]) != 1 {
		return ""
	}
	return p.changes[v][0].value
}

// addsRemote accepts a remote on the network, under a name that means nothing to the host
// yet. Removing one is not harmless, since the next run could add it with another URL.
func (p *proposal) addsRemote(v variable) bool {
	name := v.subsection
	if !isWord(name, "._-") || !isNetworkURL(p.only(v)) {
		return false
	}
	for known, entries := range p.effective {
		switch kind := known.entry().name(); {
		case known.section == "remote" && known.subsection == name && strings.HasSuffix(known.key, "url"):
			return false
		case kind == "remote.*.url" && name == "origin":
			return false // a branch with no remote would now push there
		case kind == "remote.pushdefault", kind == "branch.*.remote", kind == "branch.*.pushremote":
			if slices.ContainsFunc(entries, func(e entry) bool { return e.value == name }) {
				return false
			}
		}
	}
	return true
}

// fetchesToOwnRefs accepts refspecs that write only the remote's own tracking branches.
func (p *proposal) fetchesToOwnRefs(v variable) bool {
	return len(p.changes[v]) > 0 && isWord(v.subsection, "._-") && each(func(refspec string) bool {
		from, to, _ := strings.Cut(strings.TrimPrefix(refspec, "+"), ":")
		branch, ok := strings.CutPrefix(from, "refs/heads/")
		return ok && to == "refs/remotes/"+v.subsection+"/"+branch && isRefName(strings.Replace(to, "*", "x", 1))
	})(p, v)
}

// tracksKnownRemote accepts an upstream for a branch that had none, in this repository or at
// a remote that the host had already. The first remote of a repository will do too.
func (p *proposal) tracksKnownRemote(v variable) bool {
	remote := p.only(v)
	url := variable{"remote", remote, "url"}
	switch {
	case len(p.changes[v]) == 0:
		// `git remote remove` does this too, and the host keeps that remote.
		_, remoteChanged := p.changes[variable{"remote", p.own.last(v), "url"}]
		return !remoteChanged
	case len(p.effective[v]) > 0 || remote == "":
		return false
	}
	_, urlChanged := p.changes[url]
	return remote == "." || len(p.effective[url]) > 0 && !urlChanged || remote == "origin" && p.addsRemote(url) || p.followsRename(v)
}

// followsRename accepts what `git branch -m` and -d do with a setting of the user's: it goes
// with the branch's section, or moves unchanged to a branch that had none.
func (p *proposal) followsRename(v variable) bool {
	isGone := func(v variable) bool { return len(p.private[v])+len(p.private[v.sibling("merge")]) == 0 }
	if len(p.changes[v]) == 0 {
		return isGone(v)
	}
	for old := range p.changes {
		if old.section == v.section && old.key == v.key && isGone(old) && p.own.last(old) == p.only(v) {
			return len(p.effective[v]) == 0 && p.only(v) != ""
		}
	}
	return false
}

// registersSubmodule accepts the first URL of a submodule, if it is on the network.
func (p *proposal) registersSubmodule(v variable) bool {
	return len(p.effective[v]) == 0 && isNetworkURL(p.only(v))
}

// isPlainLine reports whether text can be shown on a terminal, and is not taken for an option.
func isPlainLine(text string) bool {
	return text != "" && text[0] != '-' && len(text) <= maxValueSize && utf8.ValidString(text) &&
		!strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) })
}

// isWord reports whether text starts with an ASCII letter or digit, and has only those and extra.
func isWord(text, extra string) bool {
	name, rest := cutName(text, extra)
	return name != "" && rest == "" && len(text) <= maxValueSize && !strings.Contains(extra, text[:1]) && !strings.Contains(text, "..")
}

// isRefName follows git-check-ref-format(1).
func isRefName(ref string) bool {
	return isPlainLine(ref) && !strings.ContainsAny(ref, ` ~^:?*[\`) && !strings.Contains(ref, "..") && !strings.Contains(ref, "@{") &&
		!strings.HasSuffix(ref, ".") && !slices.ContainsFunc(strings.Split(ref, "/"), func(part string) bool {
		return part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock")
	})
}

// isNetworkURL reports whether git reaches url with one of its own transports, and not
// through the file system. It holds no login, and nothing that ssh or a shell would interpret.
func isNetworkURL(url string) bool {
	scheme, rest, hasScheme := strings.Cut(url, "://")
	authority, path, ok := strings.Cut(rest, "/")
	if !hasScheme {
		scheme = "ssh"
		authority, path, ok = strings.Cut(url, ":")
	}
	if user, host, found := strings.Cut(authority, "@"); found && scheme == "ssh" && isWord(user, "._-") {
		authority = host
	}
	host, port, _ := strings.Cut(authority, ":")
	return ok && slices.Contains([]string{"https", "http", "ssh", "git"}, scheme) && isWord(host, ".-") && (hasScheme || host != "file") &&
		strings.Trim(port, "0123456789") == "" && !strings.HasPrefix(path, "-") && isWord("x"+strings.ReplaceAll(path, "%20", "_"), "._-/~+")
}
