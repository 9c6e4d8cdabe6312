package objects

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/agefile"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/etcdcount"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/etcdsnapshot"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/keycopy"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rewrite"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

// OpenEtcd connects if endpoints are given, and makes sure that this is not another cluster's etcd.
func (o *Objects) OpenEtcd(ctx context.Context, options etcdcount.Options) (err error) {
	if o.etcdPrefix = options.Prefix; len(options.Endpoints) == 0 {
		return nil
	}
	if o.etcd, err = etcdcount.Open(ctx, options); err != nil || o.Cluster == nil {
		return err
	}
	// A clone has the same UIDs, but not the latest renewal of an API server's Lease.
	if name, revision, found := o.Cluster.LatestRenewal(ctx); found && o.etcd.Lacks(ctx, name, revision) {
		return problem.Refusef("the etcd at %s is not the one that these API "+
			"servers write to", strings.Join(options.Endpoints, ", ")).
			Hintf("check --context, --etcd-endpoints and --etcd-prefix")
	}
	return nil
}

// Close ends the connection to etcd.
func (o *Objects) Close() {
	if o.etcd != nil {
		_ = o.etcd.Close() // Nothing is pending.
	}
}

// CountInEtcd counts everything under the prefix.
func (o *Objects) CountInEtcd(ctx context.Context, known []config.Key) (*etcdcount.Count, []rotation.Group, error) {
	catalog, err := o.Cluster.Clients.Discover(ctx)
	if err != nil {
		return nil, nil, err
	}
	served := make([]schema.GroupResource, len(catalog.Resources))
	for i, resource := range catalog.Resources {
		served[i] = resource.GroupResource()
	}
	count, err := o.etcd.Take(ctx, served, known,
		func(done, total int) { o.Reporter.Count("Counting in etcd", done, total) })
	if err != nil {
		return nil, nil, err
	}
	var groups []rotation.Group
	for group, tally := range count.Groups {
		groups = append(groups,
			rotation.Group{Resource: group.Resource, Key: group.Key, Count: tally.Count, Example: tally.Example})
	}
	rotation.SortGroups(groups)
	return count, groups, nil
}

// CountRewritten also makes sure that the count was of all that the API has.
func (o *Objects) CountRewritten(
	ctx context.Context, facts rotation.Facts, layout config.Layout,
) (rotation.Reading, error) {
	count, groups, err := o.CountInEtcd(ctx, layout.Keys())
	reading := rotation.Reading{Groups: groups, Objects: map[schema.GroupResource]int{}}
	if err != nil {
		return reading, err
	}
	for _, group := range groups {
		if slices.Contains(facts.Run.Rewrite.Resources, group.Resource) {
			reading.Objects[group.Resource] += group.Count
		}
	}
	o.Reporter.Start("Comparing etcd with the API")
	sc, err := o.scope(ctx, facts.Run.Rewrite.Layout, false)
	if err != nil {
		return reading, err
	}
	pass, err := o.newPass(facts.Servers, rewrite.Get, nil)
	for i := 0; err == nil && i < len(sc.resources); i++ {
		err = pass.List(ctx, sc.resources[i], func(page []rewrite.Object, _ int) error {
			for _, object := range page {
				if err := checkCounted(ctx, pass, count, object); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return reading, err
}

func checkCounted(ctx context.Context, pass *rewrite.Pass, count *etcdcount.Count, o rewrite.Object) error {
	// A second look tells a missing object from one that was deleted and made again.
	for range 2 {
		if held, err := count.Holds(ctx, o.Resource.GroupResource(), o.Namespace, o.Name); held || err != nil {
			return err
		}
		if exists, err := pass.Exists(ctx, o); !exists {
			return err
		}
	}
	return problem.Refusef("the count in etcd is not valid, so no key was retired: it lacks %s %s, which the API has",
		o.Resource.Resource, path.Join(o.Namespace, o.Name)).
		Hintf("give this cluster's etcd and --etcd-prefix; " +
			"a resource moved by --etcd-servers-overrides cannot be counted")
}

// bytesStore is etcd, or a snapshot of it.
type bytesStore interface {
	decrypt.Store
	keycopy.Store
}

func (o *Objects) open(ctx context.Context, snapshot string) (bytesStore, error) {
	if snapshot == "" {
		return o.etcd, nil
	}
	o.Reporter.Start("Reading " + snapshot)
	return etcdsnapshot.Open(ctx, snapshot, o.etcdPrefix)
}

// Examine decrypts everything that is stored.
func (o *Objects) Examine(ctx context.Context, examine rotation.Examine) (decrypt.Examination, error) {
	stored, err := o.open(ctx, examine.Snapshot)
	if err != nil {
		return decrypt.Examination{}, err
	}
	o.Reporter.Start("Decrypting the stored objects")
	return decrypt.Examine(ctx, stored, examine.Config, examine.Candidates)
}

// KeyCopies returns the encrypted copies of the config in a snapshot or, without one, in etcd if that is given.
func (o *Objects) KeyCopies(
	ctx context.Context, snapshot string, identities agefile.Identities,
) (keycopy.Found, error) {
	if snapshot == "" && o.etcd == nil {
		return keycopy.Found{}, nil
	}
	stored, err := o.open(ctx, snapshot)
	if err != nil {
		return keycopy.Found{}, err
	}
	return keycopy.Find(ctx, stored, identities)
}

// Unshadow encrypts objects again, unless they were written meanwhile.
func (o *Objects) Unshadow(ctx context.Context, unshadow rotation.Unshadow) error {
	for _, found := range unshadow.Objects {
		keys := unshadow.Config.MaterialsOf(found.Resource)
		for _, at := range found.Paths {
			err := o.etcd.Swap(ctx, at,
				func(stored []byte) ([]byte, error) { return decrypt.Unshadow(ctx, keys, at, stored) })
			if err != nil {
				return fmt.Errorf("encrypting %s again: %w", at, err)
			}
		}
	}
	return nil
}
