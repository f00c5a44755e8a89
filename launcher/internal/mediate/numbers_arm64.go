package mediate

// The older calls, which only amd64 has.
const (
	sysOpen        = -1
	sysChmod       = -1
	sysChown       = -1
	sysLchown      = -1
	sysUtime       = -1
	sysUtimes      = -1
	sysFutimesat   = -1
	sysInotifyInit = -1
)
