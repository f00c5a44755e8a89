package meter

// maxCarried is about as many variables as a processor's registers hold.
const maxCarried = 16

// carriedLocals finds the locals that a loop carries from one round to the next: those that
// it reads first and writes later. It looks only at loops that hold no other loop and no
// call. The result steers an optimisation, so a wrong guess changes no behaviour.
type carriedLocals struct {
	// byLoop holds the locals of each such loop, by the loop's ordinal among the blocks.
	byLoop map[int][]uint32
	// loop is the ordinal of the loop that is being read, or 0.
	loop int
	// uses has an entry for each local.
	uses []localUse
}

// localUse says how a local was used in the last loop that named it.
type localUse struct {
	loop int32
	// onlyRead is set until the loop writes the local.
	onlyRead bool
}

// open starts on a loop, and gives up on the one around it.
func (c *carriedLocals) open(loop, locals int) {
	c.abandon()
	if c.uses == nil {
		c.byLoop, c.uses = map[int][]uint32{}, make([]localUse, locals)
	}
	c.loop = loop
}

// close is called at the end of every block.
func (c *carriedLocals) close(block int) {
	if block == c.loop {
		c.loop = 0
	}
}

// abandon gives up on the current loop, if there is one.
func (c *carriedLocals) abandon() {
	delete(c.byLoop, c.loop)
	c.loop = 0
}

func (c *carriedLocals) read(local uint32) {
	if c.loop != 0 && c.uses[local].loop != int32(c.loop) {
		c.uses[local] = localUse{int32(c.loop), true}
	}
}

func (c *carriedLocals) write(local uint32) {
	if c.loop == 0 {
		return
	}
	if c.uses[local] == (localUse{int32(c.loop), true}) && len(c.byLoop[c.loop]) < maxCarried {
		c.byLoop[c.loop] = append(c.byLoop[c.loop], local)
	}
	c.uses[local] = localUse{int32(c.loop), false}
}
