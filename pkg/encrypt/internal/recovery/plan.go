package recovery

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// Proof is why a key is believed to be the right one.
type Proof string

// From the surest to the least sure.
const (
	// Decrypted is a key that opened the stored bytes.
	Decrypted Proof = "decrypted"
	// Loaded is a key of the very file that a server, which reads the objects, has loaded.
	Loaded Proof = "loaded"
	// ByName is a key with the name that the objects need: a generated name, or a KMS provider's.
	ByName Proof = "name"
	// Untried is a key that the config lacks. Only the read-back will tell whether it helps.
	Untried Proof = "untried"
)

// Addition is a read key to add for a resource.
type Addition struct {
	Resource schema.GroupResource
	Candidate
	Proof Proof
	// Objects is the number that need it, if that is known.
	Objects int
}

// additions are the keys that were found for what the config does not open.
func additionsOf(e Examination) []Addition {
	var additions []Addition
	for _, f := range e.With(Found) {
		proof := Decrypted
		if f.Key.Provider.IsKMS() {
			proof = ByName
		}
		additions = append(additions, Addition{Resource: f.Resource, Candidate: f.Opener, Proof: proof, Objects: f.Count})
	}
	return additions
}

// Extend returns the config with the additions, or itself if it has them.
func Extend(c *config.Config, additions []Addition) (_ *config.Config, err error) {
	for _, a := range additions {
		c, err = c.AddReadKey(a.Resource, a.Material)
		if err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Facts are what was observed about one version of the config.
type Facts struct {
	Config  *config.Config
	Sources []backups.Source
	// Stored is nil without the stored bytes. Live is set if they are etcd's, and not a snapshot's.
	Stored *Examination
	Live   bool
	// Readings is nil if no API server answers.
	Readings []Reading
}

// Plan may be carried out only if nothing is Lost or Held.
type Plan struct {
	Additions []Addition
	Lost      []Finding
	Held      []Held
}

// breaksReading finds an addition that would make matters worse. A server that runs an earlier config
// reads everything, but once its aescbc key stands behind another of the same name, it will not.
func (p Plan) breaksReading(c *config.Config, readings []Reading) (Addition, bool) {
	for _, a := range p.Additions {
		second := a.Key.Provider == config.AESCBC && slices.Contains(c.Layout.KeysOf(a.Resource), a.Key)
		if second && a.Proof == Loaded && !slices.ContainsFunc(readings, func(r Reading) bool { return r.Resource == a.Resource && r.Unreadable != nil }) {
			return a, true
		}
	}
	return Addition{}, false
}

// Decide trusts the stored bytes first, then what the servers read with, and only guesses
// where it has neither.
func Decide(f Facts) Plan {
	traced, held := trace(f.Config, f.Readings, f.Sources)
	if f.Stored == nil {
		plan := Plan{Additions: traced, Held: held}
		for _, a := range guess(f.Config, f.Readings, f.Sources) {
			plan.Additions = addLacking(plan.Additions, f.Config, a)
		}
		return plan
	}
	plan := Plan{Additions: additionsOf(*f.Stored), Lost: f.Stored.With(Lost)}
	if f.Live {
		// etcd has shown that nothing else depends on what a server holds.
		plan.Held = slices.DeleteFunc(held, func(h Held) bool {
			return !slices.ContainsFunc(plan.Lost, func(lost Finding) bool { return lost.Key.Name == h.Key.Name })
		})
		return plan
	}
	for _, a := range traced {
		plan.Additions = addLacking(plan.Additions, f.Config, a)
	}
	plan.Held = held
	return plan
}
