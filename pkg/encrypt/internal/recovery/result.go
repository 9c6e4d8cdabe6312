package recovery

import (
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

// Command is that of Recover.
const Command rotation.Command = "recover"

// Result is the plan and the outcome of a recovery.
type Result struct {
	Time    time.Time `json:"time"`
	Cluster string    `json:"cluster"`
	DryRun  bool      `json:"dryRun"`
	// Stored is what etcd or the snapshot held, against the config as it was found.
	Stored []Examined `json:"stored"`
	// Keys are those to add, and Changed the copies that got them.
	Keys    []Key    `json:"keys"`
	Changed []string `json:"changed"`
	Backups []string `json:"backups"`
	// Shadowed are the objects to encrypt again in etcd, since a server would take a wrong key for them.
	Shadowed []string `json:"shadowed"`
	// Reload is set if the API servers have to load the config.
	Reload bool `json:"reload"`
	// Advice is what else there is to know of the plan.
	Advice []string `json:"advice,omitempty"`
	// Unreadable names objects that stay closed, up to 1,000 for each resource and key.
	Unreadable []string `json:"unreadable"`

	// Verified means that every object was read back through every API server.
	Verified     bool     `json:"verified"`
	Verification []string `json:"verification"`
	NotChecked   []string `json:"notChecked"`
	// First is what to do by hand before Next.
	First []string         `json:"first,omitempty"`
	Next  rotation.Command `json:"next"`
	Error string           `json:"error,omitempty"`
}

// NewResult has empty lists, which JSON shows as such.
func NewResult(dryRun bool) *Result {
	return &Result{
		Time: time.Now().UTC().Truncate(time.Second), DryRun: dryRun, Stored: []Examined{}, Keys: []Key{}, Changed: []string{},
		Backups: []string{}, Shadowed: []string{}, Unreadable: []string{}, Verification: []string{}, NotChecked: []string{},
	}
}

// Acts reports whether the plan has anything to do.
func (r *Result) Acts() bool { return len(r.Keys) > 0 || len(r.Shadowed) > 0 || r.Reload }

// Key is one that a resource needs and the config lacks.
type Key struct {
	Name        string          `json:"name"`
	Provider    config.Provider `json:"provider"`
	Fingerprint string          `json:"fingerprint,omitempty"`
	Resource    string          `json:"resource"`
	// Objects is the number that need it, or 0 if that is unknown.
	Objects int    `json:"objects"`
	Source  string `json:"source"`
	Proof   Proof  `json:"proof"`
}

func keyOf(a Addition) Key {
	return Key{
		Name: a.Key.Name, Provider: a.Key.Provider, Fingerprint: a.Fingerprint(),
		Resource: a.Resource.String(), Objects: a.Objects, Source: a.Source, Proof: a.Proof,
	}
}
