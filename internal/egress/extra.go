package egress

// Extra is a list of hosts that a [Dialer] allows beside the policy's. The guard applies
// to them too.
type Extra struct {
	// Lists reports whether a normalized host is allowed on a port, and whether it may have
	// a private address there. Port 0 stands for any.
	Lists func(host string, port int) (listed, mayBePrivate bool)
	// Discover, unless nil, is called before a host that the policy does not list is
	// judged. It may add to the list, and may use the dialer for hosts that are on it.
	Discover func(host string)
}

// Extend adds to what d allows. It must be called before d is used.
func (d *Dialer) Extend(extra Extra) { d.extras = append(d.extras, extra) }

func (d *Dialer) discover(host string) {
	for _, extra := range d.extras {
		if extra.Discover != nil && !d.network.AllowsName(host) {
			extra.Discover(host)
		}
	}
}

func (d *Dialer) extraLists(host string, port int) (listed, mayBePrivate bool) {
	for _, extra := range d.extras {
		if extra.Lists != nil {
			itsListed, itsPrivate := extra.Lists(host, port)
			listed, mayBePrivate = listed || itsListed, mayBePrivate || itsPrivate
		}
	}
	return listed, mayBePrivate
}

func (d *Dialer) allows(host string, port int) bool {
	listed, _ := d.extraLists(host, port)
	return listed || d.network.Allows(host, port)
}

func (d *Dialer) allowsName(name string) bool {
	listed, _ := d.extraLists(name, 0)
	return listed || d.network.AllowsName(name)
}

func (d *Dialer) allowsPrivate(host string, port int) bool {
	_, mayBePrivate := d.extraLists(host, port)
	return mayBePrivate || d.network.AllowsPrivate(host, port)
}
