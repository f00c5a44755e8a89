package main

var networkFlags = []keyFlag{
	{"allow-host", "HOST[:PORT]", "network.allow", "let the command reach a host (default ports: 80 and 443); either part may hold *"},
	{"allow-private", "", "network.allow_private", "let listed hosts have private or loopback addresses"},
	{"resolve", "NAME=IP", "network.resolve", "give a name this address, in the place of DNS"},
	{"publish", "PORT", "network.publish", "make a port inside reachable on the host's loopback"},
	{"host-port", "PORT", "network.host_ports", "make a port on the host's loopback reachable inside"},
}
