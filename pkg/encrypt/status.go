package encrypt

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/cluster"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/distro"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/keycopy"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/store"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/supervisor"
)

// StatusOptions are for ReadStatus, beside Options.
type StatusOptions struct {
	// Probe writes a short-lived Secret through each server to learn its write key.
	Probe bool
	// MaxKeyAge, if set, makes an older write key a problem.
	MaxKeyAge time.Duration
	// ReadBack gets every object's metadata, where the user may, to see that all can be decrypted.
	ReadBack bool
	// Count does the same, needs the permission, and fills in Status.Stored. CountIfAllowed does not need it.
	Count, CountIfAllowed bool
	// Backups fills in Status.Backups.
	Backups bool
}

// Status is where encryption stands. What is unknown is nil or empty.
type Status struct {
	Time time.Time `json:"time"`
	// Cluster is the API's address, and ClusterUID that of the namespace kube-system.
	Cluster    string `json:"cluster"`
	ClusterUID string `json:"clusterUid"`

	Enabled      *bool    `json:"enabled"`
	Stage        Stage    `json:"stage"`
	ActiveKey    string   `json:"activeKey"`
	ConfigHash   string   `json:"configHash"`
	Resources    []string `json:"resources"`
	Keys         []Key    `json:"keys"`
	ServersAgree *bool    `json:"serversAgree"`
	Servers      []Server `json:"servers"`
	// Nodes are a k3s or RKE2 cluster's servers, and RestartOrder those that need a restart.
	Nodes        []Node   `json:"nodes,omitempty"`
	RestartOrder []string `json:"restartOrder,omitempty"`
	Run          *Run     `json:"run"`
	// Stored is the count in etcd or through the API, if one was asked for.
	Stored  []Stored `json:"stored,omitempty"`
	Backups []Backup `json:"configBackups,omitempty"`
	// SnapshotsCarryKeys is whether the cluster keeps an encrypted copy of the live keys. It is nil where that is
	// unknown, and where the config holds no key.
	SnapshotsCarryKeys *bool `json:"snapshotsCarryKeys,omitempty"`
	// Advice is what to do by hand, before Next or in its place.
	Advice []problem.Advice `json:"advice,omitempty"`
	Next   Command          `json:"next"`
	// Problems are what keeps the cluster from being encrypted, readable, agreed and at rest.
	Problems []string `json:"problems"`
	// Alerts are those of the Problems that no rotation in good order has.
	Alerts []string `json:"alerts,omitempty"`
	// These are the Alerts about objects that cannot be decrypted, servers that would not start again, servers
	// that are in trouble now, and an encrypted copy that lacks a key.
	Unreadable, CannotRestart, Unhealthy, StaleKeyCopy []string `json:"-"`
	// Warnings are what will do harm later, though all may be well now.
	Warnings     []problem.Advice `json:"warnings,omitempty"`
	Distribution Distribution     `json:"distribution"`
	// NotChecked is what an empty Problems does not rule out.
	NotChecked []string `json:"notChecked,omitempty"`
	// These are among NotChecked or the warnings: there may be API servers that were not asked, Stored may lack
	// objects, it is unknown whether an upgrade would keep the config, and a server may have lost its file.
	ServersUnasked, CountIsShort, UpgradeUnchecked, FilesUnseen bool `json:"-"`
	// Error is why the status could not be read.
	Error string `json:"error,omitempty"`
}

// Distribution is what the cluster shows of its make, and of where it keeps the config.
type Distribution = distro.Summary

// Node is a k3s or RKE2 server as its annotation shows it.
type Node struct {
	Name       string `json:"name"`
	Stage      Stage  `json:"stage"`
	ConfigHash string `json:"configHash"`
}

// Run is a command in progress.
type Run struct {
	Command  Command `json:"command"`
	Holder   string  `json:"holder"`
	Activity string  `json:"activity"`
	Done     int     `json:"done"`
	Total    int     `json:"total"`
}

// Stored is the number of a resource's objects under one key. Counted through the API, it
// includes what other clients read meanwhile; a key that is not listed has no object.
type Stored struct {
	Resource string   `json:"resource"`
	Key      string   `json:"key"`
	Provider Provider `json:"provider"`
	// KeyID is the hash of a KMS v2 key's ID.
	KeyID string `json:"keyId,omitempty"`
	Count int    `json:"count"`
}

// ReadStatus only reads, unless it is told to probe.
func ReadStatus(ctx context.Context, api *rest.Config, options Options, own StatusOptions) (status *Status, err error) {
	err = inWorld(ctx, api, options, "", func(ctx context.Context, w *world) error {
		seen, err := w.observeStatus(ctx, own)
		if err != nil {
			return err
		}
		status = statusOf(w.goal, seen, own)
		status.Time, status.Cluster, status.ClusterUID = now(), api.Host, seen.ClusterUID
		if own.Backups {
			stored, _ := w.store.Backups(ctx)
			for _, backup := range stored {
				status.Backups = append(status.Backups, backup.Summary())
			}
		}
		return ctx.Err()
	})
	return status, err
}

// statusFacts are what a status is rendered from.
type statusFacts struct {
	rotation.Facts
	record lock.Record
	// nodes are a k3s or RKE2 cluster's.
	nodes supervisor.Nodes
	// missing are the copies that were found through the servers, and that their nodes lack.
	missing []string
	// unread are the resources that the user may not read.
	unread []schema.GroupResource
	// keyCopy is nil if the user may not read it.
	keyCopy *keycopy.Copy
}

func (w *world) observeStatus(ctx context.Context, options StatusOptions) (seen statusFacts, err error) {
	var unpeeked, noHistory error
	together(
		// Everything else is best effort, so this is where bad credentials show.
		func() { err = w.cluster.Clients.Discovery.RESTClient().Get().AbsPath("/api").Do(ctx).Error() },
		func() { seen.record, unpeeked = w.cluster.Peek(ctx) },
		func() { seen.Distribution = w.cluster.Distribution(ctx) },
		func() { seen.ClusterUID = w.cluster.UID(ctx) },
		func() { seen.History, noHistory = w.cluster.History(ctx) },
		func() {
			if found, known := store.ReadKeyCopy(ctx, w.cluster); known {
				seen.keyCopy = &found
			}
		},
	)
	if err != nil {
		return seen, fmt.Errorf("asking the API server: %w", err)
	}
	if unpeeked != nil {
		w.reporter.Warnf("a run in progress would not show: %v", unpeeked)
	}
	// Without the history, a key's age may be unknown, which the status then says.
	if noHistory != nil && options.MaxKeyAge > 0 {
		w.reporter.Warnf("%v", noHistory)
	}
	if err := w.askAboutPods(ctx, "", false); err != nil {
		return seen, err
	}
	w.reporter.Start("Asking the API servers")
	if seen.Observation, err = w.Observe(ctx, true); err != nil {
		return seen, err
	}
	seen.Traits, seen.Journal, seen.missing = w.store.Traits(), seen.record.Journal, w.store.Missing()
	if name := seen.Distribution.Recognise(); name == distro.K3s || name == distro.RKE2 || seen.Traits.Supervised {
		seen.nodes, _, _ = supervisor.ReadNodes(ctx, w.cluster.Clients)
	}
	if !w.store.HasConfig() && len(seen.Servers.Reached()) == 0 && seen.nodes == nil {
		return seen, problem.Failf("there is nothing to show without a config: %w", seen.Servers.Doubt).
			Then("for the least role of each command, see", problem.Help("rbac"))
	}
	if seen.Servers.Doubt != nil {
		w.reporter.Warnf("some API servers may be missing: %v", seen.Servers.Doubt)
	}
	if options.Probe {
		results, err := w.cluster.Probe(ctx, seen.Servers)
		if err != nil {
			return seen, err
		}
		seen.Run.Probes = &rotation.Probes{Moment: seen.Moment, Results: results}
	}
	return seen, w.readForStatus(ctx, options, &seen)
}

func (w *world) readForStatus(ctx context.Context, options StatusOptions, seen *statusFacts) (err error) {
	at, _ := rotation.Locate(w.goal, seen.Facts)
	if options.ReadBack || options.Count || options.CountIfAllowed {
		// A monitor must not hang on a server that cannot fill its cache.
		w.objects.Patience = min(w.objects.Patience, cluster.CallTimeout)
		seen.Run.ReadBack, seen.unread, err = w.objects.ReadAllowed(ctx, seen.Servers, seen.LayoutToRead(at),
			options.Count)
		if seen.Run.ReadBack != nil {
			seen.Run.ReadBack.Moment = seen.Moment
		}
	}
	if err != nil || !w.goal.HasEtcd {
		return err
	}
	_, groups, err := w.objects.CountInEtcd(ctx, at.Layout.Keys())
	seen.Run.EtcdCount = &rotation.Reading{Groups: groups}
	if err != nil || at.File == nil {
		return err
	}
	// A count goes by names, and only decrypting shows that the config has the right bytes.
	examined, err := w.objects.Examine(ctx, rotation.Examine{Config: at.File})
	seen.Run.Examinations = []rotation.Examination{{Examination: examined}}
	return err
}
