// Calls makes the calls of WASI preview 1 one by one, and prints what each gave. Descriptors 3
// and 4 must be empty, writable folders on one file system, and stdin a pipe that holds "typed"
// and stays open.
#include <stdio.h>
#include <string.h>
#include <wasi/api.h>

#define READ __WASI_RIGHTS_FD_READ
#define WRITE __WASI_RIGHTS_FD_WRITE
#define CREATE __WASI_OFLAGS_CREAT
#define FOLDER __WASI_OFLAGS_DIRECTORY
#define FOLLOW __WASI_LOOKUPFLAGS_SYMLINK_FOLLOW
#define APPEND __WASI_FDFLAGS_APPEND
#define NOWHERE ((void *)0xfffffff0)

enum { HERE = 3, OTHER = 4, CLOSED = 99 };

static const char *const errnos[77] = {
	[0] = "ok", [2] = "EACCES", [6] = "EAGAIN", [8] = "EBADF", [10] = "EBUSY", [20] = "EEXIST", [21] = "EFAULT", [22] = "EFBIG",
	[28] = "EINVAL", [29] = "EIO", [31] = "EISDIR", [32] = "ELOOP", [33] = "EMFILE", [37] = "ENAMETOOLONG", [44] = "ENOENT",
	[52] = "ENOSYS", [54] = "ENOTDIR", [55] = "ENOTEMPTY", [57] = "ENOTSOCK", [58] = "ENOTSUP", [63] = "EPERM", [68] = "ERANGE",
	[70] = "ESPIPE", [75] = "EXDEV", [76] = "ENOTCAPABLE",
};

static const char *group;
// What the last call gave.
static __wasi_fd_t fd;
static __wasi_size_t count;
static __wasi_filesize_t offset;
static __wasi_filestat_t st;
static __wasi_fdstat_t fdstat;
static char text[4096];

// SHOW prints a call's errno, or after a success the rest of its arguments as printf would.
#define SHOW(what, call, ...) do { \
	int err = (call); \
	printf("%s, %s: ", group, what); \
	if (err == 0) printf(__VA_ARGS__); \
	else if (err < 77 && errnos[err]) printf("%s", errnos[err]); \
	else printf("errno %d", err); \
	puts(""); \
} while (0)
#define TRY(what, call) SHOW(what, call, "ok")
// DO is for a step that only prepares the next.
#define DO(call) do { if (call) printf("%s: line %d failed\n", group, __LINE__); } while (0)

static int open_in(int folder, int lookup, const char *path, int how, __wasi_rights_t rights, int flags) {
	fd = CLOSED;
	return __wasi_path_open(folder, lookup, path, how, rights, 0, flags, &fd);
}
static int open_(const char *path, int how, __wasi_rights_t rights) { return open_in(HERE, FOLLOW, path, how, rights, 0); }
static int stat_(const char *path, int lookup) { return __wasi_path_filestat_get(HERE, lookup, path, &st); }
static int mkdir_(const char *path) { return __wasi_path_create_directory(HERE, path); }
static int rename_(const char *from, const char *to) { return __wasi_path_rename(HERE, from, HERE, to); }
static int link_(const char *from, int lookup, const char *to) { return __wasi_path_link(HERE, lookup, from, HERE, to); }
static int symlink_(const char *content, const char *path) { return __wasi_path_symlink(content, HERE, path); }
static int unlink_(const char *path) { return __wasi_path_unlink_file(HERE, path); }
static int rmdir_(const char *path) { return __wasi_path_remove_directory(HERE, path); }
static int readlink_(const char *path, int size) { return __wasi_path_readlink(HERE, path, (uint8_t *)text, size, &count); }
static int write_(int to, const char *s) { return __wasi_fd_write(to, &(__wasi_ciovec_t){(uint8_t *)s, strlen(s)}, 1, &count); }
static int pwrite_(int to, const char *s, uint64_t at) { return __wasi_fd_pwrite(to, &(__wasi_ciovec_t){(uint8_t *)s, strlen(s)}, 1, at, &count); }
static int read_(int from, int size) { return __wasi_fd_read(from, &(__wasi_iovec_t){(uint8_t *)text, size}, 1, &count); }
static int pread_(int from, uint64_t at) { return __wasi_fd_pread(from, &(__wasi_iovec_t){(uint8_t *)text, 99}, 1, at, &count); }
static int content(const char *path) { return open_(path, 0, READ) ?: read_(fd, 99) ?: __wasi_fd_close(fd); }
static void make(const char *path, const char *s) { DO(open_(path, CREATE, READ | WRITE) || write_(fd, s) || __wasi_fd_close(fd)); }
#define TEXT "\"%.*s\"", (int)count, text

static void opening(void) {
	make("a", "alpha");
	DO(mkdir_("d"));
	TRY("missing", open_("none", 0, READ));
	TRY("in a missing folder", open_("none/a", CREATE, WRITE));
	TRY("beneath a file", open_("a/b", 0, READ));
	TRY("exclusive", open_("a", CREATE | __WASI_OFLAGS_EXCL, WRITE));
	TRY("a file as a folder", open_("a", FOLDER, READ));
	TRY("a folder for writing", open_("d", 0, READ | WRITE));
	TRY("create a folder", open_("new", CREATE | FOLDER, READ));
	TRY("create over a folder", open_("d", CREATE, WRITE));
	TRY("an empty path", open_("", 0, READ));
	TRY("stat an empty path", stat_("", 0));
	TRY("an absolute path", open_("/a", 0, READ));
	TRY("above the folder", open_("../a", 0, READ));
	TRY("out and back", open_("d/../../here/a", 0, READ));
	SHOW("down and up", content("d/.././/a"), TEXT);
	TRY("up from what is missing", open_("none/../a", 0, READ));
	TRY("up from a file", open_("a/../a", 0, READ));
	TRY("a name that is not UTF-8", open_("\xff", CREATE, WRITE));
	memset(text, 'n', 300);
	TRY("a long name", open_(text, CREATE, WRITE));
	SHOW("with no rights", open_("a", 0, 0) ?: read_(fd, 9), TEXT);
	TRY("from a file", open_in(fd, 0, "a", 0, READ, 0));
	TRY("from a closed folder", open_in(CLOSED, 0, "a", 0, READ, 0));
	SHOW("truncate", open_("a", __WASI_OFLAGS_TRUNC, WRITE) ?: stat_("a", 0), "%llu bytes", st.size);
	DO(open_("d", FOLDER, READ));
	int folder = fd;
	TRY("above an open folder", open_in(folder, 0, "../a", 0, READ, 0));
	SHOW("in a folder that has moved", rename_("d", "moved") ?: open_in(folder, 0, "x", CREATE, WRITE, 0) ?: stat_("moved/x", 0), "ok");
	DO(mkdir_("gone") || open_("gone", FOLDER, READ) || rmdir_("gone") || mkdir_("gone"));
	TRY("in a folder that was removed", open_in(fd, 0, "x", CREATE, WRITE, 0));
}

static void writing(void) {
	static char large[3 << 20];
	DO(open_("w", CREATE, READ | WRITE) || write_(fd, "0123456789"));
	int file = fd;
	SHOW("pwrite keeps the position", pwrite_(file, "ab", 2) ?: __wasi_fd_tell(file, &offset), "%llu", offset);
	SHOW("pread", pread_(file, 1), TEXT);
	SHOW("pread past the end", pread_(file, 50), TEXT);
	TRY("pread before the start", pread_(file, -1));
	TRY("pwrite before the start", pwrite_(file, "x", -1));
	SHOW("pwrite past the end", pwrite_(file, "z", 19) ?: __wasi_fd_filestat_get(file, &st), "%llu bytes", st.size);
	SHOW("seek from the end", __wasi_fd_seek(file, -3, __WASI_WHENCE_END, &offset), "%llu", offset);
	TRY("seek before the start", __wasi_fd_seek(file, -1, __WASI_WHENCE_SET, &offset));
	TRY("seek from nowhere", __wasi_fd_seek(file, 0, 3, &offset));
	SHOW("shorten", __wasi_fd_filestat_set_size(file, 4) ?: content("w"), TEXT);
	SHOW("allocate", __wasi_fd_allocate(file, 4, 4) ?: __wasi_fd_allocate(file, 0, 2) ?: stat_("w", 0), "%llu bytes", st.size);
	TRY("advise", __wasi_fd_advise(file, 0, 4, __WASI_ADVICE_SEQUENTIAL));
	TRY("unknown advice", __wasi_fd_advise(file, 0, 4, 9));
	TRY("sync", __wasi_fd_sync(file) ?: __wasi_fd_datasync(file));
	__wasi_iovec_t parts[] = {{(uint8_t *)text, 1}, {0, 0}, {(uint8_t *)text + 1, 3}};
	SHOW("several buffers", __wasi_fd_pread(file, parts, 3, 0, &count), TEXT);
	TRY("a bad buffer", __wasi_fd_read(file, &(__wasi_iovec_t){NOWHERE, 99}, 1, &count));
	TRY("a bad result", __wasi_fd_filestat_get(file, NOWHERE));
	large[sizeof large - 1] = 'e';
	SHOW("a large write", __wasi_fd_pwrite(file, &(__wasi_ciovec_t){(uint8_t *)large, sizeof large}, 1, 0, &count), "%lu", count);
	SHOW("a large read", __wasi_fd_pread(file, &(__wasi_iovec_t){(uint8_t *)large, sizeof large}, 1, 1, &count), "%lu %c", count, large[count - 1]);

	make("log", "one");
	DO(open_in(HERE, 0, "log", 0, READ | WRITE, APPEND));
	file = fd;
	SHOW("the append flag", __wasi_fd_fdstat_get(file, &fdstat), "%d", fdstat.fs_flags);
	SHOW("append after a seek", __wasi_fd_seek(file, 0, __WASI_WHENCE_SET, &offset) ?: write_(file, "two") ?: content("log"), TEXT);
	SHOW("the position after it", __wasi_fd_tell(file, &offset), "%llu", offset);
	SHOW("pwrite while appending", pwrite_(file, "!", 0) ?: __wasi_fd_tell(file, &offset), "%llu", offset);
	DO(__wasi_fd_filestat_set_size(file, 6));
	SHOW("stop appending", __wasi_fd_fdstat_set_flags(file, 0) ?: __wasi_fd_seek(file, 0, __WASI_WHENCE_SET, &offset) ?: write_(file, "O") ?: content("log"), TEXT);
	SHOW("append again", __wasi_fd_fdstat_set_flags(file, APPEND) ?: write_(file, "3") ?: content("log"), TEXT);
	SHOW("not blocking", __wasi_fd_fdstat_set_flags(file, __WASI_FDFLAGS_NONBLOCK) ?: __wasi_fd_fdstat_get(file, &fdstat), "%d", fdstat.fs_flags);
	TRY("become synchronous", __wasi_fd_fdstat_set_flags(file, __WASI_FDFLAGS_SYNC));
	SHOW("opened synchronous", open_in(HERE, 0, "log", 0, WRITE, __WASI_FDFLAGS_SYNC) ?: __wasi_fd_fdstat_get(fd, &fdstat), "%d", fdstat.fs_flags);
	SHOW("after an unlink", unlink_("log") ?: pread_(file, 0), TEXT);
}

static void links(void) {
	make("l", "linked");
	DO(mkdir_("ld") || mkdir_("ld/deep"));
	SHOW("a hard link", link_("l", 0, "ld/hard") ?: stat_("l", 0), "%llu names", st.nlink);
	TRY("a hard link over a file", link_("l", 0, "ld/hard"));
	TRY("a hard link to a folder", link_("ld", 0, "ld2"));
	TRY("a hard link to nothing", link_("none", 0, "l2"));
	SHOW("a symlink", symlink_("l", "soft") ?: content("soft"), TEXT);
	SHOW("a symlink upwards", symlink_("../l", "ld/up") ?: content("ld/up"), TEXT);
	TRY("a symlink out of the folder", symlink_("../x", "out"));
	TRY("an absolute symlink", symlink_("/x", "absolute"));
	TRY("an empty symlink", symlink_("", "empty"));
	TRY("a symlink over a file", symlink_("x", "l"));
	SHOW("stat", stat_("soft", FOLLOW), "type %d", st.filetype);
	SHOW("lstat", stat_("soft", 0), "type %d", st.filetype);
	TRY("open without following", open_in(HERE, 0, "soft", 0, READ, 0));
	SHOW("readlink", readlink_("ld/up", 99), TEXT);
	SHOW("readlink into too little", readlink_("ld/up", 2), TEXT);
	TRY("readlink of a file", readlink_("l", 99));
	SHOW("a hard link to a symlink", link_("soft", 0, "soft2") ?: stat_("soft2", 0), "type %d", st.filetype);
	SHOW("a hard link through a symlink", link_("soft", FOLLOW, "l3") ?: stat_("l3", 0), "type %d", st.filetype);
	DO(symlink_("loop", "loop") || symlink_("later", "dangling") || symlink_("ld/deep", "deep"));
	TRY("a loop", open_("loop", 0, READ));
	TRY("dangling", open_("dangling", 0, READ));
	TRY("exclusive on a dangling one", open_("dangling", CREATE | __WASI_OFLAGS_EXCL, WRITE));
	TRY("create through a dangling one", open_("dangling", CREATE, WRITE) ?: stat_("later", 0));
	SHOW("up from a symlink", content("deep/../hard"), TEXT);
	TRY("remove it as a folder", rmdir_("deep"));
	TRY("unlink leaves the target", unlink_("soft") ?: stat_("l", 0));
}

static void names(void) {
	make("n", "first");
	make("n2", "second");
	DO(mkdir_("nd") || mkdir_("nfull") || mkdir_("nfull/x") || mkdir_("nempty"));
	SHOW("rename over a file", rename_("n2", "n") ?: content("n"), TEXT);
	TRY("rename to itself", rename_("n", "n"));
	TRY("rename nothing", rename_("none", "n3"));
	TRY("rename a file over a folder", rename_("n", "nd"));
	TRY("rename a folder over a file", rename_("nd", "n"));
	TRY("rename over a full folder", rename_("nd", "nfull"));
	TRY("rename into itself", rename_("nfull", "nfull/x/y"));
	TRY("rename over an empty folder", rename_("nd", "nempty"));
	TRY("link to another preopened folder", __wasi_path_link(HERE, 0, "n", OTHER, "linked"));
	TRY("rename to another preopened folder", __wasi_path_rename(HERE, "nempty", OTHER, "moved"));
	TRY("mkdir twice", mkdir_("nfull"));
	TRY("mkdir in nothing", mkdir_("none/x"));
	TRY("mkdir beneath a file", mkdir_("n/x"));
	TRY("rmdir a full folder", rmdir_("nfull"));
	TRY("rmdir a file", rmdir_("n"));
	TRY("rmdir a dot", rmdir_("nfull/x/."));
	TRY("unlink a folder", unlink_("nfull"));
	TRY("unlink nothing", unlink_("none"));
}

static void slashes(void) {
	make("s", "");
	TRY("mkdir", mkdir_("sd//"));
	DO(symlink_("sd", "slink"));
	TRY("open a folder", open_("sd/", 0, READ));
	TRY("open a file", open_("s/", 0, READ));
	TRY("open a file with a dot", open_("s/.", 0, READ));
	TRY("create", open_("snew/", CREATE, WRITE));
	TRY("stat a file", stat_("s/", 0));
	SHOW("lstat a symlink", stat_("slink/", 0), "type %d", st.filetype);
	TRY("readlink", readlink_("slink/", 99));
	TRY("unlink a file", unlink_("s/"));
	TRY("unlink a symlink", unlink_("slink/"));
	TRY("rmdir a symlink", rmdir_("slink/"));
	TRY("rename a file", rename_("s/", "s2"));
	TRY("rename a file to one", rename_("s", "s2/"));
	TRY("link from one", link_("s/", 0, "s2"));
	TRY("link to one", link_("s", 0, "s2/"));
	TRY("symlink", symlink_("s", "s2/"));
	TRY("set a file's times", __wasi_path_filestat_set_times(HERE, FOLLOW, "s/", 0, 0, __WASI_FSTFLAGS_MTIM_NOW));
	TRY("rename a folder", rename_("sd/", "sd2/"));
	TRY("rmdir", rmdir_("sd2/"));
}

static void times(void) {
	const int both = __WASI_FSTFLAGS_ATIM | __WASI_FSTFLAGS_MTIM, modified = __WASI_FSTFLAGS_MTIM;
	const uint64_t second = 1000000000;
#define SET(path, lookup, at, flags) __wasi_path_filestat_set_times(HERE, lookup, path, at * second, at * second + 5, flags)
#define TIMES "%llu %llu", st.atim, st.mtim
	make("t", "");
	DO(symlink_("t", "tlink") || mkdir_("td"));
	SHOW("both", SET("t", FOLLOW, 1, both) ?: stat_("t", 0), TIMES);
	SHOW("one", SET("t", 0, 2, modified) ?: stat_("t", 0), TIMES);
	SHOW("through a symlink", SET("tlink", FOLLOW, 3, both) ?: stat_("t", 0), TIMES);
	SHOW("of a symlink", SET("tlink", 0, 4, both) ?: stat_("tlink", 0), "%s", st.mtim == 4 * second + 5 ? "set" : "not set");
	SHOW("of a folder", SET("td", 0, 5, both) ?: stat_("td", 0), TIMES);
	SHOW("now", SET("t", FOLLOW, 0, __WASI_FSTFLAGS_MTIM_NOW) ?: stat_("t", 0), "%s", st.mtim > second * second ? "recent" : "old");
	TRY("given and now", SET("t", FOLLOW, 0, modified | __WASI_FSTFLAGS_MTIM_NOW));
	TRY("of nothing", SET("none", FOLLOW, 0, both));
	SHOW("of a file open for writing", open_("t", 0, WRITE) ?: __wasi_fd_filestat_set_times(fd, 6, 7, both) ?: stat_("t", 0), TIMES);
	SHOW("of a file open for reading", open_("t", 0, READ) ?: __wasi_fd_filestat_set_times(fd, 8, 9, both) ?: stat_("t", 0), TIMES);
	SHOW("of an open folder", open_("td", FOLDER, READ) ?: __wasi_fd_filestat_set_times(fd, 10, 11, both) ?: stat_("td", 0), TIMES);
}

static int drop(int from, __wasi_rights_t base, __wasi_rights_t inheriting) {
	return __wasi_fd_fdstat_get(from, &fdstat) ?: __wasi_fd_fdstat_set_rights(from, fdstat.fs_rights_base & ~base, fdstat.fs_rights_inheriting & ~inheriting);
}

static void rights(void) {
#define MODE "read %d, write %d", !!(fdstat.fs_rights_base & READ), !!(fdstat.fs_rights_base & WRITE)
	make("r", "right");
	SHOW("open for reading", open_("r", 0, READ) ?: __wasi_fd_fdstat_get(fd, &fdstat), MODE);
	TRY("write to it", write_(fd, "x"));
	TRY("shorten it", __wasi_fd_filestat_set_size(fd, 0));
	TRY("gain a right", __wasi_fd_fdstat_set_rights(fd, READ | WRITE, 0));
	SHOW("open for writing", open_("r", 0, WRITE) ?: __wasi_fd_fdstat_get(fd, &fdstat), MODE);
	TRY("read from it", read_(fd, 1));
	DO(open_("r", 0, READ | WRITE));
	SHOW("drop writing", drop(fd, WRITE | __WASI_RIGHTS_FD_SEEK, 0) ?: __wasi_fd_fdstat_get(fd, &fdstat), MODE);
	TRY("write after that", write_(fd, "r"));
	TRY("seek after that", __wasi_fd_seek(fd, 1, __WASI_WHENCE_SET, &offset));
	TRY("tell after that", __wasi_fd_seek(fd, 0, __WASI_WHENCE_CUR, &offset));
	DO(open_(".", FOLDER, READ));
	int folder = fd;
	TRY("drop a folder's", drop(folder, __WASI_RIGHTS_PATH_CREATE_FILE | __WASI_RIGHTS_PATH_FILESTAT_SET_SIZE | __WASI_RIGHTS_PATH_UNLINK_FILE, WRITE));
	TRY("create after that", open_in(folder, 0, "r2", CREATE, READ, 0));
	TRY("truncate after that", open_in(folder, 0, "r", __WASI_OFLAGS_TRUNC, READ, 0));
	TRY("inherit writing after that", open_in(folder, 0, "r", 0, WRITE, 0));
	TRY("inherit reading after that", open_in(folder, 0, "r", 0, READ, 0));
	TRY("unlink after that", __wasi_path_unlink_file(folder, "r"));
}

static void folders(void) {
	__wasi_prestat_t prestat;
	DO(mkdir_("fd") || open_("fd", FOLDER, READ));
	SHOW("type", __wasi_fd_fdstat_get(fd, &fdstat), "%d, seek %d", fdstat.fs_filetype, !!(fdstat.fs_rights_base & __WASI_RIGHTS_FD_SEEK));
	TRY("read", read_(fd, 9));
	TRY("pread", pread_(fd, 0));
	TRY("write", write_(fd, "x"));
	TRY("pwrite", pwrite_(fd, "x", 0));
	TRY("seek", __wasi_fd_seek(fd, 0, __WASI_WHENCE_SET, &offset));
	TRY("tell", __wasi_fd_tell(fd, &offset));
	TRY("set the size", __wasi_fd_filestat_set_size(fd, 0));
	TRY("allocate", __wasi_fd_allocate(fd, 0, 1 << 20));
	TRY("set flags", __wasi_fd_fdstat_set_flags(fd, APPEND));
	TRY("sync", __wasi_fd_sync(fd));
	TRY("prestat of one that was opened", __wasi_fd_prestat_get(fd, &prestat));
	TRY("prestat of stdin", __wasi_fd_prestat_get(0, &prestat));
	SHOW("prestat", __wasi_fd_prestat_get(OTHER, &prestat), "%lu", prestat.u.dir.pr_name_len);
	SHOW("its name", __wasi_fd_prestat_dir_name(OTHER, (uint8_t *)text, 6), "%.6s", text);
	SHOW("its name into more", __wasi_fd_prestat_dir_name(OTHER, (uint8_t *)text, 99), "%.6s", text);
	TRY("its name into less", __wasi_fd_prestat_dir_name(OTHER, (uint8_t *)text, 2));
}

// list counts a folder's entries from a cookie on, one for each call, and may remove each.
static int listed;
static __wasi_dircookie_t third;
static int list(int folder, __wasi_dircookie_t cookie, int remove) {
	static struct { __wasi_dirent_t entry; char name[9]; } buffer;
	for (listed = 0;; cookie = buffer.entry.d_next) {
		int err = __wasi_fd_readdir(folder, (uint8_t *)&buffer, sizeof buffer.entry + 8, cookie, &count);
		if (err || count == 0)
			return err;
		buffer.name[buffer.entry.d_namlen] = 0;
		if (++listed == 3)
			third = buffer.entry.d_next;
		if (remove && buffer.name[0] != '.' && (err = __wasi_path_unlink_file(folder, buffer.name)))
			return err;
	}
}

static void listing(void) {
	__wasi_dirent_t *first = (void *)text, entry;
	DO(mkdir_("many"));
	for (int i = 0; i < 300; i++) {
		char path[20];
		sprintf(path, "many/%d", i);
		make(path, "");
	}
	DO(open_("many", FOLDER, READ) || stat_("many", 0));
	int folder = fd;
	SHOW("the first entry", __wasi_fd_readdir(folder, (uint8_t *)text, 200, 0, &count), "%.*s, type %d, its own inode %d, %lu bytes", first->d_namlen, text + sizeof entry, first->d_type, first->d_ino == st.ino, count);
	memcpy(&entry, text + 2 * sizeof entry + 3, sizeof entry);
	sprintf(text + 1000, "many/%.*s", entry.d_namlen, text + 3 * sizeof entry + 3);
	SHOW("a file's entry", stat_(text + 1000, 0), "type %d, its own inode %d", entry.d_type, entry.d_ino == st.ino);
	SHOW("into less than an entry", __wasi_fd_readdir(folder, (uint8_t *)text, 10, 0, &count), "%lu bytes", count);
	SHOW("all", list(folder, 0, 0), "%d", listed);
	SHOW("again from an earlier cookie", list(folder, third, 0), "%d", listed);
	make("many/new", "");
	SHOW("again after a change", list(folder, 0, 0), "%d", listed);
	SHOW("while removing each", list(folder, 0, 1), "%d", listed);
	SHOW("what is left", list(folder, 0, 0), "%d", listed);
	SHOW("from past the end", list(folder, 999, 0), "%d", listed);
	TRY("a file", open_("l", 0, READ) ?: list(fd, 0, 0));
}

static __wasi_event_t events[2];
// poll_ waits for a descriptor, or for so many nanoseconds.
static int poll_(int type, int of, uint64_t timeout) {
	__wasi_subscription_t both[] = {
		{.userdata = 1, .u = {type, {.fd_read = {of}}}},
		{.userdata = 2, .u = {__WASI_EVENTTYPE_CLOCK, {.clock = {__WASI_CLOCKID_MONOTONIC, timeout}}}},
	};
	return __wasi_poll_oneoff(both, events, 2, &count);
}
#define EVENTS "%s comes first, with errno %d", events[0].userdata == 1 ? "the descriptor" : "the clock", events[0].error

static void streams(void) {
	const uint64_t patience = 100000000; // reached only by a runtime that waits for the clock needlessly
	SHOW("stdin with input", poll_(__WASI_EVENTTYPE_FD_READ, 0, patience), EVENTS);
	SHOW("read it", read_(0, 99), TEXT);
	SHOW("stdin without", poll_(__WASI_EVENTTYPE_FD_READ, 0, 1000000), EVENTS);
	TRY("read it without waiting", __wasi_fd_fdstat_set_flags(0, __WASI_FDFLAGS_NONBLOCK) ?: read_(0, 99));
	SHOW("stderr", poll_(__WASI_EVENTTYPE_FD_WRITE, 2, patience), EVENTS);
	DO(open_("l", 0, READ | WRITE));
	SHOW("a file to read", poll_(__WASI_EVENTTYPE_FD_READ, fd, patience), EVENTS);
	SHOW("a file to write", poll_(__WASI_EVENTTYPE_FD_WRITE, fd, patience), EVENTS);
	SHOW("a closed descriptor", poll_(__WASI_EVENTTYPE_FD_READ, CLOSED, patience), EVENTS);
	__wasi_timestamp_t start, end;
	for (int clock = __WASI_CLOCKID_REALTIME; clock <= __WASI_CLOCKID_MONOTONIC; clock++) {
		DO(__wasi_clock_time_get(clock, 1, &start));
		__wasi_subscription_t until = {.u = {__WASI_EVENTTYPE_CLOCK, {.clock = {clock, start + 2000000, 0, __WASI_SUBCLOCKFLAGS_SUBSCRIPTION_CLOCK_ABSTIME}}}};
		SHOW(clock ? "until a monotonic time" : "until a real time", __wasi_poll_oneoff(&until, events, 1, &count) ?: __wasi_clock_time_get(clock, 1, &end), "%s", end - start >= 2000000 ? "waited" : "early");
	}
	TRY("poll nothing", __wasi_poll_oneoff(0, events, 0, &count));
	SHOW("the type of a pipe", __wasi_fd_fdstat_get(0, &fdstat), "%d", fdstat.fs_filetype);
	TRY("seek in a pipe", __wasi_fd_seek(0, 0, __WASI_WHENCE_CUR, &offset));
	TRY("write to stdin", write_(0, "x"));
	TRY("read from stderr", read_(2, 9));
}

static void sockets(void) {
	__wasi_roflags_t flags;
	DO(open_("l", 0, READ));
	TRY("accept on a file", __wasi_sock_accept(fd, 0, &(__wasi_fd_t){0}));
	TRY("receive from a file", __wasi_sock_recv(fd, 0, 0, 0, &count, &flags));
	TRY("send to a file", __wasi_sock_send(fd, 0, 0, 0, &count));
	TRY("shut a file down", __wasi_sock_shutdown(fd, __WASI_SDFLAGS_RD));
	TRY("shut a closed descriptor down", __wasi_sock_shutdown(CLOSED, __WASI_SDFLAGS_RD));
}

static void numbers(void) {
	make("one", "1");
	DO(open_("l", 0, READ));
	int to = fd;
	DO(open_("one", 0, READ));
	SHOW("renumber", __wasi_fd_renumber(fd, to) ?: pread_(to, 0), TEXT);
	TRY("the old number", __wasi_fd_close(fd));
	TRY("renumber a closed one", __wasi_fd_renumber(CLOSED, to));
	SHOW("renumber to a free number", __wasi_fd_renumber(to, 200) ?: pread_(200, 0), TEXT);
	SHOW("renumber to itself", __wasi_fd_renumber(200, 200) ?: pread_(200, 0), TEXT);
	TRY("renumber to -1", __wasi_fd_renumber(200, -1));
	SHOW("renumber over stderr", open_("errors", CREATE, WRITE) ?: __wasi_fd_renumber(fd, 2) ?: write_(2, "oops") ?: content("errors"), TEXT);
	TRY("renumber over a preopened folder", open_(".", FOLDER, READ) ?: __wasi_fd_renumber(fd, OTHER) ?: open_in(OTHER, 0, "one", 0, READ, 0));
	TRY("close a preopened folder", __wasi_fd_close(OTHER));
	SHOW("the lowest number is used again", open_("one", 0, READ), "%d", fd);
}

int main(void) {
#define RUN(f) group = #f, f()
	RUN(opening), RUN(writing), RUN(links), RUN(names), RUN(slashes), RUN(times), RUN(rights);
	RUN(folders), RUN(listing), RUN(streams), RUN(sockets), RUN(numbers);
}
