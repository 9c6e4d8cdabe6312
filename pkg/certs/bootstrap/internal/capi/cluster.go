package capi

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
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
		return slices.Contains(signs, "true") ||
			slices.ContainsFunc(status.Items("conditions"), func(condition manifest.Value) bool {
				return condition.Text("type") == "ControlPlaneInitialized" && condition.Text("status") == "True"
			})
	})
}

// clusterCheck is the part of a run that is about one cluster.
type clusterCheck struct {
	*run
	*cluster
	// nodeFiles are the control plane's files entries, by path.
	nodeFiles map[string]*keycheck.Item
	// otherFiles are the rest of each config's, by path.
	otherFiles map[*object]map[string]*keycheck.Item
	// held and issuers are by suffix.
	held      map[string]slotMaterial
	issuers   map[string]keycheck.Issuer
	generated []string
}

func (c *clusterCheck) check() {
	if c.isBeingDeleted() {
		if isSuccessor := c.object.isInput() && c.object.Get("metadata", "deletionTimestamp").IsEmpty(); !isSuccessor {
			c.Infof(finding.ClusterDeleting, c.place(),
				"it is being deleted, so it needs no key material any more")
			return
		}
		c.Infof(finding.ClusterDeleting, c.place(),
			"the live Cluster of this name is being deleted, so the input was checked as a new one")
	}
	findings := c.Record(c.checkMaterialOfCluster)
	findings = append(findings, c.Record(func() { c.Again(findings, c.checkPrograms) })...)
	for _, f := range findings {
		if strings.HasPrefix(f.Object, kindSecret+" ") && f.File == "" {
			c.addWake(f)
		}
		// Bootstrap data is written once, and the kubeconfig is no part of it.
		inData := f.Object != ref{kindSecret, c.Namespace, c.secretName(suffixKubeconfig).Name}.String()
		if f.Severity == finding.Error && f.File == "" && inData && c.unstarted != nil && !c.initialized() {
			words := append([]string{"delete", "machine", "-n", c.Namespace, "--wait=false"}, c.unstarted...)
			f.Then.Text = "once the cluster has the fix, replace the machines that got the old bootstrap data"
			f.Then.Command = problem.Kubectl(words...).And(f.Then.Command)
		}
	}
}

// wake returns the command that makes the controllers look at the Secrets again. They do not watch
// them, and after a failure they wait for up to 17 minutes.
func (c *clusterCheck) wake() (command problem.Command) {
	if c.provider() != kubeadmProvider || c.Name == unnamed || hasVariable(c.Name) {
		return command
	}
	annotate := func(objects ...string) problem.Command {
		mark := "kubectl-secrets.io/woken=" + c.Now.UTC().Format(time.RFC3339)
		return problem.Kubectl(slices.Concat([]string{"annotate"}, objects,
			[]string{"-n", c.Namespace, "--overwrite", mark})...)
	}
	// Unlike a name, a selector does not fail for objects that are yet to be applied.
	ofCluster := "--selector=" + clusterNameLabel + "=" + c.Name
	switch {
	case !strings.HasPrefix(c.controlPlaneKind, kindKCP):
	case c.controlPlane != nil && c.controlPlane.kind == kindKCP && c.controlPlane.live.Exists():
		command = annotate("kubeadmcontrolplane", c.controlPlane.name)
	default:
		command = annotate("kubeadmcontrolplane", ofCluster)
	}
	if slices.ContainsFunc(c.configs, func(o *object) bool {
		return o.kind == kindKubeadmConfig && o.live.Exists() && !o.isSpent()
	}) {
		command = command.And(annotate("kubeadmconfig", ofCluster))
	}
	return command
}

// addWake completes the fix of a Secret that holds the controllers up.
func (c *clusterCheck) addWake(f *finding.Finding) {
	switch calls, wake := f.Fix.Command.Calls(), c.wake(); {
	case f.Severity != finding.Error || wake.IsZero():
	case len(calls) == 0:
		f.Fix = problem.Advise(f.Fix.Text+". The controllers must then be woken, or they wait for up to 17 minutes",
			wake)
	case calls[0].Program == problem.ProgramKubectl:
		f.Fix.Command = f.Fix.Command.And(wake)
	default:
		f.Then = problem.Advise("store the result in the Secret, and wake the controllers", wake)
	}
}

func (c *clusterCheck) checkMaterialOfCluster() {
	c.reportUnknowns()
	reach := c.reportPatches()
	mode := c.etcdMode(reach)
	slots := c.slots(mode)
	c.checkConfigs(slots)
	if c.Name != unnamed || c.controlPlane != nil {
		c.checkSlots(slots)
	}
	for _, config := range c.configs {
		if c.otherFiles[config] != nil {
			c.checkOtherFiles(config)
			c.checkJoin(config)
		}
	}
	c.checkEtcdPlacement()
	if mode == externalEtcd {
		c.checkExternalEtcd(reach)
	} else if c.options.ProbeEtcd && !c.options.AllNamespaces {
		c.Infof(finding.EtcdNotProbed, c.place(), "no external etcd is configured, so there is nothing to probe")
	}
}

func (c *clusterCheck) checkSlots(slots []slot) {
	for _, s := range slots {
		c.checkSlot(s, slots)
	}
	if len(c.generated) > 0 && c.Name != unnamed {
		c.Infof(finding.WillBeGenerated, c.place(),
			"Cluster API will generate %s, unless they exist by then", strings.Join(c.generated, ", "))
	}
	for _, suffix := range []string{suffixProxy, suffixEtcd} {
		if found := c.secrets[c.secretName(suffix)]; found != nil && c.provider() == kubeadmProvider {
			c.Distinct(found.place, c.issuers[suffix], c.issuers[suffixCA])
		}
	}
	c.checkSharedPaths(slots)
}

func (c *clusterCheck) checkJoin(config *object) {
	itemOf := func(name string, value manifest.Value) *keycheck.Item {
		return &keycheck.Item{Place: config.at(value), Name: name, Data: []byte(value.Text()),
			Unknown: whyUnknown(value.Text())}
	}
	for _, field := range []string{"initConfiguration", "joinConfiguration"} {
		if part := config.config.Get(field); kubeadm.CheckJoin(c.Checker, part, c.issuers[suffixCA], itemOf) {
			c.needsOwnCA(finding.CAHashMismatch, config.at(part), "caCertHashes", suffixCA)
		}
	}
	// In a live one, the controller keeps its own token valid.
	if config.isInput() || config.kind != kindKubeadmConfig {
		kubeadm.DoubtJoin(c.Checker, config.config.Get("joinConfiguration"), itemOf)
	}
}

func (c *clusterCheck) etcdMode(reach patchReach) etcdMode {
	switch {
	case c.controlPlane == nil || reach.etcdMode ||
		hasVariable(c.configuration("etcd").Text()+c.configuration().Text()):
		return unknownEtcd
	case c.configuration("etcd", "external").IsEmpty():
		return stackedEtcd
	}
	return externalEtcd
}

func (c *clusterCheck) reportUnknowns() {
	for _, d := range c.dangling {
		c.Unverifiedf(finding.ReferenceUnresolved, d.from, "%s was not found, so what it needs was not checked", d.to).
			Fixf("add its manifest with -f")
	}
	switch {
	case c.Name == unnamed && c.controlPlane != nil:
		c.Unverifiedf(finding.ClusterNameUnknown, c.place(),
			"nothing says which Cluster this belongs to, and the Secrets are named after it").
			Fixf("add the Cluster's manifest with -f, or pass --cluster-name")
	case c.controlPlaneKind != "" && c.provider() == otherProvider:
		c.Unverifiedf(finding.ControlPlaneUnknown, c.place(),
			"the Secrets that a %s needs are not known; only those common to all providers were checked",
			c.controlPlaneKind)
	case c.controlPlaneKind == "" && c.Name != unnamed && len(c.dangling) == 0:
		c.Unverifiedf(finding.ControlPlaneUnknown, c.place(),
			"no control plane was found, so only the Secrets that exist were checked").
			Fixf("add the manifests of the Cluster and its control plane with -f")
	}
}
