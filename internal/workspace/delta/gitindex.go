package delta

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"os"
)

// maxIndex bounds what is read of an index, which the command may have written.
const maxIndex = 512 << 20

// staged reports which side changed what the i-th index holds, as opposed to
// refreshing the times and inode numbers that it caches.
func (c *comparison) staged(i int, rel string) (onHost, inside bool) {
	base := indexDigest(os.Open(c.indexCopy(i)))
	differs := func(digest []byte) bool { return base == nil || !bytes.Equal(base, digest) }
	return differs(indexDigest(openHost(c.root, rel))), differs(indexDigest(openOwn(c.upper, rel)))
}

// indexDigest hashes an index without its caches. It returns nil for a file that
// it does not understand.
func indexDigest(f *os.File, err error) []byte {
	if err != nil {
		return nil
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxIndex))
	if err != nil || len(data) < 12+sha256.Size || string(data[:4]) != "DIRC" {
		return nil
	}
	// The file does not say which hash it uses, but only one length fits.
	for _, idSize := range [...]int{sha1.Size, sha256.Size} {
		if digest := digestEntries(data[:len(data)-idSize], idSize); digest != nil {
			return digest
		}
	}
	return nil
}

func digestEntries(data []byte, idSize int) []byte {
	const modeAt, idAt, extended = 24, 40, 0x4000
	version, count := binary.BigEndian.Uint32(data[4:]), binary.BigEndian.Uint32(data[8:])
	if version < 2 || version > 4 {
		return nil
	}
	digest := sha256.New()
	for data = data[12:]; count > 0; count-- {
		nameAt := idAt + idSize + 2
		if len(data) < nameAt+2 {
			return nil
		}
		if binary.BigEndian.Uint16(data[nameAt-2:])&extended != 0 {
			nameAt += 2
		}
		if version == 4 { // first comes how much of the previous name to drop
			for nameAt < len(data) && data[nameAt]&0x80 != 0 {
				nameAt++
			}
			nameAt = min(nameAt+1, len(data))
		}
		end := nameAt + bytes.IndexByte(data[nameAt:], 0) + 1
		next := end
		if version < 4 {
			next = (end + 7) &^ 7
		}
		if end == nameAt || next > len(data) {
			return nil
		}
		digest.Write(data[modeAt : modeAt+4])
		digest.Write(data[idAt:end])
		data = data[next:]
	}
	for len(data) > 0 {
		if len(data) < 8 || uint64(binary.BigEndian.Uint32(data[4:])) > uint64(len(data)-8) {
			return nil
		}
		end := 8 + int(binary.BigEndian.Uint32(data[4:]))
		// Git may ignore an extension whose name starts with a capital.
		if data[0] < 'A' || data[0] > 'Z' {
			digest.Write(data[:end])
		}
		data = data[end:]
	}
	return digest.Sum(nil)
}
