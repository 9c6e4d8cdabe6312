// Package offline reads an etcd snapshot with no cluster: which keys it needs, and its Secrets.
package offline

import (
	"context"
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/internal/agefile"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/etcdsnapshot"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/keycopy"
)

// Keys are what the user gave to open a snapshot with.
type Keys struct {
	// Configs are the copies of the config, and Others its backups and the user's own files.
	Configs, Others []backups.Source
	Identities      agefile.Identities
}

func (k Keys) given() bool { return len(k.Configs)+len(k.Others)+len(k.Identities) > 0 }

// KeyCopy is the state of the encrypted copy of the config that a snapshot carries.
type KeyCopy string

// The states.
const (
	KeyCopyAbsent KeyCopy = "absent"
	// KeyCopyLocked is a copy that no identity opens.
	KeyCopyLocked KeyCopy = "locked"
	KeyCopyOpened KeyCopy = "opened"
)

// keyring is the user's keys together with those that the snapshot carries.
type keyring struct {
	Keys
	carried keycopy.Found
}

func (k Keys) withCarried(ctx context.Context, snapshot *etcdsnapshot.File) (keyring, error) {
	carried, err := keycopy.Find(ctx, snapshot, k.Identities)
	return keyring{Keys: k, carried: carried}, err
}

func (k keyring) candidates() []decrypt.Candidate {
	var all []decrypt.Candidate
	for _, source := range k.Configs {
		all = append(all, decrypt.CandidatesOf(source.Name, source.Keys)...)
	}
	all = append(all, k.carried.Candidates()...)
	for _, source := range k.Others {
		all = append(all, decrypt.CandidatesOf(source.Name, source.Keys)...)
	}
	return all
}

func (k keyring) keyCopy() KeyCopy {
	switch {
	case len(k.carried.Configs) > 0:
		return KeyCopyOpened
	case k.carried.Exists():
		return KeyCopyLocked
	}
	return KeyCopyAbsent
}

// whereElse names the likeliest place of the keys that were not found.
func (k keyring) whereElse() problem.Advice {
	locked := slices.IndexFunc(k.Others, func(source backups.Source) bool { return source.Locked })
	switch {
	case k.keyCopy() == KeyCopyLocked && k.Identities == nil:
		return problem.Sayf("pass --identity: the snapshot carries its keys, encrypted with age")
	case k.keyCopy() == KeyCopyLocked:
		return problem.Sayf("pass another --identity: the snapshot carries its keys, but this one does not open them")
	case locked >= 0:
		return problem.Sayf("pass the --identity that opens the backup %s", k.Others[locked].Name)
	case k.keyCopy() == KeyCopyAbsent && len(k.Configs) == 0:
		return problem.Sayf(
			"pass --encryption-config, or backups as --backup-dir: the snapshot does not carry its keys")
	}
	return problem.Sayf("look for a config or a backup from the time of the snapshot")
}
