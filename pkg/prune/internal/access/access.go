// Package access works out from RBAC which programs may read Secrets without naming them.
package access

import (
	"cmp"
	"maps"
	"regexp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

const clusterWide = ""

// role has no namespace if it is a ClusterRole.
type role struct{ namespace, name string }

// subject is a user or a group.
type subject struct{ kind, name string }

// grant is a role in the namespace of its binding.
type grant struct {
	role
	scope string
}

// Program is a ServiceAccount, and a Pod or workload that runs as it.
type Program struct {
	Account  types.NamespacedName
	Workload inventory.Object
	// labelled are the names that the workload's labels give the program.
	labelled [2]string
}

// Index is not safe for concurrent use.
type Index struct {
	readsSecrets, makesPods map[role]bool
	grants                  map[subject][]grant
	programs                map[types.NamespacedName]Program
}

// NewIndex returns an index with no object observed yet.
func NewIndex() *Index {
	return &Index{
		readsSecrets: map[role]bool{},
		makesPods:    map[role]bool{},
		grants:       map[subject][]grant{},
		programs:     map[types.NamespacedName]Program{},
	}
}

// Observe takes any object. A workload stands for its Pods even when it has none: it may be
// between two runs, or scaled to zero for just the night in which the weekly job runs.
func (x *Index) Observe(object metav1.Object) {
	switch o := object.(type) {
	case *rbacv1.Role:
		x.define(role{o.Namespace, o.Name}, o.Rules)
	case *rbacv1.ClusterRole:
		x.define(role{clusterWide, o.Name}, o.Rules)
	case *rbacv1.RoleBinding:
		x.bind(o.Namespace, o.RoleRef, o.Subjects)
	case *rbacv1.ClusterRoleBinding:
		x.bind(clusterWide, o.RoleRef, o.Subjects)
	case *corev1.Pod:
		if o.Status.Phase != corev1.PodSucceeded && o.Status.Phase != corev1.PodFailed {
			x.run("Pod", o, &o.Spec)
		}
	case *appsv1.Deployment:
		x.run("Deployment", o, &o.Spec.Template.Spec)
	case *appsv1.StatefulSet:
		x.run("StatefulSet", o, &o.Spec.Template.Spec)
	case *appsv1.DaemonSet:
		x.run("DaemonSet", o, &o.Spec.Template.Spec)
	case *batchv1.CronJob:
		x.run("CronJob", o, &o.Spec.JobTemplate.Spec.Template.Spec)
	}
}

// Covers reports whether a list in an RBAC rule has one of the items, or the wildcard.
func Covers(list []string, items ...string) bool {
	return slices.ContainsFunc(list,
		func(entry string) bool { return entry == rbacv1.ResourceAll || slices.Contains(items, entry) })
}

func (x *Index) define(r role, rules []rbacv1.PolicyRule) {
	for _, rule := range rules {
		if len(rule.ResourceNames) > 0 || !Covers(rule.APIGroups, corev1.GroupName) {
			continue
		}
		if Covers(rule.Resources, "secrets") && Covers(rule.Verbs, "get", "list", "watch") {
			x.readsSecrets[r] = true
		}
		if Covers(rule.Resources, "pods") && Covers(rule.Verbs, "create") {
			x.makesPods[r] = true
		}
	}
}

func (x *Index) bind(scope string, to rbacv1.RoleRef, subjects []rbacv1.Subject) {
	g := grant{role{scope, to.Name}, scope}
	if to.Kind == "ClusterRole" {
		g.namespace = clusterWide
	}
	for _, bound := range subjects {
		s := subject{bound.Kind, bound.Name}
		if bound.Kind == rbacv1.ServiceAccountKind {
			s = userOf(types.NamespacedName{Namespace: cmp.Or(bound.Namespace, scope), Name: bound.Name})
		}
		x.grants[s] = append(x.grants[s], g)
	}
}

func userOf(account types.NamespacedName) subject {
	return subject{rbacv1.UserKind, "system:serviceaccount:" + account.Namespace + ":" + account.Name}
}

// run keeps one workload for each account, the same in whatever order they come.
func (x *Index) run(kind string, workload metav1.Object, spec *corev1.PodSpec) {
	p := Program{
		Account: types.NamespacedName{
			Namespace: workload.GetNamespace(),
			Name:      cmp.Or(spec.ServiceAccountName, "default"),
		},
		Workload: inventory.Object{Kind: kind, Namespace: workload.GetNamespace(), Name: workload.GetName()},
		labelled: [2]string{
			workload.GetLabels()["app.kubernetes.io/name"],
			workload.GetLabels()["app.kubernetes.io/part-of"],
		},
	}
	if known, found := x.programs[p.Account]; !found || p.Workload.String() < known.Workload.String() {
		x.programs[p.Account] = p
	}
}

// Readers are the programs that may read Secrets without naming them.
type Readers struct {
	// Local has, by namespace, one that may read every Secret there, and that runs there or has a
	// RoleBinding there. A cluster-wide grant alone does not count, as every cluster has some.
	Local map[string]Program
	// Controllers are the namespaces of those that may read Secrets, or create Pods, in all namespaces.
	Controllers map[string]bool

	// byName has those that may read all Secrets, by each name that they go by.
	byName map[string]Program
}

// roleSuffix is what follows a program's name in its account's.
var roleSuffix = regexp.MustCompile(`(-(operator|controller|manager|server|service-account|sa))+$`)

// Readers is called once every object has been observed.
func (x *Index) Readers() Readers {
	r := Readers{Local: map[string]Program{}, Controllers: map[string]bool{}, byName: map[string]Program{}}
	// The groups of all accounts may have a binding in every namespace, and most are for other things.
	for s, grants := range x.grants {
		x.grants[s] = slices.DeleteFunc(grants,
			func(g grant) bool { return !x.readsSecrets[g.role] && !x.makesPods[g.role] })
	}
	for _, p := range slices.SortedFunc(maps.Values(x.programs), func(a, b Program) int { return cmp.Compare(a.Account.String(), b.Account.String()) }) {
		for _, g := range x.grantsOf(p.Account) {
			if g.scope == clusterWide {
				r.Controllers[p.Account.Namespace] = true
			}
			if x.readsSecrets[g.role] {
				r.add(p, g.scope)
			}
		}
	}
	return r
}

func (x *Index) grantsOf(account types.NamespacedName) []grant {
	return slices.Concat(x.grants[userOf(account)],
		x.grants[subject{rbacv1.GroupKind, "system:serviceaccounts:" + account.Namespace}],
		x.grants[subject{rbacv1.GroupKind, "system:serviceaccounts"}],
		x.grants[subject{rbacv1.GroupKind, "system:authenticated"}])
}

func (r Readers) add(p Program, scope string) {
	namespace := cmp.Or(scope, p.Account.Namespace)
	// One that runs there is the likelier reader.
	if known, found := r.Local[namespace]; !found ||
		known.Account.Namespace != namespace && p.Account.Namespace == namespace {
		r.Local[namespace] = p
	}
	if scope == clusterWide {
		// Helm puts the release's name before the account's, but leaves the labels alone.
		for _, name := range append(p.labelled[:], p.Account.Name) {
			r.byName[roleSuffix.ReplaceAllString(name, "")] = p
		}
	}
}

// Namesake returns the cluster-wide reader whose name starts the Secret's, if any.
func (r Readers) Namesake(secret string) (Program, bool) {
	for i, c := range secret {
		if c != '-' {
			continue
		}
		if p, found := r.byName[secret[:i]]; found {
			return p, true
		}
	}
	return Program{}, false
}
