package delta

import (
	"bytes"
	"os"

	"github.com/isolate/isolate/internal/gitmeta"
)

// staged reports which side changed what the i-th index holds, as opposed to
// refreshing the times and inode numbers that it caches.
func (c *comparison) staged(i int, rel string) (onHost, inside bool) {
	base := indexDigest(os.Open(c.indexCopy(i)))
	differs := func(digest []byte) bool { return base == nil || !bytes.Equal(base, digest) }
	return differs(indexDigest(openHost(c.root, rel))), differs(indexDigest(openOwn(c.upper, rel)))
}

// indexDigest closes a newly opened index and returns its digest, or nil if it has none.
func indexDigest(f *os.File, err error) []byte {
	if err != nil {
		return nil
	}
	defer f.Close()
	return gitmeta.IndexDigest(f)
}
