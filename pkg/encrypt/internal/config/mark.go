package config

import (
	"bytes"
	"crypto/rand"
	"regexp"
	"strings"
)

// A mark changes a config's bytes and not its meaning. Servers that load it show that they
// read this very file. JSON has no comments, so there it is a last line of blanks.
const markText = "# kubectl secrets added this line to see the API servers load the file, and removes it again: "

var markLine = regexp.MustCompile(`\r?\n(?:` + regexp.QuoteMeta(markText) + `\w+|\t[ \t]{16})\r?\n$`)

// Mark returns the config with a new, random mark.
func (c *Config) Mark() (*Config, error) {
	e := c.edit()
	e.apply(func(text string) (string, error) {
		line, newline := markText+rand.Text()[:8], "\n"
		if strings.HasPrefix(strings.TrimSpace(text), "{") {
			line = "\t" + strings.Map(func(r rune) rune { return rune(" \t"[r%2]) }, rand.Text()[:16])
		}
		if strings.Contains(text, "\r\n") {
			newline = "\r\n"
		}
		return markLine.ReplaceAllString(text, "") + newline + line + newline, nil
	})
	return e.finish()
}

// Unmarked returns the config as it was before any mark.
func (c *Config) Unmarked() *Config {
	if c.data == nil {
		return c
	}
	plain, err := c.withText(func(text string) (string, error) { return markLine.ReplaceAllString(text, ""), nil })
	if err != nil || bytes.Equal(plain.data, c.data) {
		return c
	}
	return plain
}
