// Package lock lets one rotation step run at a time, through a Lease that also carries
// the run's progress.
//
// It differs from leader election in what a failed renewal means. Rotation restarts API
// servers, so the holder carries on; but each write of a config needs a renewal first,
// and that fails for good once anyone else has held the Lease.
package lock

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/retry"
)

const (
	validSeconds = 5
	renewEvery   = time.Second
)

// ErrLost means that another run has held the Lease since we took it.
var ErrLost = errors.New("another run took over the rotation while this one was stalled; this one writes nothing more")

// Lock is a held Lease.
type Lock struct {
	leases   typedcoordinationv1.LeaseInterface
	now      func() time.Time
	identity string
	progress atomic.Pointer[Progress]
	stop     func()
	restores atomic.Int64

	mu    sync.Mutex
	lease *coordinationv1.Lease
}

// Acquire takes the Lease, or refuses if a living run holds it. It outwaits a dead one.
// now is the API server's clock. lost is called if the Lease is taken away.
func Acquire(
	ctx context.Context, clients *kube.Clients, now func() time.Time, progress Progress, lost func(error),
) (*Lock, error) {
	host, _ := os.Hostname()
	l := &Lock{
		leases: clients.Coordination.Leases(Namespace), now: now,
		identity: fmt.Sprintf("%s_%d_%s", host, os.Getpid(), rand.Text()[:6]),
	}
	l.progress.Store(&progress)
	if err := l.take(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	l.stop = func() { cancel(); renewing.Wait() }
	renewing.Go(func() {
		for retry.Sleep(ctx, renewEvery) == nil {
			if err := l.Renew(ctx, nil); errors.Is(err, ErrLost) {
				lost(err)
				return
			}
		}
	})
	return l, nil
}

func (l *Lock) take(ctx context.Context) error {
	var watchedVersion string
	var watchedSince time.Time
	for {
		lease, err := l.leases.Get(ctx, Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			lease, err = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: Name}}, nil
		}
		if err != nil {
			return fmt.Errorf("reading the rotation's Lease: %w", err)
		}
		record := recordOf(lease, l.now())
		held := record.Holder != "" && record.Holder != l.identity
		switch {
		case held && watchedVersion == "":
			watchedVersion, watchedSince = lease.ResourceVersion, time.Now()
		case held && watchedVersion != lease.ResourceVersion:
			return problem.Refusef("another run is in progress: %s, by %s", record.Progress.Command, record.Holder).
				Then("to follow it", problem.Plugin("status", "--watch").
					Without("encryption-config", "read-command", "write-command"))
		case !held || time.Since(watchedSince) > validity(lease):
			lease.Spec.AcquireTime = new(metav1.NewMicroTime(l.now()))
			l.stamp(lease)
			if lease.ResourceVersion == "" {
				l.lease, err = l.leases.Create(ctx, lease, metav1.CreateOptions{})
			} else {
				l.lease, err = l.leases.Update(ctx, lease, metav1.UpdateOptions{})
			}
			if err == nil {
				return nil
			}
			if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
				return fmt.Errorf("taking the rotation's Lease: %w", err)
			}
		}
		if err := retry.Sleep(ctx, renewEvery/4); err != nil {
			return err
		}
	}
}

func (l *Lock) stamp(lease *coordinationv1.Lease) {
	lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = &l.identity, new(int32(validSeconds))
	lease.Spec.RenewTime = new(metav1.NewMicroTime(l.now()))
	annotate(lease, progressAnnotation, *l.progress.Load())
}

// Report sets the progress that the next renewal carries.
func (l *Lock) Report(progress Progress) { l.progress.Store(&progress) }

// Journal returns the journal as the Lease has it.
func (l *Lock) Journal() Journal {
	l.mu.Lock()
	defer l.mu.Unlock()
	return recordOf(l.lease, l.now()).Journal
}

// Restores counts the times that the Lease was found older than we left it, which means
// that etcd was restored from a snapshot.
func (l *Lock) Restores() int { return int(l.restores.Load()) }

// Revision is etcd's as of the last renewal.
func (l *Lock) Revision() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lease.ResourceVersion
}

// Renew proves that the Lease has been ours throughout, and stores the journal if one is given.
func (l *Lock) Renew(ctx context.Context, journal *Journal) error {
	return l.update(ctx, func(lease *coordinationv1.Lease) {
		l.stamp(lease)
		if journal != nil {
			annotate(lease, JournalAnnotation, *journal)
		}
	})
}

// Release frees the Lease, even after an interrupt. If it cannot, the Lease soon expires.
func (l *Lock) Release(ctx context.Context) {
	l.stop()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	_ = l.update(ctx, func(lease *coordinationv1.Lease) {
		lease.Spec.HolderIdentity = nil
		delete(lease.Annotations, progressAnnotation)
	})
}

func (l *Lock) update(ctx context.Context, change func(*coordinationv1.Lease)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		lease := l.lease.DeepCopy()
		change(lease)
		lease, err := l.leases.Update(ctx, lease, metav1.UpdateOptions{})
		conflict := apierrors.IsConflict(err)
		if conflict {
			// Either the reply to an earlier update was lost, or the Lease was.
			lease, err = l.leases.Get(ctx, Name, metav1.GetOptions{})
		}
		if apierrors.IsNotFound(err) ||
			err == nil && conflict && ptr.Deref(lease.Spec.HolderIdentity, "") != l.identity {
			return problem.Refusef("%w", ErrLost).Then("to see where it stands", problem.Plugin("status"))
		}
		if err != nil {
			return fmt.Errorf("renewing the rotation's Lease: %w", err)
		}
		if conflict && lease.Spec.RenewTime.Before(l.lease.Spec.RenewTime) {
			l.restores.Add(1)
		}
		l.lease = lease
		if !conflict {
			return nil
		}
	}
}
