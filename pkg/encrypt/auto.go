package encrypt

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/nodepod"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/distro"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/supervisor"
)

// Auto, as the only location, finds every copy of the config from the cluster.
const Auto = "auto"

// UsesNodes reports whether the locations may start Pods on the cluster's nodes.
func (o ConfigOptions) UsesNodes() bool {
	return slices.ContainsFunc(o.Locations, func(l string) bool { return l == Auto || strings.HasPrefix(l, "node://") })
}

// findConfig replaces Auto with the locations that it stands for, and makes ready to reach nodes.
func (r *runner) findConfig(ctx context.Context) (err error) {
	options := &r.options.Config
	r.auto = slices.Contains(options.Locations, Auto)
	switch {
	case r.auto && len(options.Locations) > 1:
		return errors.New("give --encryption-config auto alone: it finds every copy")
	case !options.UsesNodes() && options.NodeImage+options.NodeNamespace != "":
		return errors.New("--node-image and --node-namespace are for --encryption-config auto or node://")
	case !options.UsesNodes():
		return nil
	}
	r.pods, err = nodepod.New(r.cluster, nodepod.Options{Namespace: options.NodeNamespace, Image: options.NodeImage, Patience: r.goal.WaitTimeout})
	if err != nil {
		return err
	}
	r.observer.progress("Looking for the config", 0, 0)
	defer r.observer.progress("", 0, 0)
	r.distro = r.observeDistribution(ctx)
	if !r.auto {
		return nil
	}
	finding, err := r.distro.Find()
	switch {
	case err != nil:
		return err
	case !finding.Unconfigured || r.report.Command == CommandEnable:
		options.Locations, err = r.locationsOf(ctx, finding)
		return err
	case r.report.Command == "":
		options.Locations = nil
		return nil
	case r.report.Command == CommandRecover:
		return problem.Refusef("no API server has --encryption-provider-config, so they cannot tell where the config is").
			Hintf("if they lost the flag, as in an upgrade, do not run 'enable': give the file as --encryption-config node://NODE/PATH, once for each node")
	}
	return r.distro.RefuseUnencrypted()
}

func (r *runner) observeDistribution(ctx context.Context) *distro.Facts {
	return new(distro.Observe(ctx, r.clients).Without(r.options.Servers.Ignore))
}

func (r *runner) locationsOf(ctx context.Context, finding distro.Finding) (locations []string, err error) {
	if finding.Supervisor != "" {
		address, err := supervisor.Locate(ctx, r.clients, r.cluster.Host)
		return []string{address.String()}, err
	}
	for _, found := range finding.Copies {
		locations = append(locations, found.Address())
	}
	return locations, nil
}

// distribution is best effort where the run does not depend on it: the older roles may not read all of it.
func (r *runner) distribution(ctx context.Context) distro.Facts {
	if r.distro == nil {
		ctx, cancel := context.WithTimeout(ctx, bestEffortTimeout)
		defer cancel()
		r.distro = r.observeDistribution(ctx)
	}
	return *r.distro
}

// checkOwner refuses what the distribution would undo, whatever the file's path.
func (r *runner) checkOwner(ctx context.Context) error {
	if r.options.Config.AllowManaged || len(r.copiesOnHosts()) == 0 {
		return nil
	}
	if vault := r.peeked.Vault; vault != "" && !slices.Contains(r.options.Config.Locations, vault) {
		return problem.Refusef("the config was last changed through %s, which would not get this edit, and would undo it when it is next handed out", vault).
			Hintf("%s", throughVault(vault)).Hintf("if the config is no longer kept there, pass --allow-managed-config")
	}
	if err := r.distribution(ctx).CheckConfigEdit(r.copiesOnHosts()[0].String()); err != nil || !r.staticPods().Configures() && !r.staticPods().Records() {
		return err
	}
	return r.distro.CheckManifestEdit()
}

func throughVault(vault string) string {
	return "to change the key, pass --encryption-config " + shell.Quote(vault) + " with its --read-command and --write-command; see 'kubectl secrets help gitops'"
}

func (r *runner) copiesOnHosts() []*configCopy {
	k, ours := r.store.(*copies)
	if !ours {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(k.all), func(c *configCopy) bool { return c.Host() == "" })
}

func (r *runner) copiesOnNodes() []*configCopy {
	return slices.DeleteFunc(r.copiesOnHosts(), func(c *configCopy) bool { return !strings.HasPrefix(c.String(), "node://") })
}

// removeLeftovers needs the Lease. It also outwaits a node that is still trying out a manifest.
func (r *runner) removeLeftovers(ctx context.Context) error {
	var nodes []string
	for _, c := range r.copiesOnNodes() {
		nodes = append(nodes, c.Host())
	}
	if nodes == nil {
		return nil
	}
	r.progress("Waiting for the Pods of earlier runs to end", 0, 0)
	return r.pods.Sweep(ctx, nodes)
}

func (r *runner) removePods(ctx context.Context) {
	if r.pods == nil {
		return
	}
	if err := r.pods.Close(ctx); err != nil {
		r.observer.warnf("%v", err)
	}
}
