package hostview

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
	"github.com/isolate/isolate/internal/xdg"
)

// keyNames are the names of folders and files of keys, wherever they lie.
var keyNames = [...]string{
	".ssh", ".gnupg", ".aws", ".azure", ".kube", ".password-store", ".netrc", ".git-credentials", ".pgpass", ".pypirc", ".vault-token",
	"id_rsa", "id_dsa", "id_ecdsa", "id_ed25519",
}

// keyPlaces hold keys or logins, as do the folders of the user's in [secretTrees].
var keyPlaces = [...]string{
	"~/.docker", "~/.oci", "~/.pki", "~/.mozilla", "~/.thunderbird", "~/.npmrc", "~/.my.cnf", "~/.s3cfg", "~/.boto", "~/.Xauthority",
	"~/.cargo/credentials", "~/.cargo/credentials.toml", "~/.gem/credentials", "~/.m2/settings.xml", "~/.m2/settings-security.xml",
	"~/.gradle/gradle.properties", "~/.terraform.d/credentials.tfrc.json", "~/.cache/huggingface/token", "~/.local/share/kwalletd",
	"~/.claude/.credentials.json", "~/.codex/auth.json", "~/.gemini/oauth_creds.json",
	"~/.config/git/credentials", "~/.config/containers/auth.json", "~/.config/glab-cli", "~/.config/hub", "~/.config/op", "~/.config/sops",
	"~/.config/age", "~/.config/rclone", "~/.config/doctl", "~/.config/google-chrome", "~/.config/chromium", "~/.config/BraveSoftware",
	"$XDG_CONFIG_HOME/gh", "$XDG_CONFIG_HOME/gcloud", "$XDG_DATA_HOME/keyrings",
	"$GNUPGHOME", "$KUBECONFIG", "$DOCKER_CONFIG", "$PASSWORD_STORE_DIR", "$AWS_SHARED_CREDENTIALS_FILE", "$GOOGLE_APPLICATION_CREDENTIALS",
	"$CLOUDSDK_CONFIG", "$AZURE_CONFIG_DIR", "$GH_CONFIG_DIR", "$XAUTHORITY",
	"/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/sudoers", "/etc/sudoers.d", "/etc/ssh", "/etc/ssl/private",
	"/etc/pki/tls/private", "/etc/letsencrypt", "/etc/kubernetes", "/etc/wireguard", "/etc/krb5.keytab", "/run/secrets", "/run/credentials",
}

// Places tells which of the host's paths hold keys, and which folders hold too much to
// be granted for the sake of one file. Its methods take resolved paths.
type Places struct {
	keys []string
	// tooMuch are the folders that must not lie in a grant.
	tooMuch []string
}

// Places finds the places of this user.
func (h Host) Places() Places {
	ofUser := slices.DeleteFunc(slices.Clone(secretTrees[:]), func(place string) bool { return place[0] != '~' })
	places := slices.Concat(ofUser, keyPlaces[:])
	for _, name := range keyNames {
		places = append(places, "~/"+name) // which may be a symlink to a place of another name
	}
	keys := h.locateAll(places)
	return Places{keys: keys, tooMuch: slices.Concat(keys, h.locateAll(crowded[:]), h.locateAll(secretTrees[:]), xdg.All(), []string{"/usr/local"})}
}

// HoldsKeys reports whether path is a file of keys, or is or lies in a folder of them.
func (p Places) HoldsKeys(path string) bool {
	for name := range strings.SplitSeq(path, "/") {
		if slices.Contains(keyNames[:], name) {
			return true
		}
	}
	return hostpath.WithinAny(path, p.keys)
}

// Crowded reports whether a folder is shared by many programs, is a home, or is above a
// known place of keys. It looks at no file.
func (p Places) Crowded(dir string) bool {
	return filepath.Dir(dir) == "/home" || slices.ContainsFunc(p.tooMuch, func(path string) bool { return hostpath.Within(path, dir) })
}

// HasKeysAtTop reports whether a folder has an entry that is named like a place of keys.
func HasKeysAtTop(dir string) bool {
	return slices.ContainsFunc(keyNames[:], func(name string) bool {
		var st unix.Stat_t
		return unix.Lstat(dir+"/"+name, &st) == nil
	})
}
