package danger

import (
	"path"
	"slices"
	"strings"

	"github.com/isolate/isolate/internal/hostpath"
)

// fileUse says which arguments of a program are files.
type fileUse struct {
	programs string
	// pattern names the options without which the first operand is no file.
	pattern string
	skip    int    // leading operands that are never files
	inputs  string // options whose value is read
	outputs string // options whose value is written
	writes  written
	when    string // the options without which it writes no operand
	data    bool   // its operands are not files, however they look
}

type written int

const (
	noOperand written = iota
	everyOperand
	firstOperand
	lastOperand // unless an option in outputs names the target
	created     // every operand, though what is there stays as it is
)

var fileUses = []fileUse{
	{programs: "cat tac nl head tail less more wc ls tree stat file du od xxd hexdump strings diff cmp comm cut paste uniq " +
		"md5sum sha1sum sha256sum sha512sum cksum base64 zcat readlink bat rm rmdir unlink shred gzip gunzip zip"},
	{programs: "grep egrep fgrep zgrep rg ag ack", pattern: "-e -f --regexp --file --files", inputs: "-f --file"},
	{programs: "sed gsed", pattern: "-e -f --expression --file", inputs: "-f", writes: everyOperand, when: "-i --in-place"},
	{programs: "perl ruby", pattern: "-e -E", writes: everyOperand, when: "-i"},
	{programs: "awk gawk mawk yq", pattern: "-f", inputs: "-f", writes: everyOperand, when: "-i --inplace"},
	{programs: "jq", pattern: "-f", inputs: "-f"},
	{programs: "patch", inputs: "-i", outputs: "-o", writes: firstOperand},
	{programs: "sort", outputs: "-o --output"},
	{programs: "tee sponge truncate vi vim nano ed ex emacs", writes: everyOperand},
	{programs: "mkdir touch", writes: created},
	{programs: "chmod chown chgrp", skip: 1},
	{programs: "cp mv install ln rsync scp", writes: lastOperand, outputs: "-t --target-directory"},
	{programs: "tar", inputs: "-f --file"},
	{programs: "unzip", outputs: "-d"},
	{programs: "curl", data: true, outputs: "-o --output --output-dir", inputs: "-T --upload-file -K --config"},
	{programs: "wget", data: true, outputs: "-O --output-document -P --directory-prefix", inputs: "-i"},
	{programs: "openssl", data: true, outputs: "-out", inputs: "-in"},
	{programs: "git", data: true, inputs: "-C --git-dir --work-tree"},
	{programs: "echo printf test [ : true false basename dirname realpath expr tr which type man gh docker podman kubectl helm " +
		"aws gcloud az adb ssh http df mountpoint pgrep pkill logger dd", data: true},
}

const (
	systemDirs = "/etc /boot /usr /bin /sbin /lib /lib32 /lib64 /libx32 /sys /proc/sys /proc/sysrq-trigger /dev/mem /dev/kmem " +
		"/dev/port /var/spool /var/lib/dpkg /var/lib/rpm /var/lib/systemd /efi /System /private/etc " +
		"/var/log/auth.log /var/log/secure /var/log/syslog /var/log/messages /var/log/wtmp /var/log/lastlog /var/log/audit /var/log/journal"
	// An unknown program's argument is taken for a path only beneath these: it
	// could as well be a URL's path, or a pattern.
	hostDirs = "/etc /home /root /var /mnt /media /srv /boot /run /sys /Users"
	disks    = "sd hd vd xvd nvme mmcblk md dm- mapper/ disk rdisk loop nbd mtd sr root"
)

func withinAny(file, dirs string) bool {
	for dir := range strings.FieldsSeq(dirs) {
		if hostpath.Within(file, dir) {
			return true
		}
	}
	return false
}

func isDisk(file string) bool {
	name, ok := strings.CutPrefix(file, "/dev/")
	return ok && slices.ContainsFunc(strings.Fields(disks), func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// inHome reports whether file lies in the home folder. Where HOME is "/", as in some
// containers, that holds only for what "~/" expands to, and not for every path.
func (s *scan) inHome(file string) bool {
	return hostpath.Within(file, s.home) && (s.home != "/" || strings.HasPrefix(file, "//"))
}

// isSystem excepts a project or a home that lives in a place like /usr/src/app.
func (s *scan) isSystem(file string) bool {
	ours := func(dir string) bool { return strings.Count(dir, "/") > 2 && hostpath.Within(file, dir) }
	return withinAny(file, systemDirs) && !ours(s.workdir) && !ours(s.home)
}

// resolve returns every absolute path that file may be.
func (s *scan) resolve(file string) []string {
	if strings.HasPrefix(file, "/") {
		return []string{path.Clean(file)}
	}
	if file == "" || strings.HasPrefix(file, markPrefix) {
		return nil
	}
	paths := make([]string, len(s.dirs))
	for i, dir := range s.dirs {
		s.spend(len(dir))
		paths[i] = path.Join(dir, file)
	}
	return paths
}

func (s *scan) useFiles(c *call, out string) {
	use := c.files
	if use == nil {
		for _, w := range c.operands {
			if s.inHome(w.text) && s.checkPaths {
				// It may be an output, which the throw-away home can take.
				if rest := w.text[len(s.home):]; mentions(rest, "/.ssh /.aws /.gnupg /.kube /.netrc /.docker") {
					s.checkPath(w, false)
				}
				s.remember(path.Clean(w.text))
			} else if s.checkPaths && withinAny(w.text, hostDirs) && !strings.ContainsAny(w.text, " :") {
				s.checkPath(w, s.spend(len(c.args)) && c.namesOutput(w))
			}
		}
		return
	}
	operands := c.operands
	if use.data {
		operands = nil
	} else if use.pattern != "" && !c.has(use.pattern) || use.skip > 0 {
		operands = operands[min(1, len(operands)):]
	}
	targets := c.values(use.outputs)
	switch {
	case use.when != "" && !c.has(use.when):
	case use.writes == everyOperand, c.name == "install" && c.has("-d"):
		targets, operands = operands, nil
	case use.writes == firstOperand && len(targets) == 0 && len(operands) > 0:
		targets, operands = operands[:1], operands[1:]
	case use.writes == lastOperand && len(targets) == 0 && len(operands) > 1:
		targets, operands = operands[len(operands)-1:], operands[:len(operands)-1]
		out = s.content(operands[0].text)
	case c.name == "tar" && (c.has("-x --extract") || strings.HasPrefix(c.operand(0), "x")):
		targets, operands = c.values("-C --directory"), nil
	case c.name == "tar" && c.has("-c --create"):
		targets = c.values("-f --file")
	case c.name == "dd":
		operands, targets = ddFiles(c, "if="), ddFiles(c, "of=")
	case c.name == "git" && listed("clone init", c.operand(0)):
		s.remember(path.Clean(c.operand(len(c.operands) - 1)))
	}
	for _, w := range targets {
		s.write(w, out)
	}
	for _, w := range slices.Concat(operands, c.values(use.inputs)) {
		if c.name == "mv" {
			s.write(w, unknown)
		}
		if c.name != "ln" { // a link's target is only text
			s.checkPath(w, use.writes == created || listed("rm rmdir unlink shred chmod chown chgrp", c.name))
		}
	}
	// What was just moved or linked into a disposable folder is not disposable.
	if c.name == "ln" || c.name == "mv" || c.name == "cp" && c.has("-s -l --symbolic-link --link") {
		s.unsurePaths = true
	}
}

// namesOutput reports whether w follows an option with which build tools name their output.
func (c *call) namesOutput(w word) bool {
	at := slices.IndexFunc(c.args, func(arg word) bool { return arg.text == w.text })
	return at > 0 && listed("-B -o --output --output-dir --out-dir --outDir --build-dir --target-dir --prefix", c.args[at-1].text)
}

func ddFiles(c *call, prefix string) []word {
	var files []word
	for _, w := range c.operands {
		if name, ok := strings.CutPrefix(w.text, prefix); ok {
			w.text, w.vague = name, w.vague || strings.HasPrefix(name, "~")
			files = append(files, w)
		}
	}
	return files
}

// write judges a write to file, and notes what it then holds.
func (s *scan) write(file word, content string) {
	for _, name := range s.resolve(file.text) {
		switch {
		case isDisk(name):
			s.flag(finding{category: DiskOperations, why: "it writes to a disk"})
		case s.isSystem(name):
			s.flag(finding{category: SystemFileOverwrite, why: "it writes to a system file"})
		case strings.HasSuffix(name, "/.ssh/authorized_keys"):
			s.flag(finding{category: SystemFileOverwrite, why: "it changes who may log in"})
		}
	}
	s.checkPath(file, true)
	if file.text != "-" && (known(file.text) || len(file.vars) > 0) && file.text != "/dev/null" {
		set(&s.files, path.Clean(file.text), content)
	}
}

func (s *scan) remember(name string) {
	if s.inHome(name) && name != s.home && s.spend(len(s.made)) && !slices.Contains(s.made, name) {
		s.made = append(s.made, name)
	}
}

// checkPath flags a literal absolute path outside the sandbox. It never looks
// at a file, so its answer says nothing of what the host holds.
func (s *scan) checkPath(file word, writing bool) {
	if !s.checkPaths || !strings.HasPrefix(file.text, "/") || !known(file.text) || file.vague || isSocket(file.text) || !s.spend(len(s.made)) {
		return
	}
	name := file.text
	if i := strings.IndexAny(name, "*?["); file.glob && i >= 0 {
		name = name[:strings.LastIndexByte(name[:i], '/')+1]
	}
	name = path.Clean(name)
	if writing && s.inHome(name) {
		s.remember(name)
		return
	}
	made := slices.ContainsFunc(s.made, func(m string) bool { return m != "/" && hostpath.Within(name, m) || hostpath.Within(m, name) })
	if made || name == "/" || name == s.home || hostpath.Within(name, "/dev/fd") || s.view.Visible(name) {
		return
	}
	flag := "--ro "
	if hostpath.Within(name, "/dev") {
		flag = "--device "
	} else if writing {
		flag = "--rw "
	}
	s.flag(finding{target: name, why: flag + Quote(name)})
}
