// Probe is a WASI guest that does what each of its arguments says, and prints what came of
// it. An argument is a verb and one or two paths, with spaces between. A path goes to the C
// library, or if it is written N:PATH, straight to descriptor N.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <wasi/api.h>

static int folder_of(char **path) {
	if (!*path || (*path)[0] == 0 || (*path)[1] != ':')
		return AT_FDCWD;
	*path += 2;
	return (*path)[-2] - '0';
}

static char text[999];

// step returns -1 and sets errno if it fails.
static int step(const char *verb, char *path, char *other) {
	char *content = path;
	int at = folder_of(&path), other_at = folder_of(&other), fd;
	struct timespec times[2] = {{1, 0}, {1, 0}};
#define IS(name) (strcmp(verb, name) == 0)
	if (IS("read"))
		return (fd = openat(at, path, O_RDONLY)) < 0 ? -1 : read(fd, text, sizeof text - 1);
	if (IS("write"))
		return (fd = openat(at, path, O_WRONLY | O_CREAT | O_TRUNC)) < 0 ? -1 : write(fd, "new\n", 4);
	if (IS("truncate"))
		return openat(at, path, O_RDONLY | O_TRUNC);
	if (IS("ftouch"))
		return (fd = openat(at, path, O_RDONLY)) < 0 ? -1 : futimens(fd, times);
	if (IS("write-beneath"))
		return (fd = openat(at, path, O_RDONLY | O_DIRECTORY)) < 0 ? -1 : openat(fd, other, O_WRONLY | O_CREAT);
	if (IS("stat"))
		return fstatat(at, path, &(struct stat){0}, 0);
	if (IS("touch"))
		return utimensat(at, path, times, 0);
	if (IS("mkdir"))
		return mkdirat(at, path, 0777);
	if (IS("rmdir"))
		return unlinkat(at, path, AT_REMOVEDIR);
	if (IS("unlink"))
		return unlinkat(at, path, 0);
	if (IS("rename"))
		return renameat(at, path, other_at, other);
	if (IS("link"))
		return linkat(at, path, other_at, other, AT_SYMLINK_FOLLOW);
	if (IS("symlink"))
		return symlinkat(content, other_at, other);
	if (IS("isatty"))
		return isatty(atoi(path)) ? 0 : -1;
	if (IS("preopens")) {
		__wasi_prestat_t prestat;
		for (fd = 3; __wasi_fd_prestat_get(fd, &prestat) == 0; fd++) {
			char *end = text + strlen(text);
			errno = __wasi_fd_prestat_dir_name(fd, (uint8_t *)end, prestat.u.dir.pr_name_len);
			end[prestat.u.dir.pr_name_len] = ';';
		}
		return 0;
	}
	if (IS("exit"))
		exit(atoi(path));
	abort();
}

int main(int argc, char **argv) {
	for (int i = 1; i < argc; i++) {
		printf("%s: ", argv[i]);
		memset(text, 0, sizeof text);
		char *verb = strtok(argv[i], " "), *path = strtok(NULL, " "), *other = strtok(NULL, " ");
		const char *result = step(verb, path, other) < 0 ? strerror(errno) : text[0] ? text : "ok";
		printf("%.*s\n", (int)strcspn(result, "\n"), result);
	}
}
