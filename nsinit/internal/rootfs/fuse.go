package rootfs

import (
	"errors"

	"github.com/isolate/isolate/nsinit/internal/wire"
)

func (t *tree) fuse(*wire.Mount) error { return errors.ErrUnsupported }
