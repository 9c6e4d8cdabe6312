package cluster

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/history"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/progress"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

var leases = schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}

// Permissions are what a run with a config needs, beside those for the objects.
func Permissions(traits rotation.Traits, dryRun bool) []kube.Permission {
	needed := []kube.Permission{
		{Verb: "get", Path: "/metrics"},
		{Verb: "list", Resource: leases, Namespace: lock.Namespace},
		{Verb: "get", Resource: leases, Namespace: lock.Namespace, Name: lock.Name},
	}
	if !traits.SharedCopy {
		needed = append(needed, kube.Permission{Verb: "list", Resource: schema.GroupResource{Resource: "nodes"}})
	}
	if dryRun {
		return needed
	}
	if traits.Supervised {
		events := kube.Permission{
			Verb:      "list",
			Resource:  schema.GroupResource{Resource: "events"},
			Namespace: "default",
		}
		needed = append(append(needed, events), apiservers.ProbePermissions...)
	}
	return append(needed,
		kube.Permission{Verb: "update", Resource: leases, Namespace: lock.Namespace, Name: lock.Name},
		kube.Permission{Verb: "create", Resource: leases, Namespace: lock.Namespace})
}

// Peek reads the Lease without taking it. If that has lost its journal, the history's copy stands in.
func (c *Cluster) Peek(ctx context.Context) (record lock.Record, err error) {
	c.peeked, err = lock.Peek(ctx, c.Clients, c.Now())
	if err == nil && c.peeked.Journal.To == "" {
		c.peeked.Journal = lock.DecodeJournal(history.Annotation(ctx, c.Clients.Core, lock.JournalAnnotation))
	}
	c.kept = c.peeked.Journal.Encode()
	return c.peeked, err
}

// Journal is what the cluster knows of the last edit.
func (c *Cluster) Journal() lock.Journal {
	if c.lock == nil || c.lock.Journal().To == "" {
		return c.peeked.Journal
	}
	return c.lock.Journal()
}

// Lock takes the Lease. lost is called if another run takes it away.
func (c *Cluster) Lock(ctx context.Context, command rotation.Command, lost func(error)) (err error) {
	c.reporter.Start("Taking the rotation's Lease")
	c.lock, err = lock.Acquire(ctx, c.Clients, c.Now, lock.Progress{Command: string(command)}, lost)
	if err == nil {
		c.reporter.Also = func(activity string, done, total int) {
			c.lock.Report(lock.Progress{
				Command:   string(command),
				Activity:  activity,
				Rewriting: activity == progress.Rewriting,
				Done:      done,
				Total:     total,
			})
		}
	}
	return err
}

// TryLock gives way to another run, but does without a Lease that cannot be had: the user may lack the
// permission, or the Lease may be under a missing key.
func (c *Cluster) TryLock(ctx context.Context, command rotation.Command, lost func(error)) error {
	if c.lock != nil {
		return nil
	}
	peek, cancel := context.WithTimeout(ctx, BestEffortTimeout)
	defer cancel()
	if _, err := lock.Peek(peek, c.Clients, c.Now()); err != nil {
		return ctx.Err()
	}
	if err := c.Lock(ctx, command, lost); problem.IsRefusal(err) {
		return err
	}
	return ctx.Err()
}

// Locked reports whether the run holds the Lease.
func (c *Cluster) Locked() bool { return c != nil && c.lock != nil }

// Restores counts the times that etcd was seen to go back to a snapshot.
func (c *Cluster) Restores() int {
	if !c.Locked() {
		return 0
	}
	return c.lock.Restores()
}

// Revision is etcd's present one, or empty without the Lease.
func (c *Cluster) Revision(ctx context.Context) string {
	if !c.Locked() || c.lock.Renew(ctx, nil) != nil {
		return ""
	}
	return c.lock.Revision()
}

// Renew must succeed before each write of the config. It stores the journal, and fails if etcd has been
// restored more often than the decision knew.
func (c *Cluster) Renew(ctx context.Context, journal lock.Journal, restores int) error {
	if !c.Locked() {
		return nil
	}
	vault := c.Journal().Vault
	if err := c.lock.Renew(ctx, &journal); err != nil {
		return err
	}
	if journal.Vault != vault {
		c.keepJournal(ctx)
	}
	if c.lock.Restores() != restores {
		return problem.Refusef("etcd went back to a snapshot just now, so the config was not written").
			Hintf("run the same command again")
	}
	return nil
}

// keepJournal copies the journal to the history, where it outlives the Lease. That is best effort.
func (c *Cluster) keepJournal(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), BestEffortTimeout)
	defer cancel()
	if text := c.Journal().
		Encode(); text != c.kept &&
		history.Annotate(ctx, c.Clients.Core, lock.JournalAnnotation, text) == nil {
		c.kept = text
	}
}
