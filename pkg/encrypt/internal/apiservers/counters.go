package apiservers

import (
	"maps"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// The methods here compare a server's counters with those that it reported earlier, or
// with zero if that was another process. A resource other than "" leaves out the other
// resources, where the server labels them.

// LabelsResources reports whether the counters tell one resource from another.
func (f Facts) LabelsResources() bool { return f.Minor >= resourceLabelMinor }

// WritersSince returns the keys that the server has written with.
func (f Facts) WritersSince(earlier Facts, resource string) []config.Key {
	return SortedKeys(byKey(f.rise(f.Writes, f.baseline(earlier).Writes, resource)))
}

// ReadsSince counts the objects that the server has decrypted, by key.
func (f Facts) ReadsSince(earlier Facts, resource string) map[config.Key]int {
	return byKey(f.rise(f.Reads, f.baseline(earlier).Reads, resource))
}

// EncryptedResources are those that the server has read or written with a key, where its counters name them.
func (f Facts) EncryptedResources() (resources []string) {
	for _, counters := range []map[Series]float64{f.Reads, f.Writes} {
		for series := range counters {
			if series.Resource != "" && strings.HasPrefix(series.Prefix, "k8s:enc:") {
				resources = append(resources, series.Resource)
			}
		}
	}
	slices.Sort(resources)
	return slices.Compact(resources)
}

// MissesSince counts failed attempts to decrypt. One read can make several.
func (f Facts) MissesSince(earlier Facts, resource string) int {
	total := 0
	for _, count := range f.rise(f.Misses, f.baseline(earlier).Misses, resource) {
		total += count
	}
	return total
}

// KMSReadsSince counts what KMS v2 has decrypted, of any resource, by key ID.
func (f Facts) KMSReadsSince(earlier Facts) map[KMSKeyID]int {
	before, rose := f.baseline(earlier).KMSReads, map[KMSKeyID]int{}
	for id, count := range f.KMSReads {
		if count > before[id] {
			rose[id] = int(count - before[id])
		}
	}
	return rose
}

func (f Facts) baseline(earlier Facts) Facts {
	if f.SameProcess(earlier) {
		return earlier
	}
	return Facts{}
}

// rise is by transformer prefix.
func (f Facts) rise(now, before map[Series]float64, resource string) map[string]int {
	rose := map[string]int{}
	for series, count := range now {
		if count > before[series] &&
			(resource == "" || series.Resource == resource || series.Resource == "" && !f.LabelsResources()) {
			rose[series.Prefix] += int(count - before[series])
		}
	}
	return rose
}

// byKey turns prefixes into keys. A local key's provider has a series of its own that rises
// with the key's, so the provider is unknown if several rose.
func byKey(rose map[string]int) map[config.Key]int {
	var providers []config.Provider
	for _, provider := range []config.Provider{config.AESCBC, config.AESGCM, config.Secretbox} {
		if rose["k8s:enc:"+string(provider)+":v1:"] > 0 {
			providers = append(providers, provider)
		}
	}
	if len(providers) != 1 {
		providers = []config.Provider{""}
	}
	keys := map[config.Key]int{}
	for prefix, count := range rose {
		switch {
		case prefix == "", prefix == "identity":
			keys[config.Plaintext] += count
		case strings.HasPrefix(prefix, "k8s:enc:kms:"):
			keys[config.KeyOfValue([]byte(prefix), nil)] += count
		case !strings.HasPrefix(prefix, "k8s:enc:"):
			keys[config.Key{Provider: providers[0], Name: strings.TrimSuffix(prefix, ":")}] += count
		}
	}
	return keys
}

// SortedKeys returns the keys of a count, by name.
func SortedKeys(counts map[config.Key]int) []config.Key {
	return slices.SortedFunc(maps.Keys(counts),
		func(a, b config.Key) int { return strings.Compare(a.String(), b.String()) })
}

// Includes reports whether a key that the counters showed, perhaps without its provider, is among keys.
func Includes(keys []config.Key, seen config.Key) bool {
	return slices.ContainsFunc(keys, func(k config.Key) bool {
		return k.Name == seen.Name && (seen.Provider == "" || seen.Provider == k.Provider)
	})
}
