// Package spelling finds what a mistyped word was meant to be.
package spelling

import (
	"fmt"
	"strings"
)

// Nearest returns the choice that word most likely stands for, or "".
func Nearest(word string, choices []string) string {
	if len(word) > 256 {
		return ""
	}
	word = strings.ReplaceAll(strings.ToLower(word), "-", "_")
	best, bestCost := "", max(1, len(word)/3)+1
	for _, choice := range choices {
		c := strings.ReplaceAll(strings.ToLower(choice), "-", "_")
		cost := Distance(word, c)
		if len(word) >= 3 && len(c) >= 3 && (strings.Contains(c, word) || strings.Contains(word, c)) {
			cost = min(cost, max(1, len(word)/3))
		}
		if cost < bestCost {
			best, bestCost = choice, cost
		}
	}
	return best
}

// Hint returns words to append to an error: the nearest choice, or all of them.
func Hint(word string, choices []string) string {
	if near := Nearest(word, choices); near != "" {
		return fmt.Sprintf("(did you mean %q?)", near)
	}
	return "(choose from " + strings.Join(choices, ", ") + ")"
}

// Distance counts the insertions, deletions, changes and swaps of neighbouring
// bytes that turn a into b.
func Distance(a, b string) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range old {
		old[j] = j
	}
	for i := 1; i <= len(a); i++ {
		row[0] = i
		for j := 1; j <= len(b); j++ {
			change := old[j-1]
			if a[i-1] != b[j-1] {
				change++
			}
			row[j] = min(change, old[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
		older, old, row = old, row, older
	}
	return old[len(b)]
}
