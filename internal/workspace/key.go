package workspace

// Key is a hash of a path in the workspace, or of a fact about a folder. It is
// part of a delta's format.
type Key uint64

// RootKey is the workspace's own key. The hash is 64-bit FNV-1a.
const RootKey Key = 14695981039346656037

func (k Key) mix(b byte) Key { return (k ^ Key(b)) * 1099511628211 }

// Child returns the key of an entry in the folder k.
func (k Key) Child(name string) Key {
	k = k.mix('/')
	for i := range len(name) {
		k = k.mix(name[i])
	}
	return k
}

func (k Key) fact(tag byte, value uint64) Key {
	k = k.mix(0).mix(tag)
	for shift := 0; shift < 64; shift += 8 {
		k = k.mix(byte(value >> shift))
	}
	return k
}

// WithInode returns the key that says that the folder k has this inode.
func (k Key) WithInode(ino uint64) Key { return k.fact('i', ino) }

// WithMode returns the key that says that the folder k has these permissions.
func (k Key) WithMode(mode uint32) Key { return k.fact('m', uint64(mode&0o1777)) }
