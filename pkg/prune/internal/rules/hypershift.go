package rules

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/hypershift"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

// TokenLifetime is how long HyperShift lets nodes finish booting from a superseded token.
const TokenLifetime = 2 * time.Hour

var configHash = regexp.MustCompile(`^[0-9a-f]{8}$`)

// pool is the NodePool that a Secret says it belongs to.
type pool struct {
	inventory.Object
	// controlPlane is the Secret's namespace.
	controlPlane string
}

// judgeHyperShift sees only hashes that no NodePool, MachineSet or Machine records, as the
// others are in use. It is left to ask whether the hash could be one that is yet to be recorded.
func judgeHyperShift(s *inventory.Secret, f *Facts) Finding {
	owner, annotated := s.Annotations[hypershift.NodePoolKey]
	generation, isToken := strings.CutPrefix(s.Name, hypershift.TokenPrefix)
	if !isToken {
		generation = strings.TrimPrefix(s.Name, hypershift.UserDataPrefix)
	}
	if !annotated || generation == s.Name || isKarpenters(s) {
		return Finding{}
	}
	namespace, name, _ := strings.Cut(owner, "/")
	hash, named := strings.CutPrefix(generation, name+"-")
	if !named || !configHash.MatchString(hash) || !strings.HasPrefix(s.Namespace, namespace+"-") {
		return Undecidable.because("its name or namespace does not fit its %s annotation", hypershift.NodePoolKey)
	}
	for _, resource := range []schema.GroupResource{nodePools, hostedClusters, machineDeployments, machineSets, machines} {
		if f.unreadable(resource) {
			return Undecidable.because("%s could not be read", resource)
		}
	}
	if !f.Listed[nodePools] {
		return Undecidable.because("this cluster does not serve %s", nodePools)
	}
	finding := pool{inventory.Object{Kind: "NodePool", Namespace: namespace, Name: name}, s.Namespace}.judge(s, f)
	if finding.Conclusion == Delete && isToken {
		return expireFirst(s, f.Now, finding.Reason)
	}
	return finding
}

func isKarpenters(s *inventory.Secret) bool { return s.Labels[hypershift.KarpenterKey] == "true" }

func (p pool) judge(s *inventory.Secret, f *Facts) Finding {
	cluster := f.controlPlanes[p.controlPlane]
	if cluster != nil && cluster.paused(f.Now) {
		return Needed.because("HostedCluster %s/%s is paused", p.Namespace, cluster.Metadata.Name)
	}
	nodePool, exists := f.find(nodePools, p.Namespace, p.Name)
	if !exists {
		if cluster != nil && cluster.restored() {
			return Needed.because("%s may yet be restored from a backup", p)
		}
		return Delete.because("%s is gone", p)
	}
	current := nodePool.Metadata.Annotations[hypershift.CurrentHashKey]
	switch {
	case hypershift.ControlPlaneNamespace(p.Namespace, nodePool.Spec.ClusterName) != p.controlPlane:
		return Undecidable.because("%s keeps its Secrets in another namespace", p)
	case nodePool.Metadata.DeletionTimestamp != "":
		return Needed.because("%s is being deleted, and its finalizer removes its Secrets", p)
	case nodePool.paused(f.Now):
		return Needed.because("%s is paused", p)
	case current == "":
		return Needed.because("%s has not finished its first rollout", p)
	}
	if sign := p.signOfRollout(nodePool, current, f); sign != "" {
		return Needed.because("%s is rolling out: %s", p, sign)
	}
	if !p.superseded(s, f) {
		return Needed.because("newer than all that %s uses, so it may be the next config", p)
	}
	return Delete.because("%s is at config %s, and no Machine uses this one", p, current)
}

func (p pool) signOfRollout(nodePool *poolObject, current string, f *Facts) string {
	for _, c := range nodePool.Status.Conditions {
		if c.Type != "UpdatingConfig" && c.Type != "UpdatingVersion" {
			continue
		}
		if c.Status != metav1.ConditionFalse {
			return c.Type + " is " + string(c.Status)
		}
		if c.ObservedGeneration < nodePool.Metadata.Generation {
			return "the operator has not seen its latest change"
		}
	}
	pair := hypershift.Pair(p.Name, current)
	for _, resource := range []schema.GroupResource{machineDeployments, machineSets} {
		set, exists := f.find(resource, p.controlPlane, p.Name)
		if !exists {
			continue
		}
		otherHash := func(key string) bool {
			hash := set.Metadata.Annotations[key]
			return hash != "" && hash != current
		}
		if !slices.Contains(pair, set.Spec.Template.Spec.Bootstrap.DataSecretName) ||
			otherHash(hypershift.TargetHashKey) ||
			otherHash(hypershift.CurrentHashKey) {
			return resource.Resource + "/" + p.Name + " is at another config"
		}
	}
	// The operator's first step towards a new config, before it records anything.
	if token := f.Secrets.Get(p.controlPlane, hypershift.TokenPrefix+p.Name+"-"+current); token != nil &&
		token.Annotations[hypershift.ExpiryKey] != "" {
		return "its current token has an expiry"
	}
	return ""
}

// superseded reports whether the pool uses a Secret that is no older than s. The operator
// creates the next pair before it records the hash, and may be stuck in between for any time.
func (p pool) superseded(s *inventory.Secret, f *Facts) bool {
	for _, prefix := range hypershift.Pair(p.Name, "") {
		for _, other := range f.Secrets.WithPrefix(p.controlPlane, prefix) {
			if other.InUse() && configHash.MatchString(other.Name[len(prefix):]) && !other.Created.Before(s.Created) {
				return true
			}
		}
	}
	return false
}

// expireFirst spares nodes that are booting: deleting a token revokes it at once.
func expireFirst(token *inventory.Secret, now time.Time, reason string) Finding {
	written, set := token.Annotations[hypershift.ExpiryKey]
	expiry, err := time.Parse(time.RFC3339, written)
	switch {
	case !set:
		return Finding{Expire, reason}
	case err != nil:
		return Undecidable.because("its %s annotation is not a time", hypershift.ExpiryKey)
	case !now.After(expiry):
		return Expiring.because("%s; expires at %s", reason, Timestamp(expiry))
	}
	return Delete.because("%s; expired at %s", reason, Timestamp(expiry))
}

func (r *poolObject) paused(now time.Time) bool {
	if paused, err := strconv.ParseBool(r.Spec.PausedUntil); err == nil {
		return paused
	}
	until, err := time.Parse(time.RFC3339, r.Spec.PausedUntil)
	return err == nil && until.After(now)
}

func (r *poolObject) restored() bool {
	_, marked := r.Metadata.Annotations[hypershift.RestoredKey]
	return marked
}
