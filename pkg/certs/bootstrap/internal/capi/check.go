// Package capi checks the Secrets and files that Cluster API bootstraps a cluster from.
package capi

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/pick"
)

// Options select the clusters that Manifests touch or, without any, live Clusters.
type Options struct {
	Manifests []manifest.File
	// Clusters names live Clusters. Without names, all in the namespace are checked.
	Clusters []string
	// Namespace is also that of manifests that name none. The default is "default".
	Namespace     string
	AllNamespaces bool
	// ClusterName is the cluster of manifests that do not name theirs.
	ClusterName string
	// EmitSecrets builds every missing Secret, or none if one cannot be built.
	EmitSecrets bool
	// ProbeEtcd connects to each external etcd endpoint.
	ProbeEtcd bool
	// The etcd files stand in for what a missing Secret should hold. Each may be nil.
	EtcdCACert, EtcdCert, EtcdKey *manifest.File
	// ExpiresWithin is how near an expiry must be to draw a warning. With zero, only what has expired is reported.
	ExpiresWithin time.Duration
}

// Result is what a check returns besides its findings.
type Result struct {
	Checked []string
	Emitted []corev1.Secret
}

// run is one check of any number of clusters.
type run struct {
	keycheck.Checker
	options Options
	*resolver
	// local is set when the management cluster is not consulted.
	local      bool
	lookalikes lookalikes
	missing    []missingSecret
	probes     []probe
}

// Check reports on the clusters that the options select. With nil clients, it reads the manifests alone.
func Check(ctx context.Context, checker keycheck.Checker, clients *kube.Clients, o Options) (Result, error) {
	inv := readInput(checker, o)
	r := &run{Checker: checker, options: o, local: clients == nil}
	source := &management{Clients: clients, inventory: inv, occupied: map[string]bool{}}
	if !r.local {
		if err := source.readObjects(ctx, o); err != nil {
			return Result{}, err
		}
	}
	r.resolver = resolve(inv, o.ClusterName)
	clusters, err := r.selected()
	if err != nil {
		return Result{}, err
	}
	if !r.local {
		if err := source.readSecrets(ctx, clusters); err != nil {
			return Result{}, err
		}
		if source.clusters == nil {
			r.Unverifiedf(finding.NothingChecked, finding.Place{Object: "Clusters"},
				"this cluster does not serve Cluster API, so nothing was compared with a running Cluster").
				Fixf("name the management cluster with --context, or check the manifests alone with --local")
		}
		if err := r.checkNamespaces(ctx, source); err != nil {
			return Result{}, err
		}
	}
	secrets := slices.SortedFunc(maps.Values(inv.secrets), func(a, b *secret) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	r.lookalikes = r.indexLookalikes(secrets)
	result := Result{Checked: []string{}}
	for _, c := range clusters {
		(&clusterCheck{run: r, cluster: c, held: map[string]slotMaterial{}, issuers: map[string]keycheck.Issuer{},
			otherFiles: map[*object]map[string]*keycheck.Item{}}).check()
		result.Checked = append(result.Checked, c.subject())
	}
	if len(clusters) == 0 {
		r.Errorf(finding.NothingChecked, finding.Place{Object: "Clusters"}, "there is none here, "+
			"so nothing was checked").
			Fixf("name the namespace with -n or pass -A, and name the management cluster with --context")
	}
	r.checkUnreadSecrets(secrets)
	if err := r.checkEtcdFiles(); err != nil {
		return Result{}, err
	}
	result.Emitted = r.settleMissing(finding.HasError(r.Record(func() { r.runProbes(ctx) })))
	return result, ctx.Err()
}

func (c *cluster) subject() string {
	if c.Name == unnamed && len(c.configs) > 0 {
		return c.configs[0].String()
	}
	return ref{kindCluster, c.Namespace, c.Name}.String()
}

// selected returns the named Clusters, those that the manifests touch, or else all.
func (r *run) selected() ([]*cluster, error) {
	if len(r.options.Manifests) == 0 {
		live := pick.Where(r.clusters, func(c *cluster) bool {
			return c.object != nil && (len(r.options.Clusters) == 0 || slices.Contains(r.options.Clusters, c.Name))
		})
		for _, name := range r.options.Clusters {
			if !slices.ContainsFunc(live, func(c *cluster) bool { return c.Name == name }) {
				return nil, problem.Failf("there is no Cluster %q in namespace %s", name, r.options.Namespace).
					Hintf("name its namespace with -n, or check its manifests with -f")
			}
		}
		return live, nil
	}
	owners := map[types.NamespacedName]bool{}
	named := slices.ContainsFunc(r.clusters, func(c *cluster) bool { return c.Name == r.options.ClusterName })
	for name := range r.secrets {
		for _, owner := range prefixes(name) {
			owners[owner] = true
			if !named && owner.Name == r.options.ClusterName && owner.Name != "" {
				r.cluster(owner.Namespace, owner.Name)
			}
		}
	}
	touched := pick.Where(r.clusters, func(c *cluster) bool {
		return c.object.isInput() || c.class.isInput() || slices.ContainsFunc(c.configs, (*object).isInput) ||
			owners[c.NamespacedName]
	})
	switch {
	case len(touched) > 0:
		return touched, nil
	case r.unreadable != nil:
		return nil, r.unreadable
	}
	return nil, problem.Failf("the input has no Cluster API cluster, control plane or bootstrap config").
		Hintf("for Secrets alone, name their cluster with --cluster-name; for subfolders, pass -R").
		Hintf("kubeadm's own config goes with --pki-dir, as --kubeadm-config")
}

// prefixes returns the name up to each of its dashes: the clusters that a Secret may be named after.
func prefixes(name types.NamespacedName) (all []types.NamespacedName) {
	for i, letter := range name.Name {
		if letter == '-' {
			all = append(all, types.NamespacedName{Namespace: name.Namespace, Name: name.Name[:i]})
		}
	}
	return all
}

func (c *cluster) mayOwn(secret types.NamespacedName) bool {
	return secret.Namespace == c.Namespace && strings.HasPrefix(secret.Name, c.Name+"-")
}

// checkNamespaces asks only about those in which the lists found nothing. An empty list does not
// tell an empty namespace from a mistyped one.
func (r *run) checkNamespaces(ctx context.Context, m *management) error {
	for _, name := range m.namespaces {
		if name == metav1.NamespaceAll || m.occupied[name] || r.declaredNamespaces[name] {
			continue
		}
		place := finding.Place{Object: "Namespace " + name}
		switch _, err := m.Core.Namespaces().Get(ctx, name, metav1.GetOptions{}); {
		case apierrors.IsNotFound(err) && len(r.options.Manifests) == 0:
			return problem.Failf("there is no namespace %q", name).
				Hintf("name the Clusters' namespace with -n, or pass -A")
		case apierrors.IsNotFound(err):
			r.Errorf(finding.NamespaceMissing, place,
				"it does not exist, and the input does not create it, so no Secret was found there").
				Fixf("correct the name or --context; if it is new").Run(problem.Kubectl("create", "namespace", name))
		case apierrors.IsForbidden(err):
			r.Unverifiedf(finding.NamespaceMissing, place,
				"nothing was found in it, and you may not ask whether it exists").
				Fixf("check its spelling, or get permission to get namespaces")
		case err != nil:
			return fmt.Errorf("getting namespace %s: %w", name, err)
		}
	}
	return nil
}
