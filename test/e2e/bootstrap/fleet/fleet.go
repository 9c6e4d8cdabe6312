// Package fleet makes a test control plane into a Cluster API management cluster, without
// its controllers, for the tests and the benchmark.
package fleet

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"os/exec"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubectl-secrets/kubectl-secrets/internal/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/internal/testplane"
)

var kindsByGroup = map[string]string{
	"cluster.x-k8s.io": "Cluster ClusterClass Machine MachineSet MachineDeployment MachinePool",
	"controlplane.cluster.x-k8s.io": "KubeadmControlPlane KubeadmControlPlaneTemplate KThreesControlPlane KThreesControlPlaneTemplate " +
		"RKE2ControlPlane RKE2ControlPlaneTemplate",
	"bootstrap.cluster.x-k8s.io": "KubeadmConfig KubeadmConfigTemplate KThreesConfig KThreesConfigTemplate RKE2Config RKE2ConfigTemplate",
}

const definition = `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]s.%[2]s}
spec:
  group: %[2]s
  names: {plural: %[1]s, kind: %[3]s}
  scope: Namespaced
  versions:
    - {name: v1beta2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

func plural(kind string) string { return strings.Replace(strings.ToLower(kind)+"s", "sss", "sses", 1) }

// Install serves Cluster API's kinds. They have no status subresource, so a manifest can set the status.
func Install(ctx context.Context, plane *testplane.Plane) error {
	var definitions strings.Builder
	for group, kinds := range kindsByGroup {
		for kind := range strings.FieldsSeq(kinds) {
			fmt.Fprintf(&definitions, definition, plural(kind), group, kind)
		}
	}
	for _, args := range [][]string{{"create"}, {"wait", "--for=condition=Established", "--timeout=3m"}} {
		command := exec.CommandContext(ctx, plane.Kubectl(), append(args, "--kubeconfig", plane.Kubeconfig, "--cache-dir", plane.Dir+"/cache", "-f", "-")...)
		command.Stdin = strings.NewReader(definitions.String())
		if out, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
	}
	return nil
}

// Seed creates healthy, initialized clusters named c0, c1 and so on, with five Secrets each.
// They share one RSA key, which is slow to make.
func Seed(ctx context.Context, plane *testplane.Plane, namespace string, count int) error {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return err
	}
	ca := testcert.NewCA("kubernetes", testcert.WithKey(key))
	admin := ca.Issue("admin", testcert.WithKey(key))
	pair := map[string][]byte{"tls.crt": ca.CertPEM(), "tls.key": ca.KeyPEM()}
	type fields = map[string]any
	create := func(ctx context.Context, group, kind, name string, spec fields) error {
		_, err := plane.Dynamic.Resource(schema.GroupVersionResource{Group: group, Version: "v1beta2", Resource: plural(kind)}).Namespace(namespace).
			Create(ctx, &unstructured.Unstructured{Object: fields{
				"apiVersion": group + "/v1beta2", "kind": kind, "metadata": fields{"name": name}, "spec": spec,
				"status": fields{"initialization": fields{"controlPlaneInitialized": true}},
			}}, metav1.CreateOptions{})
		return err
	}
	return testplane.Each(ctx, count, func(ctx context.Context, i int) error {
		name := fmt.Sprint("c", i)
		kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
			Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://127.0.0.1:6443", CertificateAuthorityData: pair["tls.crt"]}},
			AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {ClientCertificateData: admin.CertPEM(), ClientKeyData: pair["tls.key"]}},
			Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
			CurrentContext: name,
		})
		if err != nil {
			return err
		}
		for suffix, data := range map[string]map[string][]byte{
			"ca": pair, "proxy": pair, "etcd": pair, "sa": {"tls.crt": ca.PublicKeyPEM(), "tls.key": pair["tls.key"]}, "kubeconfig": {"value": kubeconfig},
		} {
			meta := metav1.ObjectMeta{Name: name + "-" + suffix, Labels: map[string]string{"cluster.x-k8s.io/cluster-name": name}}
			secret := &corev1.Secret{ObjectMeta: meta, Type: "cluster.x-k8s.io/secret", Data: data}
			if _, err := plane.Client.CoreV1().Secrets(namespace).Create(ctx, secret, metav1.CreateOptions{}); err != nil {
				return err
			}
		}
		if err := create(ctx, "controlplane.cluster.x-k8s.io", "KubeadmControlPlane", name, fields{"kubeadmConfigSpec": fields{}}); err != nil {
			return err
		}
		return create(ctx, "cluster.x-k8s.io", "Cluster", name, fields{"controlPlaneRef": fields{"kind": "KubeadmControlPlane", "name": name}})
	})
}
