package main

var fileFlags []keyFlag
