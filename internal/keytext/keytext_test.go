package keytext

import (
	"encoding/base64"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestAKeyOnTheCommandLineIsRefusedUnseen(t *testing.T) {
	keys := []string{
		"AGE-SECRET-KEY-1" + strings.Repeat("Q", 58), "-----BEGIN EC PRIVATE KEY-----\nMHc\n", "LS0tLS1CRUdJTiBSU0Eg",
		"K10" + strings.Repeat("a", 64) + "::server:hunter2",
	}
	random := rand.NewChaCha8([32]byte{})
	for i := range 150 {
		key := make([]byte, 16+8*(i%3))
		_, _ = random.Read(key)
		text := base64.StdEncoding.EncodeToString(key)
		keys = append(keys, text, text+"\n")
		if strings.HasSuffix(text, "=") {
			keys = append(keys, "command://"+text, "keys/"+text, "key1="+text, "keys:\n- secret: "+text+"\n")
		}
	}
	for _, key := range keys {
		for place, args := range map[string][]string{
			"--key-file": {"rotate-keys", "--key-file", key},
			"--from":     {"recover", "--token=t", "--from=" + key},
			"-n":         {"--token", "t", "-n", key},
			"argument 4": {"sync-cert", "--token", "t", key},
		} {
			err := CheckArguments(args)
			if err == nil || !strings.Contains(err.Error(), place) || strings.Contains(err.Error(), key) {
				t.Errorf("%q: %v", args, err)
			}
		}
	}
}

func TestNamesAndPathsAreNotKeys(t *testing.T) {
	key := base64.StdEncoding.EncodeToString([]byte("0123456789abcdef0123456789abcdef"))
	for _, args := range [][]string{
		{"--token", key}, {"--token=" + key}, {"--read-command", "VAULT_TOKEN=" + key + " vault read a"},
		{"--backup-recipient", "ssh-rsa AAAA/" + key}, {"--backup-recipient", "age1" + strings.Repeat("q", 58)},
		{"--context", "ProductionClusterInFrankfurtTwo2"}, {"/etc/kubernetes/Encryption/Conf1"},
		{"0123456789abcdef0123456789abcdef"}, {"--key", "key-20261201T000000Z-aaaa"},
		{"-l", strings.Repeat("a", 43) + "="}, {"--key", "aescbckey-2026-12-29T04:57:05Z"},
	} {
		if err := CheckArguments(args); err != nil {
			t.Errorf("%q: %v", args, err)
		}
	}
}
