package hostview

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/isolate/isolate/internal/hostpath"
)

// A record is a file in which a tool notes where a download came from. Searching for
// records at each start would cost too much, so the result is saved, with the folders
// whose change calls for a new search.
const (
	// searchLifetime bounds how long a record goes unseen that changed no such folder.
	searchLifetime = 15 * time.Minute
	// settlingTime is how long after a folder's change a tool may still be filling it.
	settlingTime = 10 * time.Second
	// maxRecord is far above what any tool writes. The rest of a longer file is left out.
	maxRecord = 256 << 20
)

// search finds records. It follows no symlink beneath the folder that it starts in.
type search struct {
	// found are the records, and watched the folders that decide which there are.
	found, watched []string
	// entered are the other folders that were looked in. They may be too many to watch.
	entered []string
}

// channelFolders is a part of a pattern. It stands for any folders of a conda cache but the
// unpacked packages, as mamba sorts those by the URL of their channel.
const channelFolders = "{channel}"

// glob adds the files in dir that match a pattern. Its parts are as for [path.Match], and
// "**" stands for any folders. Changes are watched for down to the last wildcard, but not
// within "**".
func (s *search) glob(dir, pattern string) {
	first, rest, _ := strings.Cut(pattern, "/")
	if first == channelFolders {
		s.glob(dir, rest)
		for _, e := range hostpath.List(dir) {
			if sub := dir + "/" + e.Name(); e.IsDir() && !exists(sub+"/info/index.json") {
				s.glob(sub, pattern)
			}
		}
		return
	}
	if !strings.Contains(first, "*") {
		switch info, err := os.Lstat(dir + "/" + first); {
		case err == nil:
			s.visit(dir+"/"+first, info.Mode(), rest)
		case strings.Contains(rest, "*"):
			s.watched = append(s.watched, dir)
		default:
			s.entered = append(s.entered, dir)
		}
		return
	}
	s.watched = append(s.watched, dir)
	if first == "**" {
		s.walk(dir, rest)
		return
	}
	for _, e := range hostpath.List(dir) {
		if matched, _ := path.Match(first, e.Name()); matched {
			s.visit(dir+"/"+e.Name(), e.Type(), rest)
		}
	}
}

// watchAllIfFew watches every folder and record, if that costs a start next to nothing.
func (s *search) watchAllIfFew() {
	const few = 256
	if all := slices.Concat(s.entered, s.found); len(all) <= few {
		s.watched = append(s.watched, all...)
	}
}

func (s *search) visit(name string, mode fs.FileMode, rest string) {
	if rest == "" && mode.IsRegular() {
		s.found = append(s.found, name)
	} else if rest != "" && mode.IsDir() {
		s.glob(name, rest)
	}
}

// walk adds the files at any depth whose names match one of the patterns between commas.
func (s *search) walk(dir, patterns string) {
	for _, e := range hostpath.List(dir) {
		if e.IsDir() {
			s.entered = append(s.entered, dir+"/"+e.Name())
			s.walk(dir+"/"+e.Name(), patterns)
			continue
		}
		for pattern := range strings.SplitSeq(patterns, ",") {
			if matched, _ := path.Match(pattern, e.Name()); matched {
				s.visit(dir+"/"+e.Name(), e.Type(), "")
			}
		}
	}
}

// changedAt returns when a file or a folder's list last changed, or 0 if it is missing.
// Unlike the time of modification, no tool can set it back.
func changedAt(name string) int64 {
	var st unix.Stat_t
	if unix.Lstat(name, &st) != nil {
		return 0
	}
	return st.Ctim.Nano()
}

// save writes the search, which began at the given time, to a file in dir. The fields are
// that time, the watched folders, an empty field and the records, each ended by a NUL.
func (s *search) save(dir string, began time.Time) error {
	slices.Sort(s.watched)
	s.watched = slices.DeleteFunc(slices.Compact(s.watched), func(dir string) bool { return !exists(dir) })
	fields := slices.Concat([]string{strconv.FormatInt(began.UnixNano(), 10)}, s.watched, []string{""}, s.found)
	return replaceFile(dir, dir+"/search", []byte(strings.Join(fields, "\x00")+"\x00"), time.Time{})
}

// savedSearch returns the records of the search saved in dir, unless it is out of date.
func savedSearch(dir string, lifetime time.Duration) (found []string, ok bool) {
	data, _ := os.ReadFile(dir + "/search") // without it, the search is made again
	fields := strings.Split(string(data), "\x00")
	began, err := strconv.ParseInt(fields[0], 10, 64)
	end, age := slices.Index(fields, ""), time.Since(time.Unix(0, began))
	if err != nil || end < 0 || end == len(fields)-1 || age < 0 || age > lifetime {
		return nil, false
	}
	for _, watched := range fields[1:end] {
		if changed := changedAt(watched); changed == 0 || changed > began-int64(settlingTime) {
			return nil, false
		}
	}
	return fields[end+1 : len(fields)-1], true
}

// replaceFile writes a file whole or not at all, by way of a new file in spare. A time
// that is not zero becomes its time of modification.
func replaceFile(spare, name string, data []byte, modified time.Time) error {
	f, err := os.CreateTemp(spare, "new")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Close(), os.Chtimes(f.Name(), modified, modified), os.MkdirAll(path.Dir(name), 0o755)); err == nil {
		err = os.Rename(f.Name(), name)
	}
	if err != nil {
		os.Remove(f.Name())
	}
	return err
}

// readRecord returns nothing for a file that cannot be read, as no command can read it either.
func readRecord(name string) []byte {
	f, err := hostpath.Open(name, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil
	}
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, maxRecord))
	return data
}

// toolchainRecords are looked for in each of toolchainPrefixes.
const (
	toolchainPrefixes = ". envs/* versions/* installs/*/* cpython-* versions/node/* node-versions/*/installation"
	toolchainRecords  = "conda-meta/*.json pkgs/{channel}/*/info/repodata_record.json pkgs/http*/{channel}/urls.txt " +
		"pkgs/cache/*.state.json pkgs/cache/*.info.json " +
		"lib/python*/site-packages/*.dist-info/direct_url.json lib/python*/dist-packages/*.dist-info/direct_url.json " +
		"lib/node_modules/.package-lock.json"
	// nodeRecords are those of npm, pnpm and yarn. Up to version 6, npm wrote into each package.
	nodeRecords = ".package-lock.json .modules.yaml .pnpm/lock.yaml .yarn-integrity .yarn-state.yml */package.json @*/*/package.json"
)

// ToolchainLogins returns the records in the given installations that hold a login, each
// with its text without that. The search is saved in store, unless that is "" or cannot be written.
func ToolchainLogins(store string, installations []string) (masked []File) {
	var found []string
	var current bool
	saved, err := openInStore(store, "toolchains\x00"+strings.Join(installations, "\x00"))
	if err == nil {
		defer saved.Close()
		found, current = savedSearch(saved.Name(), searchLifetime)
	}
	s, began := search{found: found}, time.Now()
	if !current {
		for _, dir := range installations {
			s.globToolchain(dir)
		}
	}
	s.found = slices.DeleteFunc(s.found, func(name string) bool {
		data := readRecord(name)
		public := withoutLogins(data)
		if bytes.Equal(public, data) {
			return true
		}
		masked = append(masked, File{name, string(public)})
		return false
	})
	if !current && saved != nil {
		_ = s.save(saved.Name(), began) // the next run searches again
	}
	return masked
}

func (s *search) globToolchain(dir string) {
	prefixes, records := words(toolchainPrefixes), words(toolchainRecords)
	switch path.Base(dir) {
	case "envs", "opt":
		prefixes = words("* */envs/*")
	case "lib":
		prefixes, records = words("."), words(strings.ReplaceAll(toolchainRecords, "lib/", ""))
	case "node_modules":
		prefixes, records = words("."), words(nodeRecords)
	}
	if !isFolder(dir) {
		return
	}
	for _, prefix := range prefixes {
		for _, record := range records {
			s.glob(dir, path.Join(prefix, record))
		}
	}
}
