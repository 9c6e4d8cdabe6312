// Package keytext keeps text that may be a key out of what we print.
package keytext

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

// asLongAsAKey matches base64 as long as the shortest key.
var asLongAsAKey = regexp.MustCompile(`[\w+/-]{22,}=*`)

// Redact returns another program's message on one line, without any word that could be a key.
func Redact(message string, harmless ...string) string {
	return asLongAsAKey.ReplaceAllStringFunc(strings.Join(strings.Fields(message), " "), func(word string) string {
		if slices.Contains(harmless, word) {
			return word
		}
		return "[redacted]"
	})
}

var (
	flagWord = regexp.MustCompile(`(?s)^(--?[a-z][a-z0-9-]*)(?:=(.*))?$`)
	// mayHoldASecret are the flags that are given one on purpose, and that are never printed.
	mayHoldASecret = regexp.MustCompile(`^--(token|password|proxy-url|[a-z]+-command)$`)

	// An age identity, a private key as PEM or the base64 of PEM, and a k3s or RKE2 token.
	markedKey = regexp.MustCompile(
		`(?i:AGE-(SECRET-KEY|PLUGIN)-[\w-]{30})|PRIVATE KEY-----|LS0tLS1CRUdJTi|K10[0-9a-f]{64}::`)
	paddedKey = regexp.MustCompile(`(?:^|[^A-Za-z0-9+])([A-Za-z0-9+/]{43}=|[A-Za-z0-9+/]{22}==)(?:$|[^\w=])`)
	// A key of 24 bytes has no padding, and nor has a raw key of 32 letters and digits.
	unpaddedKey = regexp.MustCompile(`^([A-Za-z0-9+/]{32}|[A-Za-z0-9+/]{43})$`)
)

// CheckArguments refuses a command line that has a key in place of a path or a name. It runs
// before anything else reads the arguments, so no error, log, request or file name can repeat the key.
func CheckArguments(args []string) error {
	var flag string
	for i, word := range args {
		value, place := word, fmt.Sprintf("argument %d", i+1)
		match := flagWord.FindStringSubmatch(word)
		if match != nil {
			flag, value = match[1], match[2]
		}
		if flag != "" {
			place = "the value of " + flag
		}
		if !mayHoldASecret.MatchString(flag) && isKey(value) {
			return problem.Failf("%s looks like a key itself, so it is not shown; nothing was done", place).
				Hintf("give the key's name, or the path of a file that holds it").
				Hintf("the key may now be in your shell's history")
		}
		if match == nil || strings.Contains(word, "=") {
			flag = ""
		}
	}
	return nil
}

func isKey(value string) bool {
	if markedKey.MatchString(value) {
		return true
	}
	// A file can have any name, and a public SSH key is base64 too.
	if _, err := os.Lstat(value); err == nil || strings.HasPrefix(value, "ssh-") {
		return false
	}
	if match := paddedKey.FindStringSubmatch(value); match != nil {
		return count(match[1], 'A', 'Z') > 0
	}
	// Words and paths have few capitals and digits; random text is more than half of them.
	value = strings.TrimSpace(value)
	capitals := count(value, 'A', 'Z')
	return unpaddedKey.MatchString(value) && capitals >= 4 && count(value, 'a', 'z') >= 4 &&
		capitals+count(value, '0', '9') >= 10
}

func count(text string, first, last rune) (n int) {
	for _, r := range text {
		if first <= r && r <= last {
			n++
		}
	}
	return n
}
