package access

var olderPathArguments = [...]pathArgument{}
