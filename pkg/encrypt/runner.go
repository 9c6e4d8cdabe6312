package encrypt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/nodepod"
	"github.com/kubectl-secrets/kubectl-secrets/internal/retry"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/distro"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/etcdcount"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/supervisor"
)

const (
	// callTimeout bounds each request outside a rewrite, unless the caller set its own.
	callTimeout = 30 * time.Second
	// bestEffortTimeout bounds what a run can do without.
	bestEffortTimeout = 5 * time.Second
	withoutLimit      = 100 * 365 * 24 * time.Hour
	pollEvery         = time.Second
)

var errCannotConnect = errors.New("cannot connect to the API server")

// runner is the real rotation.World: it observes a cluster and acts on it, and decides nothing.
type runner struct {
	options  Options
	goal     rotation.Goal
	observer Observer
	report   *Report

	cluster *rest.Config
	clients *kube.Clients
	// clockOffset turns our time into the API server's.
	clockOffset time.Duration
	servers     *apiservers.Finder
	etcd        *etcdcount.Store
	// store is nil without a config.
	store store
	// auto is set if the cluster itself told where the config is.
	auto bool
	// distro is nil until it is needed, and pods unless nodes may be.
	distro *distro.Facts
	pods   *nodepod.Pods
	// lock is nil in a dry run, and when a run without a config may not take it.
	lock *lock.Lock

	// peeked is the journal as it was before the Lease was taken.
	peeked lock.Journal

	cannotGet, rewrote bool
	said               map[string]bool
}

// store is where the config is kept: in copies that we edit, or by a supervisor that we ask.
type store interface {
	traits() rotation.Traits
	editor() rotation.Editor
	// read fills in the copies. Unless told to reread, it may return what it read last.
	read(ctx context.Context, reread bool, into *rotation.Observation) error
	// checkWritable refuses a config that is not ours to change.
	checkWritable() error
	// write returns the version that it stored.
	write(ctx context.Context, facts rotation.Facts, w rotation.Write) (rotation.Version, error)
	reload(ctx context.Context, target rotation.Copy) error
}

func connect(ctx context.Context, cluster *rest.Config, options Options, report *Report) (*runner, error) {
	options = options.withDefaults()
	goal, err := options.goal(report.Command)
	if err != nil {
		return nil, err
	}
	r := &runner{options: options, goal: goal, observer: options.Observer, report: report, cluster: cluster, said: map[string]bool{}}
	r.clients, err = kube.New(forControl(cluster))
	if err != nil {
		return nil, err
	}
	if err := r.findConfig(ctx); err != nil {
		return nil, err
	}
	r.store, err = r.newStore()
	if err != nil {
		return nil, err
	}
	if r.store == nil && report.Command != CommandReencrypt && report.Command != "" {
		return nil, errors.New("--encryption-config is required: give auto to have it found")
	}
	r.observer.progress("Connecting", 0, 0)
	defer r.observer.progress("", 0, 0)
	now, err := r.clients.Now(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errCannotConnect, err)
	}
	r.clockOffset = time.Until(now)
	r.servers = apiservers.New(r.clients, cluster, r.now, apiservers.Options{URLs: options.Servers.URLs, Ignore: options.Servers.Ignore, Hosted: r.traits().SharedCopy})
	if len(options.Etcd.Endpoints) > 0 {
		r.etcd, err = etcdcount.Open(ctx, etcdcount.Options(options.Etcd))
		if err != nil {
			return nil, err
		}
	}
	return r, nil
}

// forControl is for the few requests that steer a run.
func forControl(cluster *rest.Config) *rest.Config {
	if cluster == nil {
		return nil
	}
	control := rest.CopyConfig(cluster)
	control.Timeout = cmp.Or(control.Timeout, callTimeout)
	control.Wrap(retry.Briefly)
	return control
}

// newStore returns nil if no location is given.
func (r *runner) newStore() (store, error) {
	locations := r.options.Config.Locations
	for _, given := range locations {
		address, supervised, err := supervisor.ParseAddress(given)
		switch {
		case err != nil:
			return nil, err
		case supervised && len(locations) > 1:
			return nil, errors.New("give a k3s:// or rke2:// location alone: one server passes the config on to the others")
		case supervised && len(r.options.Config.BackupRecipients) > 0:
			return nil, errors.New("--backup-recipient is of no use under k3s or RKE2, which do not hand out their keys")
		case supervised:
			return newSupervised(r, address), nil
		}
	}
	if len(locations) == 0 {
		return nil, nil
	}
	return newCopies(r)
}

func (r *runner) traits() rotation.Traits {
	if r.store == nil {
		return rotation.Traits{}
	}
	return r.store.traits()
}

func (r *runner) close(ctx context.Context) {
	r.removePods(ctx)
	if r.lock != nil {
		r.lock.Release(ctx)
	}
	if r.etcd != nil {
		_ = r.etcd.Close() // It was only read.
	}
	if r.servers != nil {
		r.servers.Close()
	}
	r.observer.progress("", 0, 0)
}

// now is the API server's time, up to a second early.
func (r *runner) now() time.Time { return time.Now().Add(r.clockOffset) }

func (r *runner) progress(activity string, done, total int) {
	r.observer.progress(activity, done, total)
	if r.lock != nil {
		r.lock.Report(lock.Progress{Command: string(r.report.Command), Activity: activity, Rewriting: activity == rewriting, Done: done, Total: total})
	}
}

// say tells each thing once, however often the loop comes across it.
func (r *runner) say(notes, warnings []string) {
	for i, text := range slices.Concat(notes, warnings) {
		switch {
		case r.said[text]:
		case i < len(notes):
			r.observer.notef("%s", text)
		default:
			r.observer.warnf("%s", text)
		}
		r.said[text] = true
	}
}

// whoAmI is for the record only, so it may fail: servers answer it from 1.28.
func (r *runner) whoAmI(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, bestEffortTimeout)
	defer cancel()
	review := &unstructured.Unstructured{}
	review.SetGroupVersionKind(authenticationv1.SchemeGroupVersion.WithKind("SelfSubjectReview"))
	review, err := r.clients.Dynamic.Resource(authenticationv1.SchemeGroupVersion.WithResource("selfsubjectreviews")).Create(ctx, review, metav1.CreateOptions{})
	if err != nil {
		return ""
	}
	name, _, _ := unstructured.NestedString(review.Object, "status", "userInfo", "username")
	return name
}
