// Package recovery works out which keys a config lacks, and where they are. It does no I/O.
package recovery

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
)

// Proof is why a key is believed to be the right one.
type Proof string

// From the surest to the least sure.
const (
	// Decrypted is a key that opened the stored bytes.
	Decrypted Proof = "decrypted"
	// Loaded is a key of the very file that a server, which uses the key, has loaded.
	Loaded Proof = "loaded"
	// ByName is a key with the name that the objects need: a generated name, or a KMS provider's.
	ByName Proof = "name"
	// Untried is a key that the config lacks. Only the read-back will tell whether it helps.
	Untried Proof = "untried"
)

// Addition is a read key to add for a resource.
type Addition struct {
	Resource schema.GroupResource
	decrypt.Candidate
	Proof Proof
	// Objects is the number that need it, if that is known.
	Objects int
	// Writes is set if the config does not name the resource, and every server writes it with this key.
	// As a read key it would have them write plaintext.
	Writes bool
}

// Reading is what one running server made of one resource.
type Reading struct {
	Server   string
	Resource schema.GroupResource
	// Runs is the config that the server runs, or nil if that is not known.
	Runs *backups.Source
	// Unconfigured is set if it runs none, although the config covers the resource.
	Unconfigured bool
	// Used are the keys that it decrypted with.
	Used []config.Key
	// Unreadable are the objects that it failed on, as far as it names them, and Read is the number of the others.
	Unreadable []string
	Read       int
	// MayHide is set if its cache may leave objects out, as after a restore of etcd.
	MayHide bool
	// CachedAt is the path at which its cache still has objects that it cannot read, and so their last plaintext.
	CachedAt string
}

// Held is a key that a server reads with and that may exist nowhere else, so that a restart would lose it.
type Held struct {
	Server   string
	Resource schema.GroupResource
	Key      config.Key
	// Named is set if a file has a key of that generated name, which is likely but not proven to be the same.
	Named bool
}

// Facts are what was observed about one version of the config.
type Facts struct {
	Config  *config.Config
	Sources []backups.Source
	// Stored is nil without the stored bytes. Believed is set if they are shown to be all that this cluster stores.
	Stored   *decrypt.Examination
	Believed bool
	// Readings is nil if no API server answers.
	Readings []Reading
}

// Plan is what a version of the config lacks.
type Plan struct {
	Additions []Addition
	Lost      []decrypt.Finding
	Held      []Held
}

// Diagnose adds up what the stored bytes and the servers show, and guesses only where neither names a key.
func Diagnose(f Facts) Plan {
	p := planner{config: f.Config}
	for _, source := range f.Sources {
		if source.Config != nil && !source.Forgeable {
			p.sources = append(p.sources, source)
		}
	}
	if f.Stored != nil {
		p.Lost = f.Stored.With(decrypt.Lost)
		for _, found := range f.Stored.With(decrypt.Found) {
			proof := Decrypted
			if found.Key.Provider.IsKMS() {
				proof = ByName
			}
			p.add(Addition{Resource: found.Resource, Candidate: found.Opener, Proof: proof, Objects: found.Count})
		}
	}
	proven := slices.Clone(p.Additions)
	for _, r := range f.Readings {
		p.trace(r, f.Believed)
		explained := slices.ContainsFunc(proven, func(a Addition) bool { return a.Resource == r.Resource })
		if r.Unconfigured {
			// Such a server writes plaintext, and the config's own keys are what it lacks.
			p.add(Addition{Resource: r.Resource, Candidate: identity, Proof: Untried})
		} else if !f.Believed && !explained && !IsReadable(r.Resource, f.Readings) {
			p.guess(r.Resource)
		}
	}
	for i, a := range p.Additions {
		unnamed := f.Config.Layout.Governing(a.Resource) == nil
		p.Additions[i].Writes = unnamed && a.Key.Provider.IsLocal() && allWriteWith(a, f.Readings)
	}
	return p.Plan
}

func allWriteWith(a Addition, readings []Reading) (all bool) {
	for _, r := range readings {
		if r.Runs == nil || r.Unconfigured || r.Runs.Config.MaterialsOf(a.Resource)[0] != a.Material {
			return false
		}
		all = true
	}
	return all
}

// IsReadable reports whether some server read every object of the resource.
func IsReadable(resource schema.GroupResource, readings []Reading) bool {
	return slices.ContainsFunc(readings, func(r Reading) bool { return r.Resource == resource && r.Unreadable == nil })
}

var identity = decrypt.Candidate{Material: config.Material{Key: config.Plaintext}}

type planner struct {
	Plan
	config *config.Config
	// sources are the configs that can be trusted.
	sources []backups.Source
}

func (p *planner) add(a Addition) {
	planned := func(b Addition) bool { return b.Resource == a.Resource && b.Material == a.Material }
	if !slices.Contains(p.config.MaterialsOf(a.Resource), a.Material) && !slices.ContainsFunc(p.Additions, planned) {
		p.Additions = append(p.Additions, a)
	}
}

// trace accounts for the keys that a server reads and writes with. Its metrics give only their names, so only the
// file that it loaded says which keys they are. Stored bytes that are believed show that it holds nothing else.
func (p *planner) trace(r Reading, believed bool) {
	used := r.Used
	if r.Runs != nil && !r.Unconfigured {
		// It may write with the first at any time, and what was not listed may be under any.
		for i, m := range r.Runs.Config.MaterialsOf(r.Resource) {
			if i == 0 || r.MayHide && !believed {
				used = append(slices.Clip(used), m.Key)
			}
		}
	}
	for _, key := range used {
		candidates, proof := keysNamed(key, r.Resource, r.Runs), Loaded
		if key == config.Plaintext {
			candidates = []decrypt.Candidate{identity}
		}
		lost := slices.ContainsFunc(p.Lost, func(f decrypt.Finding) bool { return f.Key.Name == key.Name })
		if believed && r.Unreadable == nil && slices.Contains(r.Used, key) &&
			slices.ContainsFunc(p.Lost, func(f decrypt.Finding) bool { return f.Resource == r.Resource }) && lost {
			// It reads what no file opens, whichever file it seemed to run.
			candidates = nil
		}
		if candidates == nil && (!believed || lost) {
			if !lost {
				candidates, proof = p.byGeneratedName(key, r.Resource), ByName
			}
			p.Held = append(p.Held, Held{Server: r.Server, Resource: r.Resource, Key: key, Named: candidates != nil})
		}
		for _, candidate := range candidates {
			p.add(Addition{Resource: r.Resource, Candidate: candidate, Proof: proof})
		}
	}
}

// keysNamed does not ask for the provider, which the metrics leave open when several are in use.
func keysNamed(key config.Key, resource schema.GroupResource, source *backups.Source) (named []decrypt.Candidate) {
	if source == nil {
		return nil
	}
	for _, m := range source.Config.MaterialsOf(resource) {
		if m.Key.Name == key.Name {
			named = append(named, decrypt.Candidate{Material: m, Source: source.Name})
		}
	}
	return named
}

func (p *planner) byGeneratedName(key config.Key, resource schema.GroupResource) []decrypt.Candidate {
	if _, generated := key.Created(); !generated && !key.Provider.IsKMS() {
		return nil
	}
	for _, source := range append([]backups.Source{{Name: decrypt.OwnConfig, Config: p.config}}, p.sources...) {
		if named := keysNamed(key, resource, &source); named != nil {
			return named
		}
	}
	return nil
}

// guess offers plaintext and every key that could fit a resource which no server can read. A server's error
// does not say what it lacks, and a read key too many does no harm.
func (p *planner) guess(resource schema.GroupResource) {
	named := false
	for _, source := range p.sources {
		if source.Config.Layout.Covers(resource) {
			named = true
			p.offer(resource, source.Name, source.Config.MaterialsOf(resource))
		}
	}
	// A resource that was taken off the list is under a key of whichever entry had it.
	for i := 0; !named && i < len(p.sources); i++ {
		p.offer(resource, p.sources[i].Name, p.sources[i].Keys)
	}
	p.add(Addition{Resource: resource, Candidate: identity, Proof: Untried})
}

func (p *planner) offer(resource schema.GroupResource, source string, keys []config.Material) {
	for _, m := range keys {
		// A KMS provider whose plugin is gone would keep the servers from becoming ready.
		if m.Key.Provider.IsLocal() {
			p.add(
				Addition{Resource: resource, Candidate: decrypt.Candidate{Material: m, Source: source}, Proof: Untried})
		}
	}
}

// Extend returns the config with the additions, or itself if it has them.
func Extend(c *config.Config, additions []Addition) (_ *config.Config, err error) {
	for _, a := range additions {
		c, err = c.AddReadKey(a.Resource, a.Material)
		if err == nil && a.Writes {
			entry := c.Layout.Governing(a.Resource)[0]
			c, err = c.Promote(func(i int, _ config.Entry) (config.Key, bool) { return a.Key, i == entry })
		}
		if err != nil {
			return nil, err
		}
	}
	return c, nil
}

// BreaksReading finds an addition that would make matters worse. A server that runs an earlier config
// reads everything, but once its aescbc key stands behind another of the same name, it will not.
func (p Plan) BreaksReading(c *config.Config, readings []Reading) (Addition, bool) {
	for _, a := range p.Additions {
		second := a.Key.Provider == config.AESCBC && slices.Contains(c.Layout.KeysOf(a.Resource), a.Key)
		failing := func(r Reading) bool { return r.Resource == a.Resource && r.Unreadable != nil }
		if second && a.Proof == Loaded && !slices.ContainsFunc(readings, failing) {
			return a, true
		}
	}
	return Addition{}, false
}
