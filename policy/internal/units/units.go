// Package units reads and writes the sizes, times and counts of a policy.
package units

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"time"
)

var errTooLarge = errors.New("is too large")

// split cuts a leading decimal number from s.
func split(s string) (number, rest string) {
	rest = strings.TrimLeft(s, "0123456789._")
	return s[:len(s)-len(rest)], strings.TrimSpace(rest)
}

// scale multiplies a decimal number by unit, exactly and rounding down.
func scale(number string, unit uint64) (int64, error) {
	whole, fraction, _ := strings.Cut(strings.ReplaceAll(number, "_", ""), ".")
	if whole+fraction == "" || strings.Contains(fraction, ".") {
		return 0, strconv.ErrSyntax
	}
	w, err := strconv.ParseUint("0"+whole, 10, 63)
	if err != nil {
		return 0, errTooLarge
	}
	var part uint64
	for i := len(fraction) - 1; i >= 0; i-- {
		part = (part + uint64(fraction[i]-'0')*unit) / 10
	}
	high, n := bits.Mul64(w, unit)
	if high != 0 || n > math.MaxInt64-part {
		return 0, errTooLarge
	}
	// Zero means "no limit", which is the opposite of what a tiny number asks.
	if n+part == 0 && strings.Trim(fraction, "0") != "" {
		return 0, errors.New("is too small")
	}
	return int64(n + part), nil
}

func explain(text string, err error, want string) error {
	switch {
	case err == nil:
		return nil
	case strings.HasPrefix(strings.TrimSpace(text), "-"):
		return fmt.Errorf("%q is negative", text)
	case errors.Is(err, strconv.ErrSyntax):
		return fmt.Errorf("%q is not %s", text, want)
	}
	return fmt.Errorf("%q %w", text, err)
}

func normal(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// Size reads a number of bytes, such as 512m, 512MB or 1.5 GiB. Every unit is
// a power of 1024.
func Size(text string) (int64, error) {
	number, suffix := split(normal(text))
	n, err := int64(0), strconv.ErrSyntax
	if suffix == "" || suffix == "b" {
		n, err = scale(number, 1)
	} else if power := strings.IndexByte("kmgtp", suffix[0]); power >= 0 {
		switch suffix[1:] {
		case "", "b", "i", "ib":
			n, err = scale(number, 1<<(10*(power+1)))
		}
	}
	return n, explain(text, err, "a size: write it like 512m, 512MB or 1.5GiB")
}

// FormatSize writes n in the largest unit that keeps it exact.
func FormatSize(n int64) string {
	unit := ""
	for _, larger := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, larger
	}
	return strconv.FormatInt(n, 10) + unit
}

func timeUnit(name string) time.Duration {
	switch name {
	case "ns":
		return time.Nanosecond
	case "us", "µs", "μs":
		return time.Microsecond
	case "ms":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return 24 * time.Hour
	}
	return 0
}

// Duration reads a time, such as 90s, 2m, 1h 30m or plain seconds.
func Duration(text string) (time.Duration, error) {
	n, err := duration(normal(text))
	return time.Duration(n), explain(text, err, "a time: write it like 90s, 2m, 1h30m or 45")
}

func duration(s string) (total int64, err error) {
	if number, rest := split(s); rest == "" {
		return scale(number, uint64(time.Second))
	}
	for s != "" {
		number, rest := split(s)
		end := strings.IndexAny(rest+" ", "0123456789. ")
		unit := timeUnit(rest[:end])
		if unit == 0 {
			return 0, strconv.ErrSyntax
		}
		n, err := scale(number, uint64(unit))
		if err != nil {
			return 0, err
		}
		if total += n; total < 0 {
			return 0, errTooLarge
		}
		s = strings.TrimSpace(rest[end:])
	}
	return total, nil
}

// Count reads a whole number from 0 to most.
func Count(text string, most int64) (int64, error) {
	number, rest := split(normal(text))
	n, err := int64(0), strconv.ErrSyntax
	if whole, fraction, _ := strings.Cut(number, "."); rest == "" && (fraction == "" || fraction == "0") {
		n, err = scale(whole, 1)
	}
	if n > most {
		err = fmt.Errorf("%w: the most is %d", errTooLarge, most)
	}
	return n, explain(text, err, "a whole number")
}

// LargeCount is [Count] for a number that may also be written as 1e9, 500M or 1.5G. The
// units k, M, G and T are powers of 1000.
func LargeCount(text string, most int64) (int64, error) {
	const want = "a whole number: write it like 5000000, 500M, 1G or 1e9"
	number, suffix := split(normal(text))
	zeros, ok := powerOfTen(suffix)
	whole, fraction, _ := strings.Cut(strings.ReplaceAll(number, "_", ""), ".")
	significant := strings.TrimRight(fraction, "0")
	if !ok || whole+fraction == "" || len(significant) > zeros || strings.Contains(fraction, ".") {
		return 0, explain(text, strconv.ErrSyntax, want)
	}
	n, err := scale("0"+whole+significant+strings.Repeat("0", zeros-len(significant)), 1)
	if err != nil || n > most {
		return 0, explain(text, fmt.Errorf("%w: the most is %d", errTooLarge, most), want)
	}
	return n, nil
}

// powerOfTen returns how many zeros a suffix such as "m" or "e+9" stands for.
func powerOfTen(suffix string) (zeros int, ok bool) {
	if exponent, found := strings.CutPrefix(suffix, "e"); found {
		n, err := strconv.ParseUint(strings.TrimPrefix(exponent, "+"), 10, 8)
		return int(n), err == nil
	}
	unit := slices.Index([]string{"", "k", "m", "g", "t"}, suffix)
	return 3 * unit, unit >= 0
}

// Decimal reads a number from 0 to most, such as 0.5.
func Decimal(text string, most float64) (float64, error) {
	number, rest := split(normal(text))
	f, err := strconv.ParseFloat(strings.ReplaceAll(number, "_", ""), 64)
	switch {
	case rest != "":
		err = strconv.ErrSyntax
	case f > most:
		err = fmt.Errorf("%w: the most is %s", errTooLarge, FormatDecimal(most))
	}
	return f, explain(text, err, "a number such as 0.5")
}

// FormatDecimal writes f as [Decimal] reads it.
func FormatDecimal(f float64) string { return strconv.FormatFloat(f, 'f', -1, 64) }
