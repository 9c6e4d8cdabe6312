// Package history keeps a record of past rotations in the cluster. It holds no key.
package history

import (
	"slices"
	"time"
)

// Record is one run that ended, well or not. Fields may be added, never changed.
type Record struct {
	Command    string    `json:"command"`
	StartedAt  time.Time `json:"startedAt"`
	FinishedAt time.Time `json:"finishedAt"`
	User       string    `json:"user"`
	// Version is the plugin's.
	Version       string `json:"version"`
	ServerVersion string `json:"serverVersion"`
	ClusterUID    string `json:"clusterUid"`

	// Stage, ConfigHash and Keys are as the run left them.
	Stage       string `json:"stage"`
	ConfigHash  string `json:"configHash"`
	Keys        []Key  `json:"keys"`
	RetiredKeys []Key  `json:"retiredKeys"`

	Total     int `json:"total"`
	Rewritten int `json:"rewritten"`
	Unchanged int `json:"unchanged"`
	Deleted   int `json:"deleted"`
	Failed    int `json:"failed"`

	Verified     bool     `json:"verified"`
	Verification []string `json:"verification"`
	Error        string   `json:"error,omitempty"`
	// Refused is set if the run ended with an Error before it had changed anything. It then has no Keys.
	Refused bool `json:"refused,omitempty"`
}

// Key is a key or a KMS provider.
type Key struct {
	Name     string `json:"name"`
	Provider string `json:"provider"`
	// Fingerprint is of a local key's bytes, or the hash of a KMS provider's key ID.
	Fingerprint string `json:"fingerprint,omitempty"`
	Active      bool   `json:"active"`
	// Since is when the key came into use, if a recorded run saw that.
	Since time.Time `json:"since,omitzero"`
}

// Since is when the key with this fingerprint came into use, or zero.
func Since(records []Record, fingerprint string) time.Time {
	for _, r := range records {
		for _, key := range slices.Concat(r.Keys, r.RetiredKeys) {
			if fingerprint != "" && key.Fingerprint == fingerprint && !key.Since.IsZero() {
				return key.Since
			}
		}
	}
	return time.Time{}
}

// Fingerprints returns those of every key in the records.
func Fingerprints(records []Record) (all []string) {
	for _, r := range records {
		for _, key := range slices.Concat(r.Keys, r.RetiredKeys) {
			all = append(all, key.Fingerprint)
		}
	}
	return all
}

// LastWriter returns the fingerprint of the write key of that name in the last record that has keys.
func LastWriter(records []Record, name string) string {
	for _, r := range slices.Backward(records) {
		if i := slices.IndexFunc(r.Keys, func(k Key) bool { return k.Active && k.Name == name }); i >= 0 {
			return r.Keys[i].Fingerprint
		}
		if len(r.Keys) > 0 {
			break
		}
	}
	return ""
}

// OfConfig returns the last record of a run that left the config with this hash.
func OfConfig(records []Record, hash string) (Record, bool) {
	for _, r := range slices.Backward(records) {
		if hash != "" && r.ConfigHash == hash && len(r.Keys) > 0 {
			return r, true
		}
	}
	return Record{}, false
}

// inherit carries each key's age forward, so that it outlives the record that first had it,
// and so that a key does not grow young by getting a new name.
func (r Record) inherit(earlier []Record) Record {
	r.Keys = slices.Clone(r.Keys)
	for i, key := range r.Keys {
		known := slices.ContainsFunc(earlier, func(e Record) bool {
			return e.Error == "" &&
				slices.ContainsFunc(e.Keys, func(k Key) bool { return k.Active && k.Fingerprint == key.Fingerprint })
		})
		if since := Since(earlier, key.Fingerprint); !since.IsZero() || known && key.Fingerprint != "" {
			r.Keys[i].Since = since
		}
	}
	return r
}
