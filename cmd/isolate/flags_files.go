package main

import "github.com/isolate/isolate/policy"

var fileFlags = []keyFlag{
	{"hide", "GLOB", policy.KeyHide, "make workspace files invisible; GLOB is as in .gitignore"},
	{"file", "LEVEL:GLOB", "files", "give workspace files a level: none, view, read or write"},
	{"writes", "MODE", "sandbox.writes", "direct, apply (merge at the end), keep (for review) or discard"},
}
