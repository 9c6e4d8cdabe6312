// Package cluster is a run's connection to the API: its servers, its Lease and its history.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/retry"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/distro"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/history"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/progress"
)

const (
	// CallTimeout bounds each request outside a rewrite, unless the caller set its own.
	CallTimeout = 30 * time.Second
	// BestEffortTimeout bounds what a run can do without.
	BestEffortTimeout = 5 * time.Second
)

// ErrCannotConnect is in the chain of Connect's error.
var ErrCannotConnect = errors.New("cannot connect to the API server")

// Options say how to find the API servers and get them to load a config.
type Options struct {
	URLs []string
	// Ignore names servers that are gone for good.
	Ignore []string
	// AssumeLoaded takes the caller's word that the servers have loaded this very file, where nothing shows it.
	AssumeLoaded bool
	// ReloadCommand runs through the shell for each copy that is not yet loaded.
	ReloadCommand string
	ReloadOutput  io.Writer
	// ReloadContext is the kubeconfig context, for the command to read in $KUBECTL_SECRETS_CONTEXT.
	ReloadContext string
	Wait          bool
	// WaitTimeout bounds each wait for the servers, and an outage during a rewrite. 0 is without limit.
	WaitTimeout time.Duration
}

// Cluster is one cluster's API.
type Cluster struct {
	Config  *rest.Config
	Clients *kube.Clients

	options  Options
	reporter *progress.Reporter
	// clockOffset turns our time into the API server's.
	clockOffset time.Duration
	servers     *apiservers.Finder
	// distribution is nil until it is needed.
	distribution *distro.Facts

	// lock is nil in a dry run, and when a run that can do without it may not take it.
	lock *lock.Lock
	// peeked is the Lease as it was before it was taken, and kept the journal as the history has it.
	peeked lock.Record
	kept   string
}

// New contacts no one.
func New(config *rest.Config, options Options, reporter *progress.Reporter) (*Cluster, error) {
	clients, err := kube.New(ForControl(config))
	return &Cluster{Config: config, Clients: clients, options: options, reporter: reporter}, err
}

// ForControl is for the few requests that steer a run.
func ForControl(config *rest.Config) *rest.Config {
	if config == nil {
		return nil
	}
	control := rest.CopyConfig(config)
	control.Timeout = cmp.Or(control.Timeout, CallTimeout)
	control.Wrap(retry.Briefly)
	return control
}

// Connect learns the API server's time. pods is nil unless the control plane is hosted in another cluster.
func (c *Cluster) Connect(ctx context.Context, pods apiservers.HostingPods) error {
	c.reporter.Start("Connecting")
	defer c.reporter.Pause()
	now, err := c.Clients.Now(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrCannotConnect, err)
	}
	c.clockOffset = time.Until(now)
	c.servers = apiservers.New(c.Clients, c.Config, c.Now, apiservers.Options{
		URLs: c.options.URLs, Ignore: c.options.Ignore, Hosted: pods != nil, Pods: pods,
	})
	return nil
}

// Close frees the Lease, even after an interrupt.
func (c *Cluster) Close(ctx context.Context) {
	if c.lock != nil {
		c.keepJournal(ctx)
		c.lock.Release(ctx)
	}
	if c.servers != nil {
		c.servers.Close()
	}
}

// Now is the API server's time, up to a second early. Without a cluster it is ours.
func (c *Cluster) Now() time.Time {
	if c == nil {
		return time.Now()
	}
	return time.Now().Add(c.clockOffset)
}

// Survey asks every API server.
func (c *Cluster) Survey(ctx context.Context) apiservers.Survey { return c.servers.Survey(ctx) }

// SurveyBriefly is for a command that can do without the servers' word.
func (c *Cluster) SurveyBriefly(ctx context.Context) apiservers.Survey {
	limit := 2 * BestEffortTimeout
	if len(c.options.Ignore) > 0 {
		limit += 15 * time.Second // To see whether an ignored server still renews its Lease.
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return c.servers.Survey(ctx)
}

// Probe has a result for each server that answered, in order.
func (c *Cluster) Probe(ctx context.Context, survey apiservers.Survey) (probes []apiservers.Probed, err error) {
	if err := c.Clients.Require(ctx, apiservers.ProbePermissions...); err != nil {
		return nil, err
	}
	if c.lock != nil {
		// One that stays is an empty Secret like any other.
		_ = apiservers.RemoveProbes(ctx, c.Clients)
	}
	for _, server := range survey.Reached() {
		probes = append(probes, apiservers.Probe(ctx, server, survey.Reached()))
	}
	return probes, nil
}

// ObserveDistribution reads anew what the API shows of the cluster's make.
func (c *Cluster) ObserveDistribution(ctx context.Context) distro.Facts {
	c.distribution = new(distro.Observe(ctx, c.Clients).Without(c.options.Ignore))
	return *c.distribution
}

// Distribution is as it was last observed. Otherwise it is best effort: the smaller roles may not read all of it.
func (c *Cluster) Distribution(ctx context.Context) distro.Facts {
	if c.distribution != nil {
		return *c.distribution
	}
	ctx, cancel := context.WithTimeout(ctx, BestEffortTimeout)
	defer cancel()
	return c.ObserveDistribution(ctx)
}

// UID is that of the namespace kube-system, or empty if that cannot be read.
func (c *Cluster) UID(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, BestEffortTimeout)
	defer cancel()
	namespace, err := c.Clients.Core.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return ""
	}
	return string(namespace.UID)
}

// User is for the record only, so it may be empty: servers answer from 1.28.
func (c *Cluster) User(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, BestEffortTimeout)
	defer cancel()
	version, review := authenticationv1.SchemeGroupVersion, &unstructured.Unstructured{}
	review.SetGroupVersionKind(version.WithKind("SelfSubjectReview"))
	review, err := c.Clients.Dynamic.Resource(version.WithResource("selfsubjectreviews")).
		Create(ctx, review, metav1.CreateOptions{})
	if err != nil {
		return ""
	}
	name, _, _ := unstructured.NestedString(review.Object, "status", "userInfo", "username")
	return name
}

// History returns the record of past runs.
func (c *Cluster) History(ctx context.Context) ([]history.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, BestEffortTimeout)
	defer cancel()
	return history.Read(ctx, c.Clients.Core, c.reporter.Warnf)
}

// Record adds a run to the history, even after an interrupt.
func (c *Cluster) Record(ctx context.Context, record history.Record) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), BestEffortTimeout)
	defer cancel()
	if err := history.Append(ctx, c.Clients.Core, record); err != nil {
		c.reporter.Warnf("this run was not added to the history: %v", err)
	}
}

// LatestRenewal returns the Lease that an API server renewed last, with its revision as etcd has it.
func (c *Cluster) LatestRenewal(ctx context.Context) (name string, revision int64, found bool) {
	ctx, cancel := context.WithTimeout(ctx, BestEffortTimeout)
	defer cancel()
	client := c.Clients.Coordination.Leases(metav1.NamespaceSystem)
	all, err := client.List(ctx, metav1.ListOptions{LabelSelector: apiservers.IdentitySelector})
	for i := 0; err == nil && i < len(all.Items); i++ {
		// Unlike a list, a GET never comes from the cache.
		if lease, err := client.Get(ctx, all.Items[i].Name, metav1.GetOptions{}); err == nil {
			if at, _ := strconv.ParseInt(lease.ResourceVersion, 10, 64); at > revision {
				name, revision = lease.Name, at
			}
		}
	}
	return name, revision, name != ""
}
