// Package location reads and replaces one copy of a config, wherever it is kept.
package location

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/nodepod"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

// Location is the place of one copy.
type Location interface {
	// String is the location as the user gave it.
	String() string
	// Host is the machine that holds the copy, or empty for a Secret.
	Host() string
	// Path is the file on that machine, or NAMESPACE/NAME/KEY.
	Path() string
	// Read fails with fs.ErrNotExist if there is no copy.
	Read(ctx context.Context) (Copy, error)
	// Replace backs up the copy and swaps in next, whole or not at all, but only if it still
	// holds previous: otherwise it fails with ErrChanged. A nil previous creates the copy.
	Replace(ctx context.Context, previous, next []byte) (backup string, err error)
}

// Copy is what a location holds.
type Copy struct {
	Data []byte
	// Written is when Data may last have changed, or zero if the location cannot tell.
	Written time.Time
	// Owner is nil unless the copy shows that something else writes it.
	Owner *Owner
	// Readers are the processes on the copy's host that were started with it.
	Readers []Reader
	// RealPath is the file behind any links.
	RealPath string
}

// ErrChanged means that someone else wrote the copy after it was read.
var ErrChanged = errors.New("it changed after it was read")

// ChangedMeanwhile is ErrChanged for the user.
func ChangedMeanwhile(name string) error {
	return problem.Refusef("%s: %w", name, ErrChanged).
		Hintf("find out who else edits it, then run the same command again")
}

// Options apply to all locations.
type Options struct {
	// BackupDir is on the copy's host; for a Secret, on this machine.
	BackupDir string
	// NoPlainBackup keeps Replace from backing up, for a caller that has saved an encrypted backup.
	NoPlainBackup bool
	Commands      Commands
	SSHSudo       bool
	// NodePods reach node:// locations.
	NodePods *nodepod.Pods
	// Encrypted is the cluster that the config is for; Hosting is the one with its Secret.
	Encrypted, Hosting *rest.Config
}

// Parse returns the location that a path, a node://, an ssh:// or a secret:// address names.
func Parse(address string, options Options) (Location, error) {
	switch scheme, rest, isURL := strings.Cut(address, "://"); {
	case address == "":
		return nil, errors.New("--encryption-config is empty")
	case !isURL:
		return file{path: address, backupDir: options.BackupDir, noBackup: options.NoPlainBackup}, nil
	case scheme == "ssh":
		return parseSSH(rest, options)
	case scheme == "node":
		return parseNode(rest, options)
	case scheme == "secret":
		return parseSecret(rest, options)
	case scheme == "command":
		return parseCommand(rest, options)
	default:
		return nil, problem.Failf("unknown kind of location %s://", scheme).
			Hintf("give auto, a path, or a node://, ssh://, secret://, command://, k3s:// or rke2:// address")
	}
}

// backupSuffix sorts by time, and is valid in a file's name and in a Secret's.
func backupSuffix() string {
	return "backup-" + time.Now().UTC().Format("20060102-150405") + "-" + strings.ToLower(rand.Text()[:5])
}
