package capi

import (
	"cmp"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/kubeadm"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

// unnamed stands for a cluster's name when nothing gives it.
const unnamed = "<cluster>"

// cluster is the objects that make one workload cluster. Any of them may be unseen.
type cluster struct {
	types.NamespacedName
	object           *object
	controlPlaneKind string
	controlPlane     *object
	// configs are the objects with files and users, the control plane among them.
	configs  []*object
	class    *object
	dangling []danglingRef
	// hasMachine is set if a Machine of it has come up. A restore keeps that, though it drops every status.
	hasMachine bool
	// unstarted are the live Machines that have their bootstrap data, and have not come up.
	unstarted []string
}

type danglingRef struct {
	from finding.Place
	to   ref
}

func (c *cluster) provider() provider { return kinds[c.controlPlaneKind].provider }

func (c *cluster) secretName(suffix string) types.NamespacedName {
	return types.NamespacedName{Namespace: c.Namespace, Name: c.Name + "-" + suffix}
}

func (c *cluster) place() finding.Place {
	if o := cmp.Or(c.object, c.controlPlane); o != nil {
		return o.place()
	}
	return finding.Place{Object: ref{kindCluster, c.Namespace, c.Name}.String()}
}

// configuration returns a part of the control plane's kubeadm ClusterConfiguration.
func (c *cluster) configuration(fields ...string) manifest.Value {
	if c.controlPlane == nil {
		return manifest.Value{}
	}
	return c.controlPlane.config.Get("clusterConfiguration").Get(fields...)
}

func (c *cluster) certificatesDir() string {
	return path.Clean(cmp.Or(c.configuration("certificatesDir").Text(), kubeadm.DefaultDir))
}

// isBeingDeleted is true of a live Cluster also when the input has one of its name.
func (c *cluster) isBeingDeleted() bool {
	return c.object != nil && !cmp.Or(c.object.live, c.object.Value).Get("metadata", "deletionTimestamp").IsEmpty()
}

// initialized reports whether the first control-plane node has come up, in any API version's words.
func (c *cluster) initialized() bool {
	if c.isBeingDeleted() {
		return false // What the input holds is for the next cluster of that name.
	}
	return c.hasMachine || slices.ContainsFunc([]*object{c.object, c.controlPlane}, func(o *object) bool {
		if o == nil {
			return false
		}
		status := cmp.Or(o.live, o.Value).Get("status")
		signs := []string{
			status.Text("initialization", "controlPlaneInitialized"), status.Text("initialized"),
			status.Text("controlPlaneInitialized"), status.Text("controlPlaneReady"),
		}
		return slices.Contains(signs, "true") || slices.ContainsFunc(status.Items("conditions"), func(condition manifest.Value) bool {
			return condition.Text("type") == "ControlPlaneInitialized" && condition.Text("status") == "True"
		})
	})
}
