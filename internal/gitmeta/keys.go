package gitmeta

import (
	"slices"
	"strings"
)

// inertKeys make git run nothing and read no further file. Git has hundreds of
// keys and gains more, so it is the harmless ones that are listed.
var inertKeys = [...]string{
	"core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates", "core.ignorecase",
	"core.precomposeunicode", "core.symlinks", "core.sparsecheckout", "core.sparsecheckoutcone", "core.sharedrepository",
	"core.untrackedcache", "core.splitindex", "core.compression", "index.sparse", "index.version",
	"extensions.objectformat", "extensions.refstorage", "extensions.worktreeconfig", "extensions.relativeworktrees",
	"remote.*.fetch", "remote.*.push", "remote.*.mirror", "remote.*.tagopt", "remote.*.prune", "remote.*.gh-resolved",
	"remote.*.promisor", "remote.*.partialclonefilter",
	"branch.*.merge", "branch.*.rebase", "branch.*.description", "branch.*.vscode-merge-base", "branch.*.gh-merge-base",
	"submodule.active", "submodule.*.active", "submodule.*.branch", "submodule.*.ignore",
	"commit.gpgsign", "tag.gpgsign", "gc.auto", "maintenance.auto", "lfs.repositoryformatversion", "lfs.*.access",
	"receive.denycurrentbranch", "receive.denynonfastforwards", "user.signingkey",
}

// personalKeys are inert too, and are what a sandbox gets of the user's own config.
var personalKeys = [...]string{
	"user.name", "user.email", "user.useconfigonly", "author.name", "author.email", "committer.name", "committer.email",
	"init.defaultbranch", "core.autocrlf", "core.eol", "core.safecrlf", "core.quotepath", "color.ui",
	"pull.rebase", "pull.ff", "push.default", "push.autosetupremote", "fetch.prune", "merge.ff", "merge.conflictstyle",
	"rebase.autosquash", "rebase.autostash", "rebase.updaterefs", "rerere.enabled", "diff.algorithm", "diff.renames",
	"safe.directory",
}

// addressKeys are inert unless they name a transport helper.
var addressKeys = [...]string{"remote.*.url", "remote.*.pushurl", "submodule.*.url", "branch.*.remote", "branch.*.pushremote", "remote.pushdefault"}

func (e entry) isPersonal() bool { return slices.Contains(personalKeys[:], e.name()) }

func (e entry) inert() bool {
	name := e.name()
	if slices.Contains(addressKeys[:], name) {
		return !strings.Contains(e.value, "::") && !strings.HasPrefix(e.value, "-")
	}
	return slices.Contains(inertKeys[:], name) || e.isPersonal() || e.section == "advice" || e.section == "color"
}

// secretWords mark the keys that hold a credential, or fetch one.
var secretWords = [...]string{"token", "password", "passwd", "smtppass", "secret", "apikey", "api-key", "extraheader", "cookie", "askpass", "oauth"}

// withoutSecrets returns the entries less their credentials, and whether there
// were any.
func withoutSecrets(entries []entry) (clean []entry, changed bool) {
	for _, e := range entries {
		if e.section == "credential" || e.key == "pass" || slices.ContainsFunc(secretWords[:], func(word string) bool { return strings.Contains(e.key, word) }) {
			changed = true
			continue
		}
		public := e
		public.subsection, public.value = withoutLogins(e.subsection), withoutLogins(e.value)
		if at := strings.LastIndexByte(public.value, '@'); e.key == "proxy" && at >= 0 {
			public.value = public.value[at+1:] // a proxy needs no scheme
		}
		clean, changed = append(clean, public), changed || public != e
	}
	return clean, changed
}

// withoutLogins drops the login and the query of each URL in text. A lone user
// name may be a token, except to ssh.
func withoutLogins(text string) string {
	before, after, found := strings.Cut(text, "://")
	if !found {
		return text
	}
	url, rest := after, ""
	if end := strings.IndexAny(after, " \t\n"); end >= 0 {
		url, rest = after[:end], after[end:]
	}
	url, _, _ = strings.Cut(url, "?")
	host, _, _ := strings.Cut(url, "/")
	if at := strings.LastIndexByte(host, '@'); at >= 0 && (!strings.HasSuffix(before, "ssh") || strings.Contains(host[:at], ":")) {
		url = url[at+1:]
	}
	return before + "://" + url + withoutLogins(rest)
}
