package report

// PublishedPort is a port on the host's loopback that leads to a port in a sandbox.
type PublishedPort struct {
	Host   int `json:"host"`
	Inside int `json:"inside"`
}
