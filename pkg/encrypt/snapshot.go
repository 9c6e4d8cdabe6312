package encrypt

import (
	"context"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/agefile"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/etcdsnapshot"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/offline"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/progress"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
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
	status, reporter := offline.NewStatus(file), &progress.Reporter{Observer: options.Observer}
	defer reporter.Pause()
	snapshot, keys, err := openSnapshot(ctx, cluster, options, file, nil)
	if err == nil {
		err = status.Read(ctx, snapshot, keys, reporter.Start)
	}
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
	reporter := &progress.Reporter{Observer: options.Observer}
	defer reporter.Pause()
	snapshot, keys, err := openSnapshot(ctx, cluster, options, extract.Snapshot, extract.From)
	if err == nil {
		reporter.Start("Reading the Secrets")
		err = result.Extract(ctx, snapshot, keys, extract.Selection)
	}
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
	(&progress.Reporter{Observer: options.Observer}).Start("Reading " + file)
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
	err = inWorld(ctx, cluster, options, "", func(ctx context.Context, w *world) error {
		var seen rotation.Observation
		if err := w.askAboutPods(ctx, "", false); err != nil {
			return err
		}
		if err := w.store.Observe(ctx, true, &seen); err != nil {
			return err
		}
		for _, c := range seen.Copies {
			keys.Configs = append(keys.Configs, backups.Source{Name: c.ID, Config: c.File, Keys: c.File.Materials()})
		}
		stored, _ := w.store.Backups(ctx)
		for _, backup := range slices.Backward(stored) {
			keys.Others = append(keys.Others, backup.Source)
		}
		return ctx.Err()
	})
	return snapshot, keys, err
}
