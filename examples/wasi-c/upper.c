// Upper copies a file in capital letters. It is an ordinary C program, and can open only
// what lies in the folders that it is given:
//
//   clang --target=wasm32-wasi -O2 -o upper.wasm examples/wasi-c/upper.c
//   isolate wasm run --dir .:ro --dir /tmp::/out upper.wasm -- LICENSE /out/LICENSE.upper
#include <ctype.h>
#include <stdio.h>

static int fail(const char *path) {
	perror(path);
	return 1;
}

int main(int argc, char **argv) {
	if (argc != 3) {
		fputs("usage: upper FROM TO\n", stderr);
		return 2;
	}
	FILE *from = fopen(argv[1], "r");
	if (!from)
		return fail(argv[1]);
	FILE *to = fopen(argv[2], "w");
	if (!to)
		return fail(argv[2]);
	for (int c; (c = getc(from)) != EOF;)
		putc(toupper(c), to);
	if (ferror(from))
		return fail(argv[1]);
	return fclose(to) == 0 ? 0 : fail(argv[2]);
}
