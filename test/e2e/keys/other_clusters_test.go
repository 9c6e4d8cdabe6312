package keys

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// Two clusters run the same file, and a rotation is at its last step in both.
func TestTwoClusters(t *testing.T) {
	t.Parallel()
	promoted := config(entry("secrets", newKey, oldKey))
	c, other := running(t, promoted, testplane.Options{}), running(t, promoted, testplane.Options{})
	withOther := func(name string, test func(c, other cluster)) {
		c.subtest(name, func(c cluster) {
			other := other
			other.t = c.t
			test(c, other)
		})
	}
	withOther("a clone's proof retires nothing from the other's file", keepsTheOtherClustersKey)
	withOther("another cluster's snapshot is no reason to restart", doubtsAForeignSnapshot)
	withOther("a hosted server that is silent holds up the rotation", waitsForASilentServer)
	withOther("a Secret that a controller owns is not edited", refusesAnOwnedSecret)
	c.subtest("a cache that hides restored objects proves nothing", doubtsTheCacheAfterARestore)
}

func keepsTheOtherClustersKey(clone, prod cluster) {
	// A copy stands for prod's file on another machine, where no process shows who reads it.
	for _, file := range []string{prod.path, prod.file(prod.read(prod.path))} {
		for _, wait := range []string{"--wait=false", "--wait-timeout=5s"} {
			clone.at(file).
				harmless("reencrypt", wait).
				Exits(1, "nothing shows that these API servers read this file", "clone")
			prod.opensSecrets(file)
		}
	}
	prod.allUnder(secrets, oldKey)
}

func doubtsAForeignSnapshot(c, other cluster) {
	// The file is overwritten with one that opens the snapshot, and only the server still has the key.
	c.store(secrets, newKey)
	c.overwrite(config(entry("secrets", oldKey)))
	snapshot, err := other.Snapshot(c.t.Context())
	c.must(err)
	args := []string{"recover", "--yes", "--etcd-snapshot", snapshot}
	for _, args := range [][]string{args, append(args, c.reload())} {
		c.harmless(args...).Exits(1, "DO NOT RESTART").Lacks("lacks no key", "gone for good")
	}
	c.allUnder(secrets, newKey)
	c.serves(secrets)
}

// hostedBy keeps the config in a Secret of the other cluster, which the kubeconfig then has a context for.
func (c cluster) hostedBy(host cluster, secret metav1.ObjectMeta) (_ cluster, kept func() string) {
	c.t.Helper()
	hosted := host.Client.CoreV1().Secrets("kube-public")
	_, err := hosted.Create(
		c.t.Context(),
		&corev1.Secret{
			ObjectMeta: secret,
			StringData: map[string]string{"config.yaml": c.read(c.path)},
		},
		metav1.CreateOptions{},
	)
	c.must(err)
	both, its := clientcmd.GetConfigFromFileOrDie(c.Kubeconfig), clientcmd.GetConfigFromFileOrDie(host.Kubeconfig)
	both.Clusters["host"], both.AuthInfos["host"] = its.Clusters["test"], its.AuthInfos["test"]
	both.Contexts["host"] = &clientcmdapi.Context{Cluster: "host", AuthInfo: "host"}
	c.must(clientcmd.WriteToFile(*both, c.Kubeconfig))
	return c.at("secret://kube-public/"+secret.Name+"/config.yaml", "--config-context=host"), func() string {
		now, err := hosted.Get(c.t.Context(), secret.Name, metav1.GetOptions{})
		c.must(err)
		return string(now.Data["config.yaml"])
	}
}

func waitsForASilentServer(c, host cluster) {
	c.store(secrets, oldKey)
	// All that a paused server shows is a Lease that it no longer renews.
	leases := c.Client.CoordinationV1().Leases("kube-system")
	paused, err := leases.Create(c.t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "apiserver-paused", Labels: map[string]string{
			"apiserver.kubernetes.io/identity": "kube-apiserver", "kubernetes.io/hostname": "paused-pod",
		}},
		Spec: coordinationv1.LeaseSpec{
			RenewTime:            new(metav1.NewMicroTime(time.Now().Add(-3 * time.Minute))),
			LeaseDurationSeconds: new(int32(3600)),
		},
	}, metav1.CreateOptions{})
	c.must(err)
	defer func() { c.must(leases.Delete(c.t.Context(), paused.Name, metav1.DeleteOptions{})) }()

	c, kept := c.hostedBy(host, metav1.ObjectMeta{Name: "encryption"})
	c.harmless("rotate-keys", c.reload()).Exits(1, "paused-pod is down", "--ignore-apiserver")
	if kept() != c.read(c.path) {
		c.t.Fatal("the Secret was changed")
	}
	c.allUnder(secrets, oldKey)
}

func refusesAnOwnedSecret(c, host cluster) {
	c.overwrite(config(entry("secrets", oldKey)))
	c, kept := c.hostedBy(host, metav1.ObjectMeta{Name: "owned", OwnerReferences: []metav1.OwnerReference{
		{APIVersion: "external-secrets.io/v1", Kind: "ExternalSecret", Name: "keys", UID: "1", Controller: new(true)},
	}})
	c.harmless("rotate-keys", c.reload()).Exits(1, "belongs to the ExternalSecret keys")
	if kept() != c.read(c.path) {
		c.t.Fatal("the Secret was changed")
	}
}

// restoreDeletedSecrets deletes half of the Secrets, and then restores etcd under the running server.
func (c cluster) restoreDeletedSecrets() {
	c.t.Helper()
	ctx := c.t.Context()
	c.store(secrets, oldKey)
	snapshot, err := c.Snapshot(ctx)
	c.must(err)
	for i := range seeded / 2 {
		c.must(c.Client.CoreV1().Secrets("default").Delete(ctx, objectName(i), metav1.DeleteOptions{}))
	}
	c.must(c.Restore(ctx, snapshot))
	// Life goes on, until etcd's revision has passed the cache's.
	for range 10 {
		c.store(configMaps, testplane.Plaintext)
	}
	harness.Eventually(c.t, func() error { _, err := c.ListSecrets(ctx); return err })
	if listed, _ := c.ListSecrets(ctx); len(listed) == seeded {
		c.t.Fatal("the cache hides nothing")
	}
}

func doubtsTheCacheAfterARestore(c cluster) {
	c.restoreDeletedSecrets()
	c.harmless("rotate-keys", "--wait=false").Exits(1, "if etcd was restored, its cache hides objects")
	c.harmless(c.WithEtcd("rotate-keys", "--wait=false")...).Exits(1, "restored").Lacks("paging")
	c.opensSecrets(c.path)

	c.must(c.Restart(c.t.Context()))
	c.run("rotate-keys", "--wait=false").Exits(0, "Retired "+oldKey)
	c.allUnder(secrets, newKey)
	c.opensSecrets(c.path)
}
