package access

const sysReadlink = none

var olderPathArguments = [...]pathArgument{}
