package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/location"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

// configCopy is a location, and what it held when it was last read.
type configCopy struct {
	location.Location
	location.Traits
	stored  location.Copy
	version rotation.Version
	// sealed is set on an age file.
	sealed bool
	// saved is the version that this run last made an encrypted backup of.
	saved config.Hash
}

func (c *configCopy) observed() rotation.Copy {
	return rotation.Copy{
		ID: c.String(), Host: c.Host(), Path: c.Path(), Vault: c.Vault, Version: c.version,
		RealPath: c.stored.RealPath, Written: c.stored.Written, Readers: c.stored.Readers, Owner: c.stored.Owner,
	}
}

// Locations are those of the copies.
func (s *Store) Locations() (all []location.Location) {
	for _, c := range s.copies {
		all = append(all, c.Location)
	}
	return all
}

// Missing are the copies that were found through the servers, and that their nodes lack.
func (s *Store) Missing() (missing []string) {
	for _, c := range s.copies {
		if c.version.Hash == "" {
			missing = append(missing, c.String())
		}
	}
	return missing
}

func (s *Store) observeCopies(ctx context.Context, reread bool, into *rotation.Observation) (err error) {
	// Status shows a node that lacks the file, beside the others.
	hidesMissing := s.goal.Command == "" && s.auto
	mayBeMissing := hidesMissing || s.goal.Command == rotation.Enable || s.goal.Command == rotation.Recover
	into.Copies, into.Uneditable = nil, nil
	for i, c := range s.copies {
		if reread {
			if err := s.read(ctx, c, mayBeMissing); err != nil {
				return err
			}
		}
		if hidesMissing && c.version.Hash == "" {
			continue
		}
		observed := c.observed()
		if len(s.servers.URLs) == len(s.copies) {
			observed.ServerURL = s.servers.URLs[i]
		}
		into.Copies = append(into.Copies, observed)
		into.Uneditable = cmp.Or(into.Uneditable, location.CheckWritable(c.Location, c.Path(), c.stored.RealPath))
		if c.sealed {
			into.Uneditable = backups.RefuseSealed(c.String())
		}
	}
	if reread {
		s.readKeyCopy(ctx)
	}
	into.KeyCopy = s.keyCopy.KeyCopy
	into.Joining, err = s.observeJoining(ctx, reread)
	return err
}

// ErrInvalid is in the chain of the error for a config that an API server would reject.
var ErrInvalid = errors.New("cannot be used")

func (s *Store) read(ctx context.Context, c *configCopy, mayBeMissing bool) error {
	stored, err := c.Read(ctx)
	switch missing := problem.Failf("%s does not exist", c); {
	case errors.Is(err, fs.ErrNotExist) && mayBeMissing:
		c.stored, c.version = stored, rotation.VersionOf(&config.Config{})
		return nil
	case errors.Is(err, fs.ErrNotExist) && c.OnNode:
		return missing.Then("kubeadm does not copy it to a node; to give it to this one", problem.Plugin("enable"))
	case errors.Is(err, fs.ErrNotExist) && s.cluster == nil:
		return missing
	case errors.Is(err, fs.ErrNotExist):
		return missing.Hintf("give the API server's --encryption-provider-config").
			Then("if it never had one, turn encryption on", problem.Plugin("enable"))
	case err != nil:
		return fmt.Errorf("cannot read %s: %w", c, err)
	}
	text, sealed, err := backups.Unseal(c.String(), stored.Data, s.identities)
	if err != nil {
		return err
	}
	file, err := config.Parse(text)
	if err != nil {
		return problem.Failf("%s %w, and an API server that starts with it exits: %w", c, ErrInvalid, err).
			Hintf("restart no API server until it is mended; another node's copy or the newest backup may do")
	}
	c.stored, c.sealed, c.version = stored, sealed, rotation.VersionOf(file)
	return nil
}

func (s *Store) writeCopies(
	ctx context.Context, facts rotation.Facts, change rotation.Change, renew func() error,
) (outcome rotation.Outcome, err error) {
	outcome.Written = change.To
	if err := s.Remember(ctx); err != nil {
		return outcome, err
	}
	for _, c := range s.copies {
		if !change.IsFor(c.observed()) || c.version.Hash == outcome.Written.Hash {
			continue
		}
		if err := renew(); err != nil {
			return outcome, err
		}
		if err := s.replace(ctx, c, change.From.File, outcome.Written.File, &outcome); err != nil {
			return outcome, err
		}
		outcome.Written, outcome.Changed = c.version, append(outcome.Changed, c.String())
	}
	// A vault may have laid the text out anew, and the key copy then still has the same keys.
	if s.keyCopy.Of == change.To.Unmarked && facts.KeyCopy.Wanted {
		s.keyCopy.holds(outcome.Written)
	}
	return outcome, nil
}

// replace backs up one copy, swaps in next, and reads it back.
func (s *Store) replace(
	ctx context.Context, c *configCopy, previous, next *config.Config, outcome *rotation.Outcome,
) error {
	s.reporter.Start("Writing " + c.String())
	target := c.Location
	if s.recipients.Keys != nil {
		target = location.WithoutPlainBackup(target)
	} else if archive, err := location.ArchiveOf(target); err == nil && s.reporter.IsNew("work tree of "+c.String()) {
		if tree, _ := archive.WorkTree(ctx); tree != "" {
			s.reporter.Warnf("the backups of %s hold keys in plaintext, and land in the git work tree %s: "+
				"pass --backup-recipient, or a --backup-dir outside it", c, tree)
		}
	}
	// The next version is saved too, so that a new key is never only in the config.
	saved, err := s.saveEncrypted(ctx, c, previous, next)
	if err == nil {
		var backup string
		if backup, err = target.Replace(ctx, previous.Bytes(), next.Bytes()); backup != "" {
			saved = append(saved, backup)
		}
	}
	outcome.Saved = append(outcome.Saved, saved...)
	switch {
	case errors.Is(err, location.ErrDamaged):
		return fmt.Errorf("writing %s: %w", c, err)
	case err != nil && !errors.Is(err, location.ErrChanged):
		return problem.Failf("writing %s: %w", c, err).Hintf("once that is mended, the same command finishes the step")
	}
	// Reading back also passes a file that was just written under another of its names.
	if err := s.read(ctx, c, false); err != nil {
		return err
	}
	if c.version.Hash != next.Hash() && (err != nil || !c.Vault || !c.version.File.SameKeysAs(next)) {
		return location.ChangedMeanwhile(c.String())
	}
	return nil
}
