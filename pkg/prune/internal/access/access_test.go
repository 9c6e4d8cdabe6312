package access

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhoMayReadEverySecret(t *testing.T) {
	type cluster struct {
		pod     corev1.Pod
		role    rbacv1.ClusterRole
		binding rbacv1.RoleBinding
	}
	for name, test := range map[string]struct {
		change func(*cluster)
		want   string
	}{
		"bound directly": {func(*cluster) {}, "default"},
		"through its group": {func(c *cluster) {
			c.binding.Subjects[0] = rbacv1.Subject{Kind: "Group", Name: "system:serviceaccounts:a"}
		}, "default"},
		"as a user": {func(c *cluster) {
			c.binding.Subjects[0] = rbacv1.Subject{Kind: "User", Name: "system:serviceaccount:a:default"}
		}, "default"},
		"by wildcard":        {func(c *cluster) { c.role.Rules[0].Resources = []string{"*"} }, "default"},
		"only some names":    {func(c *cluster) { c.role.Rules[0].ResourceNames = []string{"one"} }, ""},
		"only writing":       {func(c *cluster) { c.role.Rules[0].Verbs = []string{"create"} }, ""},
		"a Role's namesake":  {func(c *cluster) { c.binding.RoleRef.Kind = "Role" }, ""},
		"bound elsewhere":    {func(c *cluster) { c.binding.Namespace, c.binding.Subjects[0].Namespace = "b", "a" }, ""},
		"running elsewhere":  {func(c *cluster) { c.pod.Namespace, c.binding.Subjects[0].Namespace = "b", "b" }, "default"},
		"another account":    {func(c *cluster) { c.pod.Spec.ServiceAccountName = "web" }, ""},
		"a Pod that is over": {func(c *cluster) { c.pod.Status.Phase = corev1.PodSucceeded }, ""},
	} {
		var c cluster
		c.pod.Namespace, c.binding.Namespace, c.role.Name = "a", "a", "r"
		c.role.Rules = []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"watch"}},
		}
		c.binding.RoleRef, c.binding.Subjects = rbacv1.RoleRef{
			Kind: "ClusterRole",
			Name: "r",
		}, []rbacv1.Subject{
			{Kind: "ServiceAccount", Name: "default"},
		}
		test.change(&c)
		index := NewIndex()
		for _, object := range []metav1.Object{&c.pod, &c.binding, &c.role} {
			index.Observe(object)
		}
		if got := index.Readers().Local["a"].Account.Name; got != test.want || index.Readers().Controllers["a"] {
			t.Errorf("%s: got %q, want %q and no controller", name, got, test.want)
		}
	}
}

func TestAnOperatorThatIsScaledToZeroStillReads(t *testing.T) {
	var operator appsv1.Deployment
	operator.Namespace, operator.Labels = "ops", map[string]string{"app.kubernetes.io/name": "acme-db-operator"}
	operator.Spec.Replicas, operator.Spec.Template.Spec.ServiceAccountName = new(int32(0)), "prod-acme-db-operator"
	index := NewIndex()
	index.Observe(&operator)
	index.Observe(
		&rbacv1.ClusterRole{
			Rules: []rbacv1.PolicyRule{
				{APIGroups: []string{"*"}, Resources: []string{"secrets"}, Verbs: []string{"get"}},
			},
		},
	)
	index.Observe(&rbacv1.ClusterRoleBinding{
		RoleRef:  rbacv1.RoleRef{Kind: "ClusterRole"},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "ops", Name: "prod-acme-db-operator"}},
	})
	readers := index.Readers()
	if len(readers.Local) != 1 || readers.Local["ops"].Workload.Kind != "Deployment" || !readers.Controllers["ops"] {
		t.Errorf("got %+v", readers)
	}
	for secret, want := range map[string]bool{"acme-db-users": true, "prod-acme-db-users": true, "acme-other": false} {
		if _, got := readers.Namesake(secret); got != want {
			t.Errorf("%s: got %t", secret, got)
		}
	}
}
