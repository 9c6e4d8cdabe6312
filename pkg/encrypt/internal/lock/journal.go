package lock

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// Journal outlives a run. It has what the config cannot say about its last edit.
type Journal struct {
	// From and To are the config before and after the edit, which led to Stage.
	From  config.Hash  `json:"from,omitempty"`
	To    config.Hash  `json:"to,omitempty"`
	Stage config.Stage `json:"stage,omitempty"`
	// Command made the edit at the time Edited, by the API server's clock.
	Command string    `json:"command,omitempty"`
	Edited  time.Time `json:"edited,omitzero"`
	// Marked is set if the edit only added a comment, for the servers to be seen loading.
	Marked bool `json:"marked,omitempty"`
	// Address is that of the API, and Places are the copies. A clone has the journal too, but not these.
	Address string   `json:"address,omitempty"`
	Places  []string `json:"places,omitempty"`
	// Vault is the command:// location through which the edit was made, or tried.
	Vault string `json:"vault,omitempty"`

	// LastLoad is the latest start or reload of any server before the edit.
	LastLoad time.Time `json:"lastLoad,omitzero"`
	// KnownLoads has the last start or reload of each server whose config was known at the edit.
	KnownLoads []time.Time `json:"knownLoads,omitempty"`
	// Reloaded are the copies for which the reload command has worked since.
	Reloaded []string `json:"reloaded,omitempty"`

	// Phases has the phase after the edit and, for the copies that an interruption left behind, the one before.
	Phases []PhaseRecord `json:"phases,omitempty"`
	Added  AddedKey      `json:"added,omitzero"`
	// Caches are the watch caches that have to be compared with etcd before they are believed.
	Caches []DoubtedCache `json:"caches,omitempty"`
}

// Phase is how far a rotation has come.
type Phase string

// The phases of a rotation, in order.
const (
	// Prepared has a new key that only reads.
	Prepared Phase = "prepared"
	// Promoted has a new write key, under which no whole rewrite has finished yet.
	Promoted Phase = "promoted"
	// Rewritten has had its rewrite, and has kept the old keys.
	Rewritten Phase = "rewritten"
	// Settled has nothing left to do.
	Settled Phase = "settled"
	// Unclear is a hand-made config with several keys, which may be before its rotation or after it.
	Unclear Phase = "unclear"
)

// PhaseRecord gives a phase to every config that has these write keys and no key beyond Keys, however it is
// laid out. A key is spelt NAME/FINGERPRINT.
type PhaseRecord struct {
	Phase   Phase    `json:"phase"`
	Writers []string `json:"writers,omitempty"`
	Keys    []string `json:"keys,omitempty"`
	// Prepared is the name of the key to promote.
	Prepared string `json:"prepared,omitempty"`
	// Config stands in for Writers and Keys in a record that was migrated from format 1 or 2.
	Config config.Hash `json:"config,omitempty"`
}

// AddedKey is the last key that we added. Its name may not tell its age.
type AddedKey struct {
	Name string    `json:"name"`
	At   time.Time `json:"at"`
	// Supplied is set if the user gave its bytes, and so has them elsewhere too.
	Supplied bool `json:"supplied,omitempty"`
}

// DoubtedCache is a server's counters when it was first seen to have lost etcd that many times.
type DoubtedCache struct {
	Started       time.Time      `json:"started"`
	BrokenWatches int            `json:"brokenWatches"`
	Checks        map[string]int `json:"checks,omitempty"`
}

// LeftEncrypted reports whether the servers encrypted after the last edit.
func (j Journal) LeftEncrypted() bool {
	return j.To != "" && j.Command != "disable" && (j.Command != "enable" || j.Stage != config.StagePrepare)
}

// IsSettled reports whether the last run left nothing to do.
func (j Journal) IsSettled() bool {
	return j.Stage == config.StageFinished || len(j.Phases) == 1 && j.Phases[0].Phase == Settled
}

// Knew reports whether a server that last loaded its config at this time had a known one at the edit.
func (j Journal) Knew(loaded time.Time) bool {
	if j.Address == "" {
		// Formats 1 and 2 made an edit only while all servers had the config.
		return !loaded.After(j.LastLoad)
	}
	return slices.ContainsFunc(j.KnownLoads, func(known time.Time) bool { return apiservers.SameMoment(known, loaded) })
}

// DecodeJournal takes a journal that someone has damaged for an absent one.
func DecodeJournal(text string) Journal {
	var j Journal
	var before earlierFormat
	if json.Unmarshal([]byte(text), &j) != nil || json.Unmarshal([]byte(text), &before) != nil {
		return Journal{}
	}
	if j.Phases == nil {
		j.Phases = before.phases(j)
	}
	return j
}

// earlierFormat is how formats 1 and 2 told the phase: with a field for each, which held a config's hash.
type earlierFormat struct {
	Rewritten, Owed, Chosen config.Hash
	Added                   struct{ Config config.Hash }
}

func (e earlierFormat) phases(j Journal) []PhaseRecord {
	all := []PhaseRecord{
		{Phase: Rewritten, Config: e.Rewritten}, {Phase: Promoted, Config: e.Owed}, {Phase: Promoted, Config: e.Chosen},
		{Phase: Prepared, Config: e.Added.Config, Prepared: j.Added.Name},
	}
	var phases []PhaseRecord
	for _, record := range all {
		if record.Config != "" {
			phases = append(phases, record)
		}
	}
	return phases
}

// Encode returns the stored form.
func (j Journal) Encode() string {
	text, _ := json.Marshal(j) // It is plain data.
	return string(text)
}
