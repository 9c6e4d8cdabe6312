package encrypt

import (
	"context"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/cluster"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/history"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/progress"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

// History is the record of past rotations that the cluster keeps.
type History = history.Log

// PastRun is one entry of a History.
type PastRun = history.Record

// ReadHistory returns a History also when it fails.
func ReadHistory(ctx context.Context, api *rest.Config, observer Observer) (*History, error) {
	h := &History{Time: now(), Cluster: api.Host, Runs: []history.Record{}}
	clients, err := kube.New(cluster.ForControl(api))
	if err == nil {
		var runs []history.Record
		runs, err = history.Read(ctx, clients.Core, (&progress.Reporter{Observer: observer}).Warnf)
		h.Runs = append(h.Runs, runs...)
	}
	h.Error = textOf(err)
	return h, err
}

// record is the run as the history keeps it. It is worth keeping if the run ended a rotation, or failed in one.
func (r *Report) record(
	goal rotation.Goal, facts rotation.Facts, locked bool,
) (record history.Record, worthKeeping bool) {
	rewrote, changed := len(r.Resources) > 0, false
	for _, outcome := range facts.Run.Log {
		changed = changed || outcome.Changed != nil
	}
	changed = changed || rewrote || facts.Run.Edits != nil || facts.Run.Reloaded != nil
	ended := rewrote || len(r.RetiredKeys) > 0 || r.Command == CommandRecover
	record = history.Record{
		Command: string(r.Command), StartedAt: r.StartedAt, FinishedAt: r.FinishedAt, User: r.User,
		Version: r.Version, ServerVersion: r.ServerVersion, ClusterUID: r.ClusterUID,
		Stage: string(r.Stage), ConfigHash: r.ConfigHash, Keys: []history.Key{}, RetiredKeys: []history.Key{},
		Total: r.Total, Rewritten: r.Rewritten, Unchanged: r.Unchanged, Deleted: r.Deleted, Failed: len(r.Failed),
		Verified: r.Verified, Verification: r.Verification, Error: r.Error, Refused: r.Error != "" && !changed,
	}
	for _, key := range r.Keys {
		past := pastKey(key)
		// A KMS does not say when it made a key, but it is new if most objects move to it. A few may just have been
		// edited.
		if key.Provider.IsKMS() && key.Active && r.Rewritten > r.Unchanged && !goal.RewriteAll {
			past.Since = r.StartedAt
		}
		if key.Name != config.Plaintext.Name || key.Active {
			record.Keys = append(record.Keys, past)
		}
	}
	for _, key := range r.Retired {
		record.RetiredKeys = append(record.RetiredKeys, pastKey(key))
	}
	// The file that was given need not be this cluster's.
	if record.Refused {
		record.Stage, record.ConfigHash, record.Keys = string(StageUnknown), "", []history.Key{}
	}
	return record, !r.DryRun && !goal.Narrowed && (locked || rewrote) && (r.Error != "" || ended)
}

func pastKey(key Key) history.Key {
	return history.Key{
		Name:        key.Name,
		Provider:    string(key.Provider),
		Fingerprint: key.Fingerprint,
		Active:      key.Active,
		Since:       key.Created,
	}
}
