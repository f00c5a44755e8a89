package wire

// Network is the way from a sandbox to the launcher's relay.
type Network struct{}

func codeNetwork(*codec, *Network) {}
