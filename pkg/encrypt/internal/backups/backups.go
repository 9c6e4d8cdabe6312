// Package backups finds the keys in a config's backups and in the user's own files, and decides
// which backups may go.
package backups

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/agefile"
	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/location"
)

// Stored is a backup in the place where a copy keeps them.
type Stored struct {
	Source
	backup  location.Backup
	archive location.Archive
}

// Remove deletes the backup.
func (s Stored) Remove(ctx context.Context) error { return s.archive.RemoveBackup(ctx, s.backup) }

// List returns the copies' backups, the oldest first, and an error for each copy whose backups
// it could not list. Copies may share a folder, so it lists each backup once.
func List(
	ctx context.Context, copies []location.Location, identities agefile.Identities, warn func(string),
) (all []Stored, unlisted []error) {
	for _, c := range copies {
		var found []location.Backup
		archive, err := location.ArchiveOf(c)
		if err == nil {
			found, err = archive.Backups(ctx)
		}
		if err != nil {
			unlisted = append(unlisted, fmt.Errorf("the backups of %s were not listed: %w", c, err))
		}
		if err != nil && !errors.Is(err, location.ErrNoArchive) {
			warn(unlisted[len(unlisted)-1].Error())
		}
		for _, backup := range found {
			if !slices.ContainsFunc(all, func(s Stored) bool { return s.Name == backup.Name }) {
				source := OpenSource(backup.Name, backup.Data, identities)
				source.Taken = backup.Taken
				all = append(all, Stored{Source: source, backup: backup, archive: archive})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b Stored) int { return a.Taken.Compare(b.Taken) })
	return all, unlisted
}

// SaveEncrypted stores a version of a copy as an age file among its backups.
func SaveEncrypted(
	ctx context.Context, l location.Location, recipients agefile.Recipients, version *config.Config,
) (name string, err error) {
	archive, err := location.ArchiveOf(l)
	if err != nil {
		return "", err
	}
	sealed, err := recipients.Encrypt(version.Bytes())
	if err != nil {
		return "", err
	}
	name, err = archive.SaveEncrypted(ctx, sealed)
	if err != nil {
		return "", fmt.Errorf("backing up: %w", err)
	}
	return name, nil
}

// Encrypt replaces a plaintext backup with an age file of the same date. The plaintext goes only
// after an identity has opened the stored file. It may be run again after an interruption.
func (s Stored) Encrypt(
	ctx context.Context, recipients agefile.Recipients, identities agefile.Identities,
) (name string, err error) {
	opens := func(sealed []byte) bool {
		plain, err := identities.Decrypt(sealed)
		return err == nil && bytes.Equal(plain, s.backup.Data)
	}
	sealed, err := recipients.Encrypt(s.backup.Data)
	if err != nil {
		return "", err
	}
	if !opens(sealed) {
		return "", problem.Refusef("no --identity opens what is encrypted to the recipients, so %s stays", s.Name)
	}
	twin, err := s.archive.SaveTwin(ctx, s.backup, sealed)
	if err != nil {
		return "", fmt.Errorf("encrypting %s: %w", s.Name, err)
	}
	if !opens(twin.Data) {
		return "", problem.Refusef("%s does not open to the same text, so %s stays", twin.Name, s.Name).
			Hintf("an earlier run may have encrypted it to other recipients")
	}
	return twin.Name, s.Remove(ctx)
}

// Summary is what may be shown of a backup.
type Summary struct {
	Name      string    `json:"name"`
	Taken     time.Time `json:"taken"`
	Encrypted bool      `json:"encrypted"`
	// Keys is nil if the backup could not be opened.
	Keys []Key `json:"keys"`
}

// Key is a key or a KMS provider in a backup.
type Key struct {
	Name        string          `json:"name"`
	Provider    config.Provider `json:"provider"`
	Fingerprint string          `json:"fingerprint,omitempty"`
}

func keyOf(m config.Material) Key {
	return Key{Name: m.Key.Name, Provider: m.Key.Provider, Fingerprint: m.Fingerprint()}
}

// String adds the fingerprint to a name that was chosen by hand, since other keys may have had it too.
func (k Key) String() string {
	if _, generated := (config.Key{Provider: k.Provider, Name: k.Name}).Created(); generated || k.Fingerprint == "" {
		return k.Name
	}
	return k.Name + "(" + k.Fingerprint[:8] + ")"
}

// Summary leaves out the keys' bytes.
func (s Source) Summary() Summary {
	summary := Summary{Name: s.Name, Taken: s.Taken, Encrypted: s.Encrypted}
	if s.Config != nil {
		summary.Keys = []Key{}
		for _, m := range s.Keys {
			if m.Key != config.Plaintext {
				summary.Keys = append(summary.Keys, keyOf(m))
			}
		}
	}
	return summary
}

// SaveAs writes a config as an age file on this machine. It replaces no file, since that may have the last copy of a
// key.
func SaveAs(path string, recipients agefile.Recipients, version *config.Config) error {
	sealed, err := recipients.Encrypt(version.Bytes())
	if err == nil {
		err = files.Create(path, sealed)
	}
	if err != nil {
		return fmt.Errorf("--to: %w", err)
	}
	return nil
}
