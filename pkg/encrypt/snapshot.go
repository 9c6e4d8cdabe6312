package encrypt

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/agefile"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/etcdsnapshot"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/location"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/offline"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/recovery"
)

type (
	// SnapshotStatus is what an etcd snapshot needs.
	SnapshotStatus = offline.Status
	// Selection says which Secrets Extract lists or emits.
	Selection = offline.Selection
	// Extraction is the outcome of Extract.
	Extraction = offline.Extraction
	// ExtractedSecret is a Secret in a snapshot, without its values.
	ExtractedSecret = offline.Secret
)

// ReadSnapshot needs no cluster, unless that is where the config is kept. It returns a
// status also when it fails.
func ReadSnapshot(ctx context.Context, cluster *rest.Config, options Options, file string) (*SnapshotStatus, error) {
	status := offline.NewStatus(file)
	snapshot, keys, err := openSnapshot(ctx, cluster, options, file, nil)
	if err == nil {
		err = status.Read(ctx, snapshot, keys, func(activity string) { options.Observer.progress(activity, 0, 0) })
	}
	options.Observer.progress("", 0, 0)
	status.Error = textOf(err)
	return status, err
}

// ExtractOptions are for Extract, beside Options.
type ExtractOptions struct {
	Snapshot string
	// From are files and folders that may hold keys.
	From []string
	Selection
}

// Extract lists the Secrets of an etcd snapshot, or emits them. Like ReadSnapshot, it needs no
// cluster, and returns a result also when it fails.
func Extract(ctx context.Context, cluster *rest.Config, options Options, extract ExtractOptions) (*Extraction, error) {
	result := &Extraction{Snapshot: extract.Snapshot, Secrets: []*ExtractedSecret{}}
	snapshot, keys, err := openSnapshot(ctx, cluster, options, extract.Snapshot, extract.From)
	if err == nil {
		options.Observer.progress("Reading the Secrets", 0, 0)
		err = result.Extract(ctx, snapshot, keys, extract.Selection)
	}
	options.Observer.progress("", 0, 0)
	result.Error = textOf(err)
	return result, err
}

func openSnapshot(
	ctx context.Context, cluster *rest.Config, options Options, file string, from []string,
) (snapshot *etcdsnapshot.File, keys offline.Keys, err error) {
	options = options.withDefaults()
	if keys.Identities, err = agefile.ReadIdentities("--identity", options.Config.Identities); err != nil {
		return nil, keys, err
	}
	if keys.Others, err = backups.ReadSources(from, keys.Identities); err != nil {
		return nil, keys, err
	}
	options.Observer.progress("Reading "+file, 0, 0)
	if snapshot, err = etcdsnapshot.Open(ctx, file, options.Etcd.Prefix); err != nil {
		return nil, keys, err
	}
	if len(options.Config.Locations) == 0 && options.Config.BackupDir != "" {
		found, err := backups.ReadFolder(options.Config.BackupDir, keys.Identities)
		keys.Others = append(keys.Others, found...)
		return snapshot, keys, err
	}
	if !options.Config.UsesNodes() {
		cluster = nil
	}
	err = withRecovery(ctx, cluster, options, "", file, func(ctx context.Context, _ recoveryWorld, s recovery.Setting) error {
		return addConfigs(ctx, &keys, s.Config.Locations(), s.Warn)
	})
	return snapshot, keys, err
}

// addConfigs reads the copies, and their backups from the newest.
func addConfigs(ctx context.Context, keys *offline.Keys, copies []location.Location, warn func(string)) error {
	for _, c := range copies {
		stored, err := c.Read(ctx)
		if err != nil {
			return fmt.Errorf("cannot read %s: %w", c, err)
		}
		text, _, err := backups.Unseal(c.String(), stored.Data, keys.Identities)
		if err != nil {
			return err
		}
		parsed, err := config.Parse(text)
		if err != nil {
			return fmt.Errorf("%s cannot be used: %w", c, err)
		}
		keys.Configs = append(keys.Configs, backups.Source{Name: c.String(), Config: parsed, Keys: parsed.Materials()})
	}
	stored, _ := backups.List(ctx, copies, keys.Identities, warn)
	for _, backup := range slices.Backward(stored) {
		keys.Others = append(keys.Others, backup.Source)
	}
	return ctx.Err()
}
