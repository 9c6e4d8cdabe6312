package offline

import (
	"bytes"
	"context"
	"regexp"
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/etcdcount"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/etcdsnapshot"
)

// earlierValues are those that a snapshot's bytes hold beside the live ones.
type earlierValues struct {
	// findings are in plaintext, or under a key that no live value has.
	findings []decrypt.Finding
	unjudged int
}

func findEarlier(
	ctx context.Context, snapshot *etcdsnapshot.File, layout config.Layout, live decrypt.Examination,
) (earlier earlierValues, err error) {
	resourceOf, known := etcdcount.ResourceNamer(snapshot.Prefix(), layout.Patterns()), layout.Keys()
	onlySecrets := true
	for _, f := range live.Findings {
		known, onlySecrets = append(known, f.Key), onlySecrets && f.Resource == config.Secrets
	}
	counts := map[decrypt.Group]int{}
	err = snapshot.Sweep(ctx, func(path string, start []byte) {
		group := decrypt.Group{Resource: resourceOf(path), Key: config.KeyOfValue(start, known)}
		if group.Key != config.Plaintext || decrypt.IsPlainObject(group.Resource, start) {
			counts[group]++
		}
	})
	if err != nil {
		return earlier, err
	}
	err = snapshot.Remnants(ctx, func(rest []byte, ends bool) {
		switch kind := judgeRemnant(rest, ends); {
		case kind == plainSecret:
			counts[decrypt.Group{Resource: config.Secrets, Key: config.Plaintext}]++
		case kind == unknown, kind == plainOther && !onlySecrets:
			earlier.unjudged++
		}
	})
	for _, f := range live.Findings {
		if group := (decrypt.Group{Resource: f.Resource, Key: f.Key}); f.Key == config.Plaintext {
			counts[group] -= f.Count
		} else {
			counts[group] = 0
		}
	}
	for group, count := range counts {
		earlier.findings = append(earlier.findings, decrypt.Finding{Group: group, Count: count})
	}
	earlier.findings = slices.DeleteFunc(decrypt.WorthShowing(earlier.findings, layout), func(f decrypt.Finding) bool {
		return f.Count <= 0
	})
	return earlier, err
}

// remnant is what the rest of a value is, whose start was overwritten.
type remnant int

const (
	unknown remnant = iota
	ciphertext
	plainSecret
	plainOther
)

// In protobuf, every object ends with its envelope's two empty fields. A Secret's last fields
// are its type and, if it is set, immutable.
const envelopeEnd = "\x1a\x00\x22"

var (
	secretEnd = endWithType(`(?:Opaque|[a-z0-9.-]+\.[a-z]+/[\w.-]+)`)
	// A Secret's type can be any text, but some other objects end with a name.
	possibleSecretEnd = endWithType(`[ -~]+`)
)

func endWithType(pattern string) *regexp.Regexp {
	return regexp.MustCompile(`(?s)\x1a.` + pattern + `(?:\x28[\x00\x01])?\x1a\x00\x22|"type":"` + pattern + `"}\n`)
}

// judgeRemnant goes by how the value ends. Without its end, a keystore looks like ciphertext.
func judgeRemnant(rest []byte, ends bool) remnant {
	// The value's lease and the next one's revision may follow it.
	end := rest[max(0, len(rest)-64):]
	switch {
	case secretEnd.Match(rest):
		return plainSecret
	case !ends, possibleSecretEnd.Match(rest[max(0, len(rest)-400):]):
		return unknown
	case bytes.Contains(end, []byte(envelopeEnd)), bytes.Contains(end, []byte("}\n")):
		return plainOther
	}
	return ciphertext
}
