// Files is the file-heavy guest of the wasm suite. It does next to nothing between its calls,
// so that their cost is what is timed. It works in the current folder, and leaves nothing there.
//
//   files small   makes, lists, reads, renames and removes 2,000 files, three folders deep
//   files large   writes and reads 64 MiB, in pieces of 4 KiB
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { folders = 40, files_each = 50, small_size = 1000, pieces = 16384 };

static char piece[4096];

static long must(long result, const char *path) {
	if (result < 0) {
		perror(path);
		exit(1);
	}
	return result;
}

static void write_file(const char *path, int count, int size) {
	int fd = must(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666), path);
	for (int i = 0; i < count; i++)
		must(write(fd, piece, size), path);
	must(close(fd), path);
}

static long read_file(const char *path) {
	int fd = must(open(path, O_RDONLY), path);
	long total = 0;
	for (long n; (n = must(read(fd, piece, sizeof piece), path)) > 0;)
		total += n;
	must(close(fd), path);
	return total;
}

// read_folder reads each file in a folder. It counts the bytes of those that are as long as stat says.
static long read_folder(const char *folder) {
	DIR *listing = opendir(folder);
	must(listing ? 0 : -1, folder);
	long total = 0;
	for (struct dirent *entry; (entry = readdir(listing));) {
		char path[320];
		struct stat st;
		if (entry->d_name[0] == '.')
			continue;
		snprintf(path, sizeof path, "%s/%s", folder, entry->d_name);
		must(stat(path, &st), path);
		if (read_file(path) == st.st_size)
			total += st.st_size;
	}
	closedir(listing);
	return total;
}

static int small(void) {
	char folder[32], path[64], draft[64];
	long total = 0;
	must(mkdir("tree", 0777), "tree");
	must(mkdir("tree/src", 0777), "tree/src");
	for (int i = 0; i < folders; i++) {
		snprintf(folder, sizeof folder, "tree/src/%d", i);
		must(mkdir(folder, 0777), folder);
		for (int j = 0; j < files_each; j++) {
			snprintf(draft, sizeof draft, "%s/%d.tmp", folder, j);
			snprintf(path, sizeof path, "%s/%d.txt", folder, j);
			write_file(draft, 1, small_size);
			must(rename(draft, path), draft);
		}
	}
	for (int i = 0; i < folders; i++) {
		snprintf(folder, sizeof folder, "tree/src/%d", i);
		total += read_folder(folder);
	}
	for (int i = 0; i < folders; i++) {
		snprintf(folder, sizeof folder, "tree/src/%d", i);
		for (int j = 0; j < files_each; j++) {
			snprintf(path, sizeof path, "%s/%d.txt", folder, j);
			must(unlink(path), path);
		}
		must(rmdir(folder), folder);
	}
	must(rmdir("tree/src"), "tree/src");
	must(rmdir("tree"), "tree");
	return total == folders * files_each * small_size;
}

static int large(void) {
	write_file("large", pieces, sizeof piece);
	long total = read_file("large");
	must(unlink("large"), "large");
	return total == pieces * sizeof piece;
}

int main(int argc, char **argv) {
	if (argc == 2 && (strcmp(argv[1], "small") == 0 ? small() : large()))
		return 0;
	fputs("files: what was read is not what was written\n", stderr);
	return 1;
}
