package encrypt

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

// The terms of a report.
type (
	// Stage is where a rotation stands, by k3s's names.
	Stage = config.Stage
	// Provider is aescbc, aesgcm, secretbox, kms-v1, kms-v2 or identity.
	Provider = config.Provider
	// Command is one of the plugin's commands for encryption at rest.
	Command = rotation.Command
	// Server is how one API server stands against the config, or else against the others.
	Server = rotation.Verdict
	// Failure is an object that was not rewritten or read or, without a name, a resource that was not listed.
	Failure = rotation.Failure
)

// The stages, in order.
const (
	StageUnknown  Stage = "unknown"
	StageStart          = config.StageStart
	StagePrepare        = config.StagePrepare
	StageRotate         = config.StageRotate
	StageActive         = config.StageActive
	StageFinished       = config.StageFinished
)

// The commands that change the config.
const (
	CommandPrepare    = rotation.Prepare
	CommandRotate     = rotation.Rotate
	CommandReencrypt  = rotation.Reencrypt
	CommandRotateKeys = rotation.RotateKeys
	CommandEnable     = rotation.Enable
	CommandDisable    = rotation.Disable
	CommandRecover    = rotation.Recover
)

// The states of a Server, and the surest evidence for one. All but ServerCurrent hold up a rotation.
const (
	ServerCurrent     = rotation.Current
	ServerDiffers     = rotation.Differs
	ServerUnknown     = rotation.Unknown
	ServerUnreachable = rotation.Unreachable
	ServerDown        = rotation.Down
	ByHash            = rotation.ByHash
)

// Key is a key, a KMS provider or identity in the config.
type Key struct {
	Name     string   `json:"name"`
	Provider Provider `json:"provider"`
	// Active keys write; the others only read.
	Active bool `json:"active"`
	// Created is known for generated keys, and for those that a recorded run brought in.
	Created time.Time `json:"created,omitzero"`
	// Fingerprint is the first 16 digits of the SHA-256 of a local key's bytes, or the hash of a KMS v2 key's ID.
	Fingerprint string `json:"fingerprint,omitempty"`
}

// Edit is one change of the config, made or, in a dry run, planned.
type Edit struct {
	Summary string `json:"summary"`
	// From and To are the config's hashes.
	From string `json:"from"`
	To   string `json:"to"`
}

// Report is the record of a run, for the operator and for an auditor.
type Report struct {
	Command    Command   `json:"command"`
	DryRun     bool      `json:"dryRun"`
	Cluster    string    `json:"cluster"`
	User       string    `json:"user"`
	StartedAt  time.Time `json:"startedAt"`
	FinishedAt time.Time `json:"finishedAt"`
	// Version is Options.Version. ClusterUID is that of the namespace kube-system.
	Version       string `json:"version"`
	ServerVersion string `json:"serverVersion"`
	ClusterUID    string `json:"clusterUid"`

	// Stage, ConfigHash, ActiveKey and Keys are as the run left them, or would have.
	Stage       Stage    `json:"stage"`
	ConfigHash  string   `json:"configHash"`
	ActiveKey   string   `json:"activeKey"`
	Keys        []Key    `json:"keys"`
	NewKey      string   `json:"newKey"`
	RetiredKeys []string `json:"retiredKeys"`
	// Retired are the RetiredKeys with their fingerprints.
	Retired []Key    `json:"retired"`
	Edits   []Edit   `json:"edits"`
	Backups []string `json:"backups"`
	Servers []Server `json:"servers"`

	// HandedOut are the copies that got the config unchanged: those that were missing, and those of nodes that join.
	HandedOut []string `json:"handedOut,omitempty"`
	// PathForJoining is set by Enable on kubeadm. A node needs the config there before it joins.
	PathForJoining string `json:"pathForJoining,omitempty"`

	// Resources is empty if the run made no pass.
	Resources []string `json:"resources"`
	Total     int      `json:"total"`
	// Rewritten objects got a new resourceVersion between the list and the patch's reply.
	Rewritten   int       `json:"rewritten"`
	Unchanged   int       `json:"unchanged"`
	Deleted     int       `json:"deleted"`
	Failed      []Failure `json:"failed"`
	PassSeconds float64   `json:"passSeconds"`
	// PassCompleted is false if the pass stopped early; Total then counts what had been listed.
	PassCompleted bool `json:"passCompleted"`
	// KMSKeyIDs has the hash of each KMS v2 provider's key ID.
	KMSKeyIDs map[string]string `json:"kmsKeyIds,omitempty"`

	// Verified means that every object is proven to be under ActiveKey; Verification says how.
	Verified     bool     `json:"verified"`
	Verification []string `json:"verification"`

	// PlaintextInHistory means that objects were encrypted whose earlier, plain values stay in etcd until it is
	// defragmented.
	PlaintextInHistory bool `json:"plaintextInHistory,omitempty"`

	// Loaded means that every server was seen to have loaded the config as the run left it.
	Loaded bool `json:"loaded"`
	// Supervisor is the k3s or RKE2 server that was asked, and RestartOrder those that still need a restart.
	Supervisor   string   `json:"supervisor,omitempty"`
	RestartOrder []string `json:"restartOrder,omitempty"`
	// KeyCopy is the object in the cluster that has this config, encrypted, if there is one.
	KeyCopy string `json:"keyCopy,omitempty"`
	// EncryptsBackups is set if recipients were given or remembered.
	EncryptsBackups bool `json:"-"`
	// Next is the command that carries the rotation on, if any.
	Next  Command `json:"next"`
	Error string  `json:"error,omitempty"`

	unmarked string
}

func newReport(command Command, host string, options Options) *Report {
	return &Report{
		Command:      command,
		DryRun:       options.DryRun,
		Cluster:      host,
		StartedAt:    now(),
		Stage:        StageUnknown,
		Version:      options.Version,
		Keys:         []Key{},
		RetiredKeys:  []string{},
		Retired:      []Key{},
		Edits:        []Edit{},
		Backups:      []string{},
		Servers:      []Server{},
		Resources:    []string{},
		Failed:       []Failure{},
		Verification: []string{},
	}
}

func (r *Report) finish(err error) { r.FinishedAt, r.Error = now(), textOf(err) }

// enter renders the facts. The report is never read back as state.
func (r *Report) enter(goal rotation.Goal, facts rotation.Facts, done rotation.Done, err error) {
	r.Loaded, r.RestartOrder, r.HandedOut = done.Loaded, done.RestartOrder, facts.Run.HandedOut
	r.enterChanges(facts.Run.Edits)
	for _, outcome := range facts.Run.Log {
		r.Backups = append(r.Backups, outcome.Saved...)
		if outcome.Rewritten != nil {
			r.enterRewrite(*outcome.Rewritten)
			r.KMSKeyIDs, _ = rotation.AgreedKMSKeys(facts.Servers)
		}
	}
	if read := facts.Run.ReadBack; read != nil && err != nil {
		r.Failed = append(r.Failed, read.Failures...)
	}
	servers := rotation.StandingOf(goal, facts).Verdicts
	refusal, _ := errors.AsType[rotation.Refuse](err)
	if proof := facts.Run.Proof; proof != nil && proof.Doubt == "" && refusal.Cause != rotation.Unreadable {
		r.Verified, r.Verification, r.ActiveKey = true, proof.How, proof.Key.Name
		removed := slices.ContainsFunc(facts.Run.Edits, func(c rotation.Change) bool { return c.Removed() != nil })
		servers = sinceProof(proof.Servers, servers, removed, done.Loaded)
	}
	r.Servers = append(r.Servers, servers...)
	for _, server := range slices.Concat(facts.Run.FirstServers.Reached(), facts.Servers.Reached()) {
		r.ServerVersion = cmp.Or(server.Version, r.ServerVersion)
	}
	at, _ := rotation.Locate(goal, facts)
	r.enterPosition(at, facts.Journal)
	if _, _, stillWrites := facts.StillWriting(); !goal.DryRun && (stillWrites || rotation.LacksWantedKey(goal, at)) {
		r.Next = CommandRotateKeys
	}
	onlyMended := facts.Traits.EditsManifests && len(r.Edits)+r.Rewritten == 0
	r.PlaintextInHistory = goal.Command == CommandEnable && facts.Run.Rewrite != nil && !onlyMended ||
		facts.EncryptedPlaintext()
	if at.Layout == nil && r.Verified {
		key := facts.Run.Proof.Key
		r.Keys = []Key{{Name: key.Name, Provider: key.Provider, Active: true}}
	}
	addKMSKeyIDs(r.Keys, r.KMSKeyIDs)
}

// sinceProof keeps the servers as they were when the rewrite was proven, unless the config has lost a key since.
func sinceProof(proven, latest []Server, removed, loaded bool) []Server {
	if removed && loaded {
		return latest
	}
	proven = slices.Clone(proven)
	for i := 0; removed && i < len(proven); i++ {
		proven[i].State, proven[i].Detail = ServerDiffers, "it was not seen to load the config without the retired keys"
	}
	return proven
}

func (r *Report) enterChanges(changes []rotation.Change) {
	for _, c := range changes {
		r.Edits = append(r.Edits, Edit{Summary: c.Summary(), From: string(c.From.Hash), To: string(c.To.Hash)})
		for _, key := range c.Added() {
			r.NewKey = key.Name
		}
		for _, key := range c.Retired() {
			r.Retired = append(r.Retired,
				Key{Name: key.Name, Provider: key.Provider, Fingerprint: c.From.Fingerprint(key)})
			if !slices.Contains(r.RetiredKeys, key.Name) {
				r.RetiredKeys = append(r.RetiredKeys, key.Name)
			}
		}
	}
}

func (r *Report) enterPosition(at rotation.Position, journal lock.Journal) {
	if at.Layout == nil {
		return
	}
	r.Stage, r.ActiveKey, r.Keys, r.Next = at.Stage, at.Layout.Writer().Name, keysOf(at, journal), at.Next(journal)
	r.ConfigHash, r.unmarked = string(at.Hash), string(at.Unmarked)
	if r.Command == CommandDisable || at.Phase == lock.Rewritten {
		r.Next = ""
	}
}

// enterRewrite adds a repeated rewrite to the first.
func (r *Report) enterRewrite(pass rotation.Rewritten) {
	current := pass.Changed + pass.Unchanged
	r.Rewritten = min(r.Rewritten+pass.Changed, current)
	r.Total, r.Unchanged, r.Deleted, r.Failed = pass.Listed, current-r.Rewritten, pass.Deleted, append(
		[]Failure{},
		pass.Failures...)
	r.PassSeconds, r.PassCompleted = r.PassSeconds+pass.Took.Round(time.Millisecond).Seconds(), pass.Completed
	r.Resources = []string{}
	for _, resource := range pass.Resources {
		r.Resources = append(r.Resources, resource.String())
	}
}

func keysOf(at rotation.Position, journal lock.Journal) []Key {
	keys := []Key{}
	for _, key := range at.Layout.Keys() {
		created, _ := at.Created(key, journal)
		keys = append(keys, Key{
			Name: key.Name, Provider: key.Provider, Active: slices.Contains(at.Layout.Writers(), key),
			Created: created.UTC().Truncate(time.Second), Fingerprint: at.Fingerprint(key),
		})
	}
	return keys
}

// addKMSKeyIDs gives each KMS v2 provider the hash of its key ID as a fingerprint.
func addKMSKeyIDs(keys []Key, ids map[string]string) {
	for i, key := range keys {
		if key.Provider == config.KMSv2 {
			keys[i].Fingerprint = ids[key.Name]
		}
	}
}
