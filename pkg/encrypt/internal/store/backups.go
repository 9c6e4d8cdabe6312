package store

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/kubectl-secrets/kubectl-secrets/internal/agefile"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/cluster"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/keycopy"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/location"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

// ReadRecipients learns whom the backups are encrypted to. Backup replaces those that are remembered.
func (s *Store) ReadRecipients(ctx context.Context) (err error) {
	read := backups.ReadRecipients
	if s.goal.Command == rotation.Backup {
		read = backups.ReplaceRecipients
	}
	s.recipients, err = read(ctx, s.Locations(), s.given)
	return err
}

// DroppedRecipients are the remembered ones that Backup replaces.
func (s *Store) DroppedRecipients() []string { return s.recipients.Dropped }

// CheckRemembers refuses a copy that has no place for its recipients.
func (s *Store) CheckRemembers() error {
	for _, c := range s.copies {
		if _, err := location.RecipientListOf(c.Location); err != nil {
			return problem.Failf("the recipients of %s cannot be remembered: %w", c, err)
		}
		if c.sealed {
			return backups.RefuseSealed(c.String())
		}
	}
	return nil
}

// Recipients is nil if backups are plaintext.
func (s *Store) Recipients() agefile.Recipients { return s.recipients.Keys }

// Remember stores the recipients beside each copy, so that later runs encrypt their backups too.
func (s *Store) Remember(ctx context.Context) error {
	if s.goal.Command == rotation.Backup {
		s.recipients.SetInCluster(s.keyCopy.Wanted, s.Locations())
	}
	return s.recipients.Remember(ctx)
}

func (s *Store) saveEncrypted(
	ctx context.Context, c *configCopy, versions ...*config.Config,
) (saved []string, err error) {
	for _, version := range versions {
		if s.recipients.Keys == nil || version.Hash() == "" || c.saved == version.Hash() {
			continue
		}
		name, err := backups.SaveEncrypted(ctx, c.Location, s.recipients.Keys, version)
		if err != nil {
			return saved, err
		}
		saved, c.saved = append(saved, name), version.Hash()
	}
	return saved, nil
}

// Backups returns the copies' backups, the oldest first, and an error for each copy whose own it could not list.
func (s *Store) Backups(ctx context.Context) ([]backups.Stored, []error) {
	return backups.List(ctx, s.Locations(), s.identities, func(text string) { s.reporter.Warnf("%s", text) })
}

// keyCopy is the encrypted copy of the config in the cluster, as it was last read or written.
type keyCopy struct {
	rotation.KeyCopy
	stored keycopy.Copy
	// sealed is what this run wrote into it.
	sealed *config.Config
}

func (k *keyCopy) holds(v rotation.Version) { k.Of = v.Unmarked }

// KeyCopyKind returns the kind of object that can hold the key copy, if the config leaves one in plaintext.
func (s *Store) KeyCopyKind(more ...config.Layout) (keycopy.Kind, bool) {
	for _, c := range s.copies {
		more = append(more, c.version.Layout)
	}
	return keycopy.Choose(more...)
}

// readKeyCopy counts a copy that it cannot read as absent, unless the recipients' list says that there is one.
func (s *Store) readKeyCopy(ctx context.Context) {
	if s.cluster == nil || len(s.copies) == 0 || !s.goal.Edits() && s.goal.Command != rotation.Backup {
		return
	}
	// What was sealed ahead of an edit is in an object that the edited config leaves in plaintext too.
	kind, possible := s.KeyCopyKind(cmp.Or(s.keyCopy.sealed, &config.Config{}).Layout)
	before, k := s.keyCopy, keyCopy{sealed: s.keyCopy.sealed}
	k.Wanted = s.recipients.InCluster
	if s.goal.Command == rotation.Backup {
		k.Wanted = possible
	}
	if possible {
		k.stored, k.Obstacle = keycopy.Read(ctx, s.cluster.Clients.Dynamic, kind)
		k.Wanted, k.Fingerprints = k.Wanted || k.stored.Exists(), k.stored.Fingerprints
	} else {
		k.Obstacle = errEncryptsEverything
	}
	if k.stored.Exists() && s.recipients.Keys == nil {
		k.Obstacle = problem.Failf("there is one in the %s, but no recipients are remembered beside the config", kind).
			Then("name them again", problem.Plugin("backup", "--backup-recipient", "KEY"))
	}
	if k.sealed != nil && k.stored.IsCurrent(s.recipients.Keys, k.sealed) {
		k.Of = before.Of
	}
	for _, c := range s.copies {
		if k.Of == "" && k.stored.Exists() && k.stored.IsCurrent(s.recipients.Keys, c.version.File.Unmarked()) {
			k.holds(c.version)
		}
	}
	s.keyCopy = k
}

var errEncryptsEverything = problem.Failf("the config encrypts every kind of object that could hold it").
	Then("keep the config on this machine in its place", problem.Plugin("backup", "--to", "FILE"))

// SaveKeyCopy seals a version, and stores it in the cluster.
func (s *Store) SaveKeyCopy(ctx context.Context, v rotation.Version) (err error) {
	s.reporter.Start("Renewing the encrypted copy of the config in the cluster")
	kind, possible := s.KeyCopyKind(v.Layout)
	if err = errEncryptsEverything; possible {
		s.keyCopy.stored, err = keycopy.Write(ctx, s.cluster.Clients.Dynamic, kind, s.recipients.Keys,
			v.File.Unmarked())
	}
	if err != nil {
		return problem.Refusef(
			"the encrypted copy of the config in the cluster was not renewed, so no new key may write: %w", err)
	}
	s.keyCopy.sealed, s.keyCopy.Fingerprints = v.File.Unmarked(), s.keyCopy.stored.Fingerprints
	s.keyCopy.holds(v)
	return nil
}

// KeyCopy is the copy in the cluster, as it was last read or written.
func (s *Store) KeyCopy() keycopy.Copy { return s.keyCopy.stored }

// ReadKeyCopy finds the copy without a config. It is false if the user may not read it.
func ReadKeyCopy(ctx context.Context, api *cluster.Cluster) (_ keycopy.Copy, known bool) {
	ctx, cancel := context.WithTimeout(ctx, cluster.BestEffortTimeout)
	defer cancel()
	found, failures := make([]keycopy.Copy, len(keycopy.Kinds)), make([]error, len(keycopy.Kinds))
	var reading sync.WaitGroup
	for i, kind := range keycopy.Kinds {
		reading.Go(func() { found[i], failures[i] = keycopy.Read(ctx, api.Clients.Dynamic, kind) })
	}
	reading.Wait()
	// The copy moves when the config starts or stops encrypting its kind, and the old one stays behind.
	slices.Reverse(found)
	newest := slices.MaxFunc(found, func(a, b keycopy.Copy) int { return a.Written.Compare(b.Written) })
	return newest, newest.Exists() || failures[0] == nil
}
