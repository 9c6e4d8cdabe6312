package backups

import (
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// Policy says which backups may go.
type Policy struct {
	// Before is the time from which backups stay.
	Before time.Time
	// InConfig are the keys that every copy of the config has, and Needed those of stored objects.
	InConfig, Needed []config.Material
	// Unsure is set if some stored objects were not checked, so that any key may be needed.
	Unsure bool
	// SharedFolder is set if another cluster's backups could be among them, under the same names.
	SharedFolder bool
	// Recorded are the fingerprints of the keys in this cluster's history.
	Recorded []string
}

// Verdict is what happens to one backup.
type Verdict struct {
	Summary
	Delete  bool   `json:"delete"`
	Deleted bool   `json:"deleted"`
	Reason  string `json:"reason"`
	// LastCopyOf are the keys that go with it. Snapshots that need one will no longer open.
	LastCopyOf []Key `json:"lastCopyOf"`
	// Locked and Unsure keep an old backup only because its keys, or the keys that are needed, are unknown.
	Locked, Unsure bool `json:"-"`
}

// Expire has a verdict for each backup; they are given oldest first. An old one goes unless it
// cannot be opened, may be another cluster's, or is the newest to have a needed key that would
// otherwise be left nowhere.
func Expire(all []Source, p Policy) []Verdict {
	verdicts, ours := make([]Verdict, len(all)), p.lineage(all)
	for i, backup := range all {
		v := Verdict{Summary: backup.Summary(), LastCopyOf: []Key{}}
		switch {
		case !backup.Taken.Before(p.Before):
			v.Reason = "not old enough"
		case backup.Locked:
			v.Locked, v.Reason = true, "its keys are unknown"
		case p.SharedFolder && slices.ContainsFunc(fingerprints(backup.Keys), func(f string) bool { return !ours[f] }):
			v.Reason = "it may be another cluster's: no key links it to this config"
		default:
			v.Delete, v.Reason = true, "old"
		}
		verdicts[i] = v
	}
	left := slices.Clone(p.InConfig)
	for i, backup := range all {
		if !verdicts[i].Delete {
			left = append(left, backup.Keys...)
		}
	}
	for i, backup := range slices.Backward(all) {
		for _, m := range backup.Keys {
			if m.Key == config.Plaintext || holds(left, m) || !p.Unsure && !holds(p.Needed, m) {
				continue
			}
			verdicts[i].Delete, verdicts[i].Reason = false, "stored objects need "+keyOf(m).String()
			if !holds(p.Needed, m) {
				verdicts[i].Unsure, verdicts[i].Reason = true, "objects that were not checked may need "+keyOf(
					m).String()
			}
			left = append(left, backup.Keys...)
		}
	}
	for i, backup := range slices.Backward(all) {
		for _, m := range backup.Keys {
			if m.Key != config.Plaintext && !holds(left, m) {
				verdicts[i].LastCopyOf, left = append(verdicts[i].LastCopyOf, keyOf(m)), append(left, m)
			}
		}
	}
	return verdicts
}

// lineage has the fingerprints of this cluster's keys. Each step of a rotation keeps a key of the
// step before, so its backups form a chain that ends in the config.
func (p Policy) lineage(all []Source) map[string]bool {
	ours := map[string]bool{}
	add := func(found []string) {
		for _, fingerprint := range found {
			ours[fingerprint] = true
		}
	}
	add(slices.Concat(p.Recorded, fingerprints(p.InConfig), fingerprints(p.Needed)))
	for known := -1; known < len(ours); {
		known = len(ours)
		for _, backup := range slices.Backward(all) {
			if found := fingerprints(backup.Keys); slices.ContainsFunc(found, func(f string) bool { return ours[f] }) {
				add(found)
			}
		}
	}
	return ours
}

func fingerprints(keys []config.Material) (all []string) {
	for _, m := range keys {
		if m.Key.Provider.IsLocal() {
			all = append(all, m.Fingerprint())
		}
	}
	return all
}

// holds goes by a local key's bytes, since any name can be given to them.
func holds(keys []config.Material, m config.Material) bool {
	return slices.ContainsFunc(keys, m.SameBytes)
}
