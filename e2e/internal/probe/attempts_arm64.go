package probe

func olderCalls(string) []attempt { return nil }
