//go:build k3s && linux

package k3s

import (
	"errors"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// Each test has a cluster of its own, and they take turns: together they would not fit a small machine.

func TestALoneServerNeedsOnlyItsKubeconfig(t *testing.T) {
	c := newCluster(t, 1)
	s := c.servers[0]
	c.start(s, "")
	// That is more than k3s's Events cover.
	c.seedThrough(s, 1500)
	c.runOn(s, "status").Exits(0, "k3s", configPath, "kubectl secrets rotate-keys")
	c.rotated(c.runOn(s, "rotate-keys", "--yes"))
	c.restart(s)
	c.readsBack()
	c.runOn(s, "status", "--check", s.location(), "--etcd-endpoints=unix://"+kineSocket).Exits(0)
}

func TestThreeServersRestartInTheOrderThatTheyJoinedIn(t *testing.T) {
	c := newCluster(t, 3)
	cp1, cp2, cp3 := c.servers[0], c.servers[1], c.servers[2]
	c.start(cp3, first)
	c.start(cp2, joining(cp3))
	c.start(cp1, joining(cp2))
	c.seedThrough(cp1, 200)
	c.run("prepare", cp1.location()).Exits(0, "one at a time: cp3, cp2")
	c.run("rotate", cp1.location()).Exits(1, "one at a time: cp3, then cp2")
	c.rotated(c.run("rotate-keys", cp1.location(), c.reloadFlag()))

	// k3s's own rotation leaves the three at one stage with two configs.
	c.rotateByK3s(cp2)
	c.eventually(func() error { return c.stageIs(cp2, "reencrypt_finished") })
	c.run("prepare", cp2.location()).Exits(1, "on all of them", "cp3, then cp2, then cp1")
	c.restart(cp3, cp2, cp1)
	c.storedUnder(c.writeKey())
	c.readsBack()

	c.must(cp2.stop(t.Context()))
	before := cp1.read(configPath)
	c.run("prepare", cp1.location(), "--ignore-apiserver=cp2").Exits(1, "delete node cp2")
	if cp1.read(configPath) != before {
		t.Fatal("the config changed although a server is dead")
	}
}

func TestAnEtcdOnlyNodeWithTwoAPIServers(t *testing.T) {
	c := newCluster(t, 3)
	cp1, cp2, etcd := c.servers[0], c.servers[1], c.servers[2]
	c.start(etcd, first+etcdOnly)
	c.start(cp1, joining(etcd)+apiOnly)
	c.start(cp2, joining(etcd)+apiOnly)
	c.seedThrough(cp1, 200)
	c.run("status", etcd.location()).Exits(2, "etcd-only node cp3", "k3s://"+cp1.IP)
	c.rotated(c.run("rotate-keys", "--yes", c.reloadFlag()))
}

func TestK3ssOwnRotationIsCaughtMidway(t *testing.T) {
	c := newCluster(t, 1)
	s := c.servers[0]
	c.start(s, "")
	c.seedThrough(s, 200)
	allow := c.refuseUpdatesByK3s(testplane.SecretName(5))
	c.rotateByK3s(s)
	c.eventually(func() error {
		if !strings.Contains(s.read("/var/log/k3s.log"), "failed to update secret") {
			return errors.New("k3s's own rewrite has not failed")
		}
		return c.stageIs(s, "reencrypt_active")
	})
	if counts := c.storedKeys(s); len(counts) != 2 {
		t.Fatalf("the datastore holds %v, want Secrets under two keys", counts)
	}

	reload := c.reloadFlag()
	for _, command := range []string{"prepare", "reencrypt", "rotate-keys"} {
		c.run(command, s.location(), reload).
			Exits(1, "do not restart", configPath, "k3s secrets-encrypt prepare --force")
	}
	c.run("status", "--check").Exits(1, "do not restart")
	c.wantRestarts("")

	// The advice makes a restart safe, and lets a rotation go on.
	c.shell(s, "k3s", "secrets-encrypt", "prepare", "--force").Exits(0)
	allow()
	c.restart(s)
	c.readsBack()
	c.rotated(c.run("rotate-keys", s.location(), reload))
}

func TestTheAdviceWorks(t *testing.T) {
	c := newCluster(t, 1)
	s := c.servers[0]
	c.start(s, "")
	c.seedThrough(s, 50)
	reload := c.reloadFlag()

	allow := c.refuseUpdatesByK3s(testplane.SecretName(5))
	c.run("rotate-keys", "--yes", reload).
		Exits(1, "k3s on cp1 failed in its own rewrite", "ValidatingAdmissionPolicy", "restart it there")
	allow()
	c.restart(s)
	c.rotated(c.run("rotate-keys", "--yes", reload))

	for _, turn := range []struct{ command, key string }{{"disable", testplane.Plaintext}, {"enable", c.writeKey()}} {
		c.run(turn.command, "--yes").Exits(1, "k3s secrets-encrypt "+turn.command, "kubectl secrets reencrypt")
		c.shell(s, "k3s", "secrets-encrypt", turn.command).Exits(0)
		c.restart(s)
		c.run("reencrypt").Exits(0)
		c.storedUnder(turn.key)
		c.readsBack()
	}
}

// rotateByK3s returns once k3s's own command has, which may give up before the server does.
func (c *cluster) rotateByK3s(s *server) {
	c.t.Helper()
	before := s.read(configPath)
	c.eventually(func() error {
		c.shell(s, "k3s", "secrets-encrypt", "rotate-keys")
		if s.read(configPath) == before {
			return errors.New("k3s has not added a key")
		}
		return nil
	})
}

func (c *cluster) stageIs(s *server, stage string) error {
	node, err := c.Client.CoreV1().Nodes().Get(c.t.Context(), s.Name, metav1.GetOptions{})
	if err == nil && !strings.HasPrefix(node.Annotations["k3s.io/encryption-config-hash"], stage+"-") {
		return errors.New(s.Name + " is not at stage " + stage)
	}
	return err
}

// refuseUpdatesByK3s makes k3s's rewrite fail in a Secret's namespace, until allow is called. Dry runs
// fail too, which shows when the policy is in force.
func (c *cluster) refuseUpdatesByK3s(namespace, name string) (allow func()) {
	c.t.Helper()
	ctx, admission, meta := c.t.Context(), c.Client.AdmissionregistrationV1(), metav1.ObjectMeta{Name: "refuse"}
	_, err := admission.ValidatingAdmissionPolicies().
		Create(ctx, &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{
				ResourceRules: []admissionv1.NamedRuleWithOperations{
					{RuleWithOperations: admissionv1.RuleWithOperations{
						Operations: []admissionv1.OperationType{admissionv1.Update},
						Rule: admissionv1.Rule{
							APIGroups:   []string{""},
							APIVersions: []string{"v1"},
							Resources:   []string{"secrets"},
						},
					}},
				},
			},
			Validations: []admissionv1.Validation{
				{
					Expression: "request.namespace != '" + namespace + "' || request.userInfo.username == 'system:admin' && !request.dryRun",
				},
			},
		}}, metav1.CreateOptions{})
	c.must(err)
	_, err = admission.ValidatingAdmissionPolicyBindings().Create(ctx, &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: meta,
		Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
			PolicyName:        meta.Name,
			ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
		},
	}, metav1.CreateOptions{})
	c.must(err)
	secret, err := c.Client.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	c.must(err)
	c.eventually(func() error {
		if _, err := c.Client.CoreV1().
			Secrets(namespace).
			Update(ctx, secret, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}}); !apierrors.IsInvalid(err) {
			return errors.Join(errors.New("the policy is not in force"), err)
		}
		return nil
	})
	return func() {
		c.must(admission.ValidatingAdmissionPolicyBindings().Delete(ctx, meta.Name, metav1.DeleteOptions{}))
	}
}
