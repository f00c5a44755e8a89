package audit

// Signature records that the caller's SSH agent signed for a command. Hashes are in the form
// in which ssh-add -l shows a key.
type Signature struct {
	// Key is the hash of the key that signed, and Data that of what it signed.
	Key  string `json:"key"`
	Data string `json:"data"`
	// Purpose is "login", "file" or "unknown". A commit is a file in the namespace "git".
	Purpose   string `json:"purpose"`
	Namespace string `json:"namespace,omitempty"`
	// User is the account of a login.
	User string `json:"user,omitempty"`
	// HostKey is the hash of the server's key, if the client named that to the agent.
	HostKey string `json:"host_key,omitempty"`
}

func (Signature) event() Event { return SSHSignature }
