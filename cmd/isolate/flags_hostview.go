package main

var hostViewFlags []keyFlag
