package config

import (
	"encoding/base64"
	"strings"
	"testing"
)

func TestDecodeKey(t *testing.T) {
	const raw = "\n\x00\xff a key of thirty-two bytes!\r\n"
	encoded := base64.StdEncoding.EncodeToString([]byte(raw))
	for name, c := range map[string]struct{ file, refusal string }{
		"raw":                     {raw, ""},
		"base64":                  {encoded, ""},
		"saved on Windows":        {"\ufeff" + encoded + "\r\n", ""},
		"saved by PowerShell":     {"\xff\xfe" + strings.Join(strings.Split(encoded+"\r\n", ""), "\x00") + "\x00", ""},
		"empty":                   {"", "0 bytes"},
		"hex":                     {strings.Repeat("0f", 32) + "\n", "64 characters"},
		"either raw or base64":    {strings.Repeat("Ab", 16), "could be"},
		"a line end that fits in": {strings.Repeat("!", 31) + "\n", "31 characters"},
	} {
		got, err := DecodeKey([]byte(c.file))
		if c.refusal == "" && got != encoded ||
			c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}
