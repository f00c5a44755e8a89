package preview1

import "golang.org/x/sys/unix"

// WASI's oflags.
const (
	openCreate = 1 << iota
	openFolder
	openExclusive
	openTruncate
)

// pathOpen takes from the rights that are asked for only whether to read and to write, and
// gives all others that the folder passes on. Programs that were tried on runtimes without
// rights ask for too few.
func pathOpen(c *call) error {
	folder, path, follow := c.lookupAt(rightOpen)
	how, asked, _, flags, result := c.u32(), rights(c.u64()), c.u64(), uint16(c.u32()), c.result(4)
	if c.err != nil {
		return c.err
	}
	mode := asked & (rightRead | rightWrite)
	if mode == 0 {
		mode = rightRead
		if how&(openCreate|openTruncate) != 0 || flags&flagAppend != 0 {
			mode |= rightWrite
		}
		mode &= folder.inheriting
	}
	switch {
	case how&openCreate != 0 && how&openFolder != 0:
		return unix.EINVAL
	case mode&^folder.inheriting != 0,
		how&openCreate != 0 && folder.dropped&rightCreateFile != 0,
		how&openTruncate != 0 && folder.dropped&rightPathSetSize != 0:
		return errNotCapable
	}
	f, err := folder.file.Open(path, openFlags(mode, how, flags, follow))
	if err != nil {
		return err
	}
	d := &descriptor{file: f, kind: kindFile, flags: flags & (flagAppend | flagNonblock | syncFlags), rights: fileRights}
	if mode&rightRead == 0 {
		d.rights &^= rightRead
	}
	if mode&rightWrite == 0 {
		d.rights &^= writeRights
	}
	if f.IsDir() {
		d.kind, d.rights, d.inheriting = kindFolder, folderRights, folder.inheriting
	}
	d.limit(folder.inheriting, folder.inheriting)
	le.PutUint32(result, c.add(d))
	return nil
}

// openFlags returns the flags of open(2) for the arguments of path_open.
func openFlags(mode rights, how uint32, flags uint16, follow bool) (all int) {
	for _, row := range [...]struct {
		set  bool
		flag int
	}{
		{mode == rightWrite, unix.O_WRONLY},
		{mode == rightRead|rightWrite, unix.O_RDWR},
		{!follow, unix.O_NOFOLLOW},
		{how&openCreate != 0, unix.O_CREAT},
		{how&openFolder != 0, unix.O_DIRECTORY},
		{how&openExclusive != 0, unix.O_EXCL},
		{how&openTruncate != 0, unix.O_TRUNC},
		{flags&flagAppend != 0, unix.O_APPEND},
		{flags&flagDataSync != 0, unix.O_DSYNC},
		{flags&(flagSync|flagReadSync) != 0, unix.O_SYNC},
	} {
		if row.set {
			all |= row.flag
		}
	}
	return all
}

func pathFilestatGet(c *call) error {
	folder, path, follow := c.lookupAt(rightPathStat)
	result := c.result(filestatSize)
	if c.err != nil {
		return c.err
	}
	st, err := folder.file.StatAt(path, follow)
	if err == nil {
		putFilestat(result, &st)
	}
	return err
}

func pathFilestatSetTimes(c *call) error {
	folder, path, follow := c.lookupAt(rightPathSetTimes)
	times := c.times()
	if c.err != nil {
		return c.err
	}
	return folder.file.SetTimesAt(path, follow, times)
}

func pathCreateDirectory(c *call) error {
	folder, path := c.at(rightCreateFolder)
	if c.err != nil {
		return c.err
	}
	return folder.file.Mkdir(path)
}

func pathRemoveDirectory(c *call) error {
	folder, path := c.at(rightRemoveFolder)
	if c.err != nil {
		return c.err
	}
	return folder.file.Rmdir(path)
}

func pathUnlinkFile(c *call) error {
	folder, path := c.at(rightUnlink)
	if c.err != nil {
		return c.err
	}
	return folder.file.Unlink(path)
}

func pathRename(c *call) error {
	from, path := c.at(rightRenameSource)
	to, toPath := c.at(rightRenameTarget)
	if c.err != nil {
		return c.err
	}
	return from.file.Rename(path, to.file, toPath)
}

func pathLink(c *call) error {
	from, path, follow := c.lookupAt(rightLinkSource)
	to, toPath := c.at(rightLinkTarget)
	if c.err != nil {
		return c.err
	}
	return from.file.Link(path, follow, to.file, toPath)
}

func pathSymlink(c *call) error {
	content := c.path()
	folder, path := c.at(rightSymlink)
	if c.err != nil {
		return c.err
	}
	return folder.file.Symlink(content, path)
}

func pathReadlink(c *call) error {
	folder, path := c.at(rightReadlink)
	buffer, result := c.buffer(), c.result(4)
	if c.err != nil {
		return c.err
	}
	n, err := folder.file.Readlink(path, buffer)
	if err == nil {
		le.PutUint32(result, uint32(n))
	}
	return err
}
