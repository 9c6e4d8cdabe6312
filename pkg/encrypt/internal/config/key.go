package config

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// Provider is a way of storing objects.
type Provider string

// The providers of kube-apiserver.
const (
	AESCBC    Provider = "aescbc"
	AESGCM    Provider = "aesgcm"
	Secretbox Provider = "secretbox"
	KMSv1     Provider = "kms-v1"
	KMSv2     Provider = "kms-v2"
	Identity  Provider = "identity"
)

// IsLocal reports whether the provider's keys are in the config itself.
func (p Provider) IsLocal() bool { return p == AESCBC || p == AESGCM || p == Secretbox }

// IsKMS reports whether a plugin holds the provider's keys.
func (p Provider) IsKMS() bool { return p == KMSv1 || p == KMSv2 }

// Key names a local key, a KMS provider or identity. It never holds key bytes.
type Key struct {
	Provider Provider
	Name     string
	// Twin numbers the later keys of one name in an entry, which a server tries in order.
	Twin int
}

// Plaintext is the identity provider as a Key.
var Plaintext = Key{Provider: Identity, Name: "identity"}

func (k Key) String() string {
	if k == Plaintext {
		return "identity (no encryption)"
	}
	if k.Twin > 0 {
		return fmt.Sprintf("%s (%s, number %d of that name)", k.Name, k.Provider, k.Twin+1)
	}
	if k.Provider == "" {
		return k.Name
	}
	return fmt.Sprintf("%s (%s)", k.Name, k.Provider)
}

// A local key's name may hold colons, as k3s's do; a timestamp is the only known case.
var storedPrefix = regexp.MustCompile(
	`^k8s:enc:(?:(aescbc|aesgcm|secretbox):v1|kms:(v[12])):((?:[^:]{0,253}T\d\d:\d\d:\d\d(?:Z|[+-]\d\d:\d\d))|[^:]{0,253}):`,
)

// StoredPrefix is how a value written with the key starts in etcd.
func (k Key) StoredPrefix() string {
	if k.Provider.IsKMS() {
		return "k8s:enc:kms:" + strings.TrimPrefix(string(k.Provider), "kms-") + ":" + k.Name + ":"
	}
	return "k8s:enc:" + string(k.Provider) + ":v1:" + k.Name + ":"
}

// KeyOfValue names the key of a stored value. The known keys come first, since only
// they tell where a name with colons ends.
func KeyOfValue(value []byte, known []Key) Key {
	head := string(value[:min(len(value), 1024)])
	if !strings.HasPrefix(head, "k8s:enc:") {
		return Plaintext
	}
	var best Key
	for _, key := range known {
		if strings.HasPrefix(head, key.StoredPrefix()) && len(key.Name) > len(best.Name) {
			best = key
		}
	}
	if best.Name != "" {
		return best
	}
	switch match := storedPrefix.FindStringSubmatch(head); {
	case match == nil:
		return Key{Provider: "unknown", Name: "unknown"}
	case match[1] != "":
		return Key{Provider: Provider(match[1]), Name: match[3]}
	default:
		return Key{Provider: Provider("kms-" + match[2]), Name: match[3]}
	}
}

const nameTime = "20060102T150405Z"

var (
	ourName = regexp.MustCompile(`^key-(\d{8}T\d{6}Z)-[a-z2-7]{4}$`)
	k3sName = regexp.MustCompile(`^(?:aescbc|secretbox)key-(.+)$`)
)

// Created returns the time in the name of a key that we or k3s generated.
func (k Key) Created() (time.Time, bool) {
	for layout, pattern := range map[string]*regexp.Regexp{nameTime: ourName, time.RFC3339: k3sName} {
		if match := pattern.FindStringSubmatch(k.Name); match != nil && k.Provider.IsLocal() && k.Twin == 0 {
			created, err := time.Parse(layout, match[1])
			return created, err == nil
		}
	}
	return time.Time{}, false
}

// Mint supplies the name and the base64 bytes of a new key for a provider.
type Mint func(Provider) (name, secret string)

// ClockSlack is how far ahead a key's name may be dated before the date counts as wrong.
const ClockSlack = 10 * time.Minute

// NewMint returns random keys under one name that is newer than any in the layout. It
// does not follow a name whose date is wrong, or no later key would ever grow old.
func NewMint(now time.Time, layout Layout) Mint {
	if key, ok := newest(layout.Keys()); ok {
		if created, _ := key.Created(); now.Before(created.Add(time.Second)) && created.Sub(now) < ClockSlack {
			now = created.Add(time.Second)
		}
	}
	name := "key-" + now.UTC().Format(nameTime) + "-" + strings.ToLower(rand.Text()[:4])
	secrets := map[Provider]string{}
	return func(provider Provider) (string, string) {
		if secrets[provider] == "" {
			secret := make([]byte, 32)
			rand.Read(secret)
			secrets[provider] = base64.StdEncoding.EncodeToString(secret)
		}
		return name, secrets[provider]
	}
}

// With replaces the name, the bytes or both, where they are not empty.
func (m Mint) With(name, secret string) Mint {
	return func(provider Provider) (string, string) {
		generatedName, generatedSecret := m(provider)
		return cmp.Or(name, generatedName), cmp.Or(secret, generatedSecret)
	}
}

// newest returns the generated key with the latest time.
func newest(keys []Key) (Key, bool) {
	var found Key
	var latest time.Time
	for _, key := range keys {
		if created, ok := key.Created(); ok && created.After(latest) {
			found, latest = key, created
		}
	}
	return found, !latest.IsZero()
}
