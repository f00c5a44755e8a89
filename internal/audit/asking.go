package audit

// Requested records that a command waits for a person to allow a path, a host or a command.
type Requested struct {
	ID     string `json:"id"`
	Kind   string `json:"kind"`
	Target string `json:"target"`
	Write  bool   `json:"write"`
}

// Answered records how a request ended.
type Answered struct {
	Requested
	Allowed    bool `json:"allowed"`
	Remembered bool `json:"remembered"`
	// By is "approve", "terminal" or "api", or else "timeout" or "close" if nobody answered.
	By string `json:"by"`
	// Error is why a yes was not carried out, or an answer not remembered.
	Error string `json:"error,omitempty"`
}

func (Requested) event() Event { return RequestMade }
func (Answered) event() Event  { return RequestAnswered }
