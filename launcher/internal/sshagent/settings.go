package sshagent

import (
	"encoding/base64"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/cryptobyte"

	"github.com/isolate/isolate/internal/gitmeta"
	"github.com/isolate/isolate/launcher/internal/plan"
	"github.com/isolate/isolate/nsinit"
	"github.com/isolate/isolate/report"
)

const allowedSigners = "/etc/ssh/allowed_signers"

// addSettings gives commands the user's known hosts, the names that the user has for hosts, and
// git's settings for signing. They are shown as the system's, and so are fresh in a kept home too.
func addSettings(l *plan.Plan) {
	read := l.HostView().Read
	addFile(l, "/etc/ssh/ssh_known_hosts", read("/etc/ssh/ssh_known_hosts")+"\n"+read(l.Home+"/.ssh/known_hosts"))

	config := configCopy{home: l.Home, read: read}
	config.add(read(l.Home+"/.ssh/config"), "*")
	addFile(l, "/etc/ssh/ssh_config", config.text.String())
	for _, path := range config.keys {
		addPublicKey(l, path)
	}

	signing, bySSH := gitmeta.ReadSSHSigning(l.Root, l.Caller.Environ, allowedSigners)
	if !bySSH {
		return
	}
	l.AddGitConfig(signing.Config)
	addFile(l, allowedSigners, read(signing.AllowedSigners))
	if signing.KeyFile == "" {
		return
	}
	if added := addPublicKey(l, signing.KeyFile); !added {
		l.Noticef("git cannot sign inside, since there is no public key beside %s\n  write it to that name with .pub added, from: ssh-keygen -y -f KEY", report.Printable(signing.KeyFile))
	}
}

// addFile leaves alone what the user has asked to see.
func addFile(l *plan.Plan, path, text string) {
	if text != "" && !l.Visible(path) {
		l.Add(nsinit.Mount{Kind: nsinit.File, Target: path, Source: text, Optional: true})
	}
}

// addPublicKey shows the public half of the key that a setting names by either half's path, and
// reports whether there is one. With that half, ssh and ssh-keygen ask the agent for the other.
func addPublicKey(l *plan.Plan, path string) bool {
	if l.Visible(path) {
		return true
	}
	path = strings.TrimSuffix(filepath.Clean(path), ".pub") + ".pub"
	key := publicKey(l.HostView().Read(path))
	addFile(l, path, key)
	return key != ""
}

// publicKey returns the key that text starts with, without its comment, or else "".
func publicKey(text string) string {
	words := strings.Fields(text)
	if len(words) < 2 {
		return ""
	}
	blob, err := base64.StdEncoding.DecodeString(words[1])
	if err != nil || string(field((*cryptobyte.String)(&blob))) != words[0] {
		return ""
	}
	return words[0] + " " + words[1] + "\n"
}

// copiedKeywords say which server a name stands for, and as whom to log in. Others may run
// programs, or hold secrets.
var copiedKeywords = [...]string{"hostname", "port", "user", "hostkeyalias", "identityfile", "identitiesonly", "proxyjump"}

// A configCopy gathers the harmless part of the user's ssh config.
type configCopy struct {
	home string
	read func(path string) string
	text strings.Builder
	// keys are the absolute paths that IdentityFile names.
	keys     []string
	included int
}

// add copies the text of one file. Its first lines are for hosts, which is empty within a Match
// block. Those blocks are left out, since their conditions may run programs.
func (c *configCopy) add(text, hosts string) {
	const maxIncluded = 64
	// A Host line in a file that is included for some hosts only would need both conditions.
	nested := hosts != "*"
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		end := strings.IndexAny(line, " \t=")
		if end < 0 {
			continue
		}
		switch keyword, value := strings.ToLower(line[:end]), strings.TrimLeft(line[end:], " \t="); {
		case keyword == "host" && !nested:
			hosts = value
		case keyword == "host", keyword == "match":
			hosts = ""
		case hosts == "":
		case keyword == "include":
			for _, file := range c.includedBy(value) {
				if c.included++; c.included <= maxIncluded {
					c.add(c.read(file), hosts)
				}
			}
		case slices.Contains(copiedKeywords[:], keyword):
			c.text.WriteString("Host " + hosts + "\n\t" + keyword + " " + value + "\n")
			if path := c.expand(strings.Trim(value, `"`)); keyword == "identityfile" && filepath.IsAbs(path) {
				c.keys = append(c.keys, path)
			}
		}
	}
}

func (c *configCopy) includedBy(patterns string) (files []string) {
	for pattern := range strings.FieldsSeq(patterns) {
		if pattern = c.expand(strings.Trim(pattern, `"`)); !filepath.IsAbs(pattern) {
			pattern = c.home + "/.ssh/" + pattern
		}
		matches, _ := filepath.Glob(pattern) // a bad pattern matches nothing
		files = append(files, matches...)
	}
	return files
}

func (c *configCopy) expand(path string) string {
	for _, home := range [...]string{"~/", "%d/"} {
		if rest, ok := strings.CutPrefix(path, home); ok {
			return c.home + "/" + rest
		}
	}
	return path
}
