// Package words puts counts and lists into sentences.
package words

import (
	"fmt"
	"strings"
)

// Count returns "1 Secret" or "2 Secrets". A noun whose plural is not made with s is given as "copy|copies".
func Count(n int, noun string) string {
	one, many, irregular := strings.Cut(noun, "|")
	if !irregular {
		many = one + "s"
	}
	return fmt.Sprintf("%d %s", n, Plural(n, one, many))
}

// Plural chooses between two forms, such as "is" and "are".
func Plural(n int, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}

// List returns "a", "a and b" or "a, b and c".
func List[T any](items []T) string { return Some(items, len(items)) }

// Some is List for at most the first few items: "a, b and 3 more".
func Some[T any](items []T, few int) string {
	texts := Lines(items, few)
	if len(texts) < 2 {
		return strings.Join(texts, "")
	}
	last := len(texts) - 1
	if len(items) <= few {
		texts[last] = "and " + texts[last]
	}
	return strings.Join(texts[:last], ", ") + " " + texts[last]
}

// Lines returns the first few items, and then "and 3 more" if there are others.
func Lines[T any](items []T, few int) (lines []string) {
	for _, item := range items[:min(len(items), few)] {
		lines = append(lines, fmt.Sprint(item))
	}
	if len(items) > few {
		lines = append(lines, fmt.Sprintf("and %d more", len(items)-few))
	}
	return lines
}
