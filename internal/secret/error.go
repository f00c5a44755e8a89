package secret

import "errors"

// MaskedError returns an error that [errors.Is] takes for err, but that has only text to show.
func MaskedError(err error, text string) error { return maskedError{err, text} }

type maskedError struct {
	error
	text string
}

func (e maskedError) Error() string        { return e.text }
func (e maskedError) Is(target error) bool { return errors.Is(e.error, target) }
