package capi

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

// Each cmp.Or here has v1beta2's path first, and then that of the earlier versions.

func classOf(cluster *object) ref {
	topology := cluster.Get("spec", "topology")
	return ref{
		kindClusterClass,
		namespaceOr(cmp.Or(topology.Text("classRef", "namespace"), topology.Text("classNamespace")), cluster.namespace),
		cmp.Or(topology.Text("classRef", "name"), topology.Text("class")),
	}
}

func (r *resolver) applyClass(c *cluster, class *object) {
	c.class, r.used[class] = class, true
	spec := class.Get("spec")
	r.attachControlPlane(c, class, cmp.Or(spec.Get("controlPlane", "templateRef"), spec.Get("controlPlane", "ref")))
	for _, group := range []string{"machineDeployments", "machinePools"} {
		for _, worker := range spec.Items("workers", group) {
			reference := cmp.Or(worker.Get("bootstrap", "templateRef"), worker.Get("template", "bootstrap", "ref"))
			uses := func(w manifest.Value) bool { return w.Text("class") == worker.Text("class") }
			if c.object == nil || slices.ContainsFunc(c.object.Items("spec", "topology", "workers", group), uses) {
				r.attach(c, class, reference)
			} else {
				r.used[r.byRef[class.follow(reference)]] = true
			}
		}
	}
}

// patchReach is what a ClusterClass's patches may change. We do not evaluate them.
type patchReach struct{ etcdMode, etcdDetails bool }

func (c *clusterCheck) patches() (reach patchReach) {
	if c.class == nil {
		return reach
	}
	for _, patch := range c.class.Items("spec", "patches") {
		extension := !patch.Get("external").IsEmpty()
		etcd, files := extension, extension
		reach.etcdMode = reach.etcdMode || extension
		for _, definition := range patch.Items("definitions") {
			config := kinds[definition.Text("selector", "kind")].config
			if config == nil {
				continue
			}
			root := "/" + strings.Join(config, "/")
			external := root + "/clusterConfiguration/etcd/external"
			for _, operation := range definition.Items("jsonPatches") {
				path := operation.Text("path")
				reach.etcdMode = reach.etcdMode || contains(path, external)
				etcd = etcd || overlaps(path, external)
				files = files || overlaps(path, root+"/files") || overlaps(path, root+"/users")
			}
		}
		reach.etcdDetails = reach.etcdDetails || etcd
		c.undetermined(patch, etcd, "external etcd")
		c.undetermined(patch, files, "files or users")
	}
	return reach
}

func (c *clusterCheck) undetermined(patch manifest.Value, reached bool, what string) {
	if reached {
		c.Unverifiedf(finding.PatchUndetermined, c.class.at(patch), "patch %q can change %s, and patches are not evaluated", patch.Text("name"), what).
			Fixf("check the live Cluster once it is applied: its control plane has the patches in it")
	}
}

// contains reports whether one JSON pointer is the other, or above it.
func contains(outer, inner string) bool { return strings.HasPrefix(inner+"/", outer+"/") }

func overlaps(a, b string) bool { return contains(a, b) || contains(b, a) }
