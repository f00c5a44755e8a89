package pid1

import (
	"errors"

	"github.com/isolate/isolate/nsinit/internal/wire"
)

func setUpNetwork(*wire.Network) error { return errors.ErrUnsupported }
