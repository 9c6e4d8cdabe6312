package rotation

import (
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
)

// Action is what Decide chooses: one of the types in this file.
type Action interface{ isAction() }

// These can take a key away, so each has a Permit.
type (
	// Write stores the journal, and then gives the changed config to the copies.
	Write struct {
		Change  Change
		Journal lock.Journal
		Permit  Permit
	}
	// HandOut gives the config, unchanged, to the copy with that ID.
	HandOut struct {
		To      string
		Version Version
		Permit  Permit
	}
	// SaveKeyCopy replaces the encrypted copy of the config in the cluster.
	SaveKeyCopy struct {
		Version Version
		Permit  Permit
		// before is the edit that waits for it, if one does.
		before *Change
	}
	// Reload has a copy's server load it, as a rule by a restart.
	Reload struct {
		Copy   Copy
		Permit Permit
		before apiservers.Survey
		// current is how many servers had the config before.
		current int
	}
	// DeleteBackups deletes the backups of these names.
	DeleteBackups struct {
		Names  []string
		Permit Permit
	}
)

// These take nothing away.
type (
	// Approve shows one of its plans, asks the user unless it is a dry run, and takes the Lease.
	Approve struct {
		Recovery *RecoveryPlan
		Pruning  []backups.Verdict
	}
	// Record stores the journal.
	Record struct {
		Journal lock.Journal
		Proof   *Proof
	}
	// Wait lets a moment pass.
	Wait struct {
		For string
		// Advice is what the user has to do meanwhile.
		Advice []problem.Advice
	}
	// Probe writes a Secret through each server.
	Probe struct{}
	// Rewrite patches every object that the layout covers.
	Rewrite struct {
		Layout config.Layout
		// Again says why the last rewrite was not enough.
		Again string
	}
	// ReadBack gets every object that the layout covers, and counts the keys that this takes.
	// Of the other resources it gets a sample or, with Everything, all objects.
	ReadBack struct {
		Layout     config.Layout
		Through    apiservers.Survey
		Everything bool
		// Alone keeps the requests to the one server in Through, even behind a load balancer.
		Alone bool
	}
	// CountInEtcd counts everything in etcd by key.
	CountInEtcd struct{ Layout config.Layout }
	// Examine decrypts everything in a snapshot or, without one, in etcd.
	Examine struct {
		Snapshot   string
		Config     *config.Config
		Candidates []decrypt.Candidate
	}
	// Unshadow encrypts objects again in etcd, each with the key that it had.
	Unshadow struct {
		Config  *config.Config
		Objects []decrypt.Finding
	}
)

// These end the run.
type (
	// Done ends it well.
	Done struct {
		// Loaded means that every server is proven to have the config.
		Loaded bool
		// RestartOrder has the k3s or RKE2 nodes that the user must restart.
		RestartOrder    []string
		Notes, Warnings []problem.Advice
		Recovered       Recovered
	}
	// Refuse ends it with an error.
	Refuse struct {
		Cause Cause
		Err   error
		// Objects are those that stay unreadable after a recovery.
		Objects []string
	}
)

func (Write) isAction()         {}
func (HandOut) isAction()       {}
func (SaveKeyCopy) isAction()   {}
func (Reload) isAction()        {}
func (DeleteBackups) isAction() {}
func (Approve) isAction()       {}
func (Record) isAction()        {}
func (Wait) isAction()          {}
func (Probe) isAction()         {}
func (Rewrite) isAction()       {}
func (ReadBack) isAction()      {}
func (CountInEtcd) isAction()   {}
func (Examine) isAction()       {}
func (Unshadow) isAction()      {}
func (Done) isAction()          {}
func (Refuse) isAction()        {}

func (r Refuse) Error() string { return r.Err.Error() }
func (r Refuse) Unwrap() error { return r.Err }

func refuse(cause Cause, err error) Refuse { return Refuse{Cause: cause, Err: err} }

// Cause says what the user must do about a refusal.
type Cause int

const (
	// BadRequest cannot work as it was given.
	BadRequest Cause = iota
	// Interrupted takes another command, which finishes its edit.
	Interrupted
	// CopiesDiffer takes making them equal by hand.
	CopiesDiffer
	// ServersLag takes getting the servers up, and onto the config that we wrote.
	ServersLag
	// ForeignConfig is a config that some server runs, and that we do not know.
	ForeignConfig
	// Unproven takes more access, or the user's word.
	Unproven
	// Unreadable takes putting a key back.
	Unreadable
	// StaleCache takes a restart of servers that outlived a restore of etcd.
	StaleCache
	// Unsteady takes only running the command again.
	Unsteady
)

// Outcome is what an action found. Each action fills in its own fields, also when it fails halfway.
type Outcome struct {
	Written Version
	// Saved are the backups that were made, Changed the copies that were written, and Deleted the backups that went.
	Saved, Changed, Deleted []string
	Probes                  []apiservers.Probed
	Rewritten               *Rewritten
	Reading                 Reading
	Examination             decrypt.Examination
}
