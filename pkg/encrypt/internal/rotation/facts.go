package rotation

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/distro"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/history"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/location"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
)

// Facts are all that a decision rests on.
type Facts struct {
	Traits Traits
	Background
	Observation
	Journal lock.Journal
	Run     ThisRun
}

// Traits are what the kind of location, and the way to the cluster, mean for a run.
type Traits struct {
	// SharedCopy: all servers mount one copy.
	SharedCopy bool
	// Supervised: k3s or RKE2 keeps the keys and makes the edits. Its nodes are the copies.
	Supervised bool
	// CanReload: we can have a copy's server load it.
	CanReload bool
	// FoundThroughServers: the servers themselves said where these copies are.
	FoundThroughServers bool
	// EditsManifests: the run adds the config's flags to the servers' manifests.
	EditsManifests bool
	// SharedFolder: backups go to a folder that the user chose, which other clusters may use too.
	SharedFolder bool
	// Address is the API's.
	Address string
}

// Background is read once, before the loop. A command reads only the parts that it needs.
type Background struct {
	// ClusterUID is that of the namespace kube-system, if it could be read.
	ClusterUID   string
	Distribution distro.Facts
	History      []history.Record
	// Backups are the copies' own, the oldest first. UnlistedBackups has an error for each copy that lacks here.
	Backups         []backups.Source
	UnlistedBackups []error
	// OtherSources are the user's own files, and the encrypted copies in etcd or a snapshot.
	OtherSources []backups.Source
}

// Observation is how things stand at one moment.
type Observation struct {
	// Now is by the API server's clock.
	Now time.Time
	Moment
	// NoAPI is why no API server can be asked. Only a recovery, or the pruning of backups, goes on then.
	NoAPI error
	// Copies is empty without a config.
	Copies []Copy
	// Joining are the places on nodes that are about to join. No server reads them yet.
	Joining []Copy
	// Conflict is a supervisor's reason why its nodes cannot be taken as one config.
	Conflict error
	// Uneditable is why the config cannot be changed from here, whatever the user allows.
	Uneditable error
	KeyCopy    KeyCopy
	// CannotGet is set if objects cannot be read back. Only a run that edits nothing goes on then.
	CannotGet bool
}

// KeyCopy is the encrypted copy of the config that the cluster keeps, so that its snapshots open themselves.
type KeyCopy struct {
	// Wanted is set once the user has asked for one.
	Wanted bool
	// Of is the config that it is proven to hold, if any, and Fingerprints are the keys that it claims to.
	Of           config.Hash
	Fingerprints []string
	// Obstacle is why it cannot be renewed.
	Obstacle error
}

// Moment is what must stay the same for evidence to hold.
type Moment struct {
	Servers apiservers.Survey
	// Restores counts the times that etcd was seen to go back to a snapshot.
	Restores int
}

// changeSince is empty if nothing changed.
func (m Moment) changeSince(earlier Moment) string {
	if m.Restores != earlier.Restores {
		return "etcd went back to a snapshot"
	}
	for _, server := range m.Servers.Servers {
		if before, same := earlier.Servers.Earlier(server); same && before.BrokenWatches != server.BrokenWatches {
			return "API server " + server.Name + " lost its connection to etcd"
		}
	}
	return m.Servers.ChangeSince(earlier.Servers)
}

// Version is one state of the config. Its Hash is empty if there is no file yet.
type Version struct {
	Hash config.Hash
	// Unmarked is the hash without our mark.
	Unmarked config.Hash
	Layout   config.Layout
	// Stage is by the keys' names, or as a supervisor reports it.
	Stage config.Stage
	// File is nil under a supervisor, which does not hand out the keys.
	File *config.Config
}

// VersionOf describes a file.
func VersionOf(file *config.Config) Version {
	return Version{
		Hash:     file.Hash(),
		Unmarked: file.Unmarked().Hash(),
		Layout:   file.Layout,
		Stage:    file.Layout.Stage(),
		File:     file,
	}
}

// Fingerprint is empty unless the file has the key.
func (v Version) Fingerprint(key config.Key) string {
	if v.File == nil {
		return ""
	}
	return v.File.Material(key).Fingerprint()
}

// Copy is a copy of the config, or a k3s or RKE2 node.
type Copy struct {
	ID, Host, Path string
	// RealPath is the file behind any links, where that is known.
	RealPath string
	Version
	Written time.Time
	// Vault is set on a copy that no server reads, but from which theirs are handed out.
	Vault bool
	// Readers are the processes on its host that were started with it.
	Readers []location.Reader
	// Owner is a tool or controller that the copy says writes it.
	Owner *location.Owner
	// ServerURL is the --apiserver that was given in the same position.
	ServerURL string
	// NeedsRestart is set on a node that is known not to have the file yet.
	NeedsRestart bool
	// RestartsLast is set on a node that has the file, and may not start while a peer lacks it.
	RestartsLast bool
	// EtcdOnly nodes run no API server.
	EtcdOnly bool
}

// ThisRun is what the run has done and learnt so far. None of it outlives the process.
type ThisRun struct {
	FirstServers apiservers.Survey
	// BeforeRestore are the servers that ran when etcd last went back.
	BeforeRestore apiservers.Survey
	// Expected is what each copy holds unless someone else has changed it.
	Expected []config.Hash
	Edits    []Change
	// Announced is the edit that the key copy was last renewed for. Its random key must not be drawn again.
	Announced *Change
	// HandedOut are the IDs of the copies that got the config unchanged.
	HandedOut []string
	// Unrecorded is set until the journal has the outcome of the last edit.
	Unrecorded bool
	// Reload is the one that the servers have yet to recover from. Reloaded are the copies tried since the last edit.
	Reload   *Reload
	Reloaded []string
	Probes   *Probes

	Rewrite             *Rewritten
	ReadBack, EtcdCount *Reading
	// Census is the look at every resource with which a run without a config begins.
	Census *Reading
	// ByServer has the readings that were each made through one server alone.
	ByServer     []Reading
	Examinations []Examination
	// Rewrites and Readings bound the repeats.
	Rewrites, Readings int
	// Proof is nil while the rewrite is still to be made or judged.
	Proof *Proof

	// Approved is the plan that the user agreed to. Unshadows counts the rounds of that action.
	Approved  *Approve
	Unshadows int

	WaitingSince time.Time
	// Log has every outcome, for the report.
	Log []Outcome
}

// Probes has a result for each server that was reached at that moment.
type Probes struct {
	Moment
	Results []apiservers.Probed
}

// Rewritten is the outcome of a rewrite that began at Moment.
type Rewritten struct {
	Moment
	Layout    config.Layout
	Resources []schema.GroupResource
	// Listed objects were either Changed, Unchanged, Deleted meanwhile, or among the Failures.
	Listed, Changed, Unchanged, Deleted int
	Failures                            []Failure
	// Unlisted says how etcd could hold covered objects that no list shows.
	Unlisted  []string
	Took      time.Duration
	Completed bool
}

// Examination is what a config makes of a snapshot's bytes, or of etcd's at Moment.
type Examination struct {
	Moment
	Snapshot string
	Config   config.Hash
	decrypt.Examination
}

// Proof is the verdict on a rewrite.
type Proof struct {
	// Doubt is why it is not verified. Without one, How lists the evidence.
	Doubt   string
	How     []string
	Key     config.Key
	Servers []Verdict
}
