package gitmeta

import (
	"slices"
	"strings"
)

// SSHSigning is what git needs of the user's settings to sign with an SSH key.
type SSHSigning struct {
	// Config has the settings, as the text of a config file.
	Config string
	// KeyFile is the absolute path that user.signingKey names. It is empty if that holds the key itself.
	KeyFile string
	// AllowedSigners is the host's file of the keys that verify, or empty.
	AllowedSigners string
}

// signingKeys are passed on as they are.
var signingKeys = [...]string{"gpg.format", "user.signingkey", "commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated"}

// ReadSSHSigning returns the settings for signing as they apply in dir, and false unless git
// signs with SSH keys there. Config names signersInside as the file of the keys that verify.
func ReadSSHSigning(dir string, environ []string, signersInside string) (signing SSHSigning, bySSH bool) {
	u := user{environ}
	r, _ := enclosingRepo(dir)
	personal := u.settings(r)
	var own []entry // git inside reads these itself
	if r.common != "" {
		own, _ = readConfig(r.common + "/config")
	}
	all := slices.Concat(personal, own)
	if lastValue(all, "gpg", "format") != "ssh" {
		return signing, false
	}
	if key := lastValue(all, "user", "signingkey"); key != "" && !strings.HasPrefix(key, "key::") && !strings.HasPrefix(key, "ssh-") {
		signing.KeyFile = u.expand(dir, key)
	}
	var settings []entry
	for _, e := range personal {
		switch name := e.name(); {
		case name == "gpg.*.allowedsignersfile":
			signing.AllowedSigners, e.value = u.expand(dir, e.value), signersInside
		case name == "gpg.*.defaultkeycommand" && e.value == "ssh-add -L":
		case !slices.Contains(signingKeys[:], name):
			continue
		}
		settings = append(settings, e)
	}
	signing.Config = formatEntries(settings)
	return signing, true
}
