package capi

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

// resolver finds each object's cluster the way the controllers do: by references first,
// and only then by owners, the label and the name that the user gave.
type resolver struct {
	*inventory
	givenName        string
	clusters         []*cluster
	byName           map[types.NamespacedName]*cluster
	used             map[*object]bool
	patchedTemplates map[templateUse]*object
}

func resolve(inv *inventory, givenName string) *resolver {
	r := &resolver{inventory: inv, givenName: givenName, byName: map[types.NamespacedName]*cluster{},
		used: map[*object]bool{}, patchedTemplates: map[templateUse]*object{}}
	for _, step := range []func(*object){r.resolveCluster, r.resolveMachine, r.resolveLoneClass, r.resolveOrphan} {
		for _, o := range inv.objects {
			step(o)
		}
	}
	return r
}

// cluster returns the cluster of that name. Each unnamed one is another.
func (r *resolver) cluster(namespace, name string) *cluster {
	key := types.NamespacedName{Namespace: namespace, Name: cmp.Or(name, unnamed)}
	if r.byName[key] == nil || name == "" {
		r.byName[key] = &cluster{NamespacedName: key}
		r.clusters = append(r.clusters, r.byName[key])
	}
	return r.byName[key]
}

// attach adds the config that a reference names, if it is of a kind that we read.
func (r *resolver) attach(c *cluster, from *object, reference manifest.Value, prepare func(*object) *object) *object {
	target := from.follow(reference)
	if kinds[target.kind].config == nil {
		return nil
	}
	config := r.byRef[target]
	if config == nil {
		c.dangling = append(c.dangling, danglingRef{from.at(reference), target})
		return nil
	}
	r.used[config] = true
	config = prepare(config)
	if !slices.Contains(c.configs, config) {
		c.configs = append(c.configs, config)
	}
	return config
}

func asItIs(config *object) *object { return config }

func (r *resolver) attachControlPlane(
	c *cluster, from *object, reference manifest.Value, prepare func(*object) *object,
) {
	c.controlPlaneKind, c.controlPlane = reference.Text("kind"), r.attach(c, from, reference, prepare)
}

func (r *resolver) resolveCluster(o *object) {
	if o.kind != kindCluster {
		return
	}
	c := r.cluster(o.namespace, cmp.Or(o.name, r.givenName))
	c.object = o
	className := classOf(o)
	class, liveRef := r.byRef[className], o.live.Get("spec", "controlPlaneRef")
	switch reference := o.Get("spec", "controlPlaneRef"); {
	case reference.Exists():
		r.attachControlPlane(c, o, reference, asItIs)
	case liveRef.Exists() && !class.isInput():
		r.attachControlPlane(c, o, liveRef, asItIs)
	case className.name == "":
	case class == nil:
		c.dangling = append(c.dangling, danglingRef{o.at(o.Get("spec", "topology")), className})
	default:
		r.applyClass(c, class)
	}
}

func (r *resolver) resolveMachine(o *object) {
	machine := kinds[o.kind].machine
	if machine == nil {
		return
	}
	spec := o.Get(machine...)
	c := r.cluster(o.namespace, cmp.Or(o.Text("spec", "clusterName"), spec.Text("clusterName"), r.ownCluster(o)))
	c.hasMachine = c.hasMachine || hasComeUp(o.Value) || hasComeUp(o.live)
	reference := spec.Get("bootstrap", "configRef")
	if o.kind == "Machine" && reference.Exists() && o.live.Text("spec", "bootstrap", "dataSecretName") != "" &&
		!hasComeUp(o.live) {
		c.unstarted = append(c.unstarted, o.name)
	}
	if !o.isInput() && r.byRef[o.follow(reference)] == nil {
		return // Old MachineSets outlive their templates.
	}
	config := r.attach(c, o, reference, asItIs)
	standalone := c.controlPlaneKind == "" || kinds[c.controlPlaneKind].group == bootstrapGroup
	// Of several standalone Machines, the one that runs init has the ClusterConfiguration.
	if config != nil && standalone && o.Get("metadata", "labels", controlPlaneLabel).Exists() &&
		c.configuration().IsEmpty() {
		c.controlPlaneKind, c.controlPlane = config.kind, config
	}
}

// hasComeUp takes a Machine or a MachinePool.
func hasComeUp(machine manifest.Value) bool {
	return machine.Text("spec", "providerID") != "" || !machine.Get("spec", "providerIDList").IsEmpty() ||
		!machine.Get("status", "nodeRef").IsEmpty()
}

func (r *resolver) resolveLoneClass(o *object) {
	if o.kind == kindClusterClass && o.isInput() && !r.used[o] {
		r.applyClass(r.vacantCluster(o), o)
	}
}

func (r *resolver) resolveOrphan(o *object) {
	info := kinds[o.kind]
	if info.config == nil || !o.isInput() || r.used[o] {
		return
	}
	runsInit := !isTemplate(o) && !o.config.Get("clusterConfiguration").IsEmpty()
	if info.group != controlPlaneGroup && !runsInit {
		c := r.cluster(o.namespace, r.ownCluster(o))
		c.configs = append(c.configs, o)
		return
	}
	c := r.vacantCluster(o)
	c.controlPlaneKind, c.controlPlane, c.configs = o.kind, o, append(c.configs, o)
}

// vacantCluster returns o's cluster, unless the input has already given that a control plane.
func (r *resolver) vacantCluster(o *object) *cluster {
	if c := r.cluster(o.namespace, r.ownCluster(o)); !c.controlPlane.isInput() {
		return c
	}
	return r.cluster(o.namespace, "")
}

func (r *resolver) ownCluster(o *object) string {
	for _, owner := range o.Items("metadata", "ownerReferences") {
		if owner.Text("kind") == kindCluster {
			return owner.Text("name")
		}
	}
	return cmp.Or(o.Text("metadata", "labels", clusterNameLabel), r.givenName)
}

func isTemplate(o *object) bool { return o != nil && strings.HasSuffix(o.kind, "Template") }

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
	patchedFor := func(field, workerClass string) func(*object) *object {
		return func(template *object) *object { return r.patched(templateUse{class, template, field, workerClass}) }
	}
	r.attachControlPlane(c, class, cmp.Or(spec.Get("controlPlane", "templateRef"), spec.Get("controlPlane", "ref")),
		patchedFor("controlPlane", ""))
	for _, group := range []string{"machineDeployments", "machinePools"} {
		for _, worker := range spec.Items("workers", group) {
			reference := cmp.Or(worker.Get("bootstrap", "templateRef"), worker.Get("template", "bootstrap", "ref"))
			uses := func(w manifest.Value) bool { return w.Text("class") == worker.Text("class") }
			if c.object == nil || slices.ContainsFunc(c.object.Items("spec", "topology", "workers", group), uses) {
				r.attach(c, class, reference, patchedFor(strings.TrimSuffix(group, "s")+"Class", worker.Text("class")))
			} else {
				r.used[r.byRef[class.follow(reference)]] = true
			}
		}
	}
}
