package units

import (
	"math"
	"math/big"
	"strings"
	"testing"
)

func TestLargeCount(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "0G": 0, "17": 17, "17.0": 17, "1_000": 1000, "1e9": 1e9, "1E+9": 1e9, "2.5e3": 2500, "500M": 5e8, "500m": 5e8,
		"1 G": 1e9, "1.5G": 15e8, ".5k": 500, "2T": 2e12, "9223372036854775807": math.MaxInt64, "9.223372036854775807e18": math.MaxInt64,
	} {
		if got, err := LargeCount(text, math.MaxInt64); err != nil || got != want {
			t.Errorf("%q: got %d, %v, want %d", text, got, err, want)
		}
	}
	if got, err := LargeCount(" 1 G ", math.MaxInt64); err != nil || got != 1e9 {
		t.Errorf("with spaces around it: got %d, %v", got, err)
	}
	for reason, texts := range map[string][]string{
		"is not a whole number": {"", "G", "e9", "1e", "1.5", "1e-3", "0.0001k", "1.2.3M", "1GB", "1Gi", "1,000", "1e3k", "0x10"},
		"is too large":          {"1e19", "9223372036854775808", "10000000T", "1e255"},
		"is negative":           {"-1", "-1G"},
	} {
		for _, text := range texts {
			if got, err := LargeCount(text, math.MaxInt64); err == nil || !strings.Contains(err.Error(), reason) {
				t.Errorf("%q: got %d, %v, want that it %s", text, got, err, reason)
			}
		}
	}
}

// FuzzLargeCount checks that whatever Count reads keeps its value, and that no value is rounded.
func FuzzLargeCount(f *testing.F) {
	for _, seed := range []string{"1_0.0", "1.25e+2", "0.5 G"} {
		f.Add(seed)
	}
	exponents := strings.NewReplacer("k", "e3", "m", "e6", "g", "e9", "t", "e12", "_", "")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := LargeCount(text, math.MaxInt64)
		if plain, plainErr := Count(text, math.MaxInt64); plainErr == nil && (err != nil || got != plain) {
			t.Fatalf("got %d, %v, want %d", got, err, plain)
		}
		if err != nil {
			return
		}
		exact, ok := new(big.Rat).SetString(exponents.Replace(strings.Join(strings.Fields(normal(text)), "")))
		if !ok || exact.Cmp(big.NewRat(got, 1)) != 0 {
			t.Fatalf("got %d, want %v", got, exact)
		}
	})
}
