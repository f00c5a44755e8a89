package main

var networkFlags []keyFlag
