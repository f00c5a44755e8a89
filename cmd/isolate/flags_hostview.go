package main

var hostViewFlags = []keyFlag{
	{"home", "NAME", "sandbox.home", "keep the private home between runs, under this name"},
	{"no-toolchains", "", "sandbox.toolchains", "show nothing from $HOME, and set PATH=/usr/bin:/bin"},
	{"no-caches", "", "sandbox.caches", "do not show the host's package and build caches"},
}
