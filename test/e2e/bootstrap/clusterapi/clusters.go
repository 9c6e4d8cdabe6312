package clusterapi

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

type fields = map[string]any

// material is what all the clusters share, since keys are slow to make.
type material struct{ ca, proxy, etcd, admin *testcert.Pair }

func newMaterial(key func() testcert.Option) material {
	ca := testcert.NewCA("kubernetes", key())
	return material{ca, testcert.NewCA("proxy", key()), testcert.NewCA("etcd", key()), ca.Issue("admin", key())}
}

// objects returns a healthy, initialized cluster: five Secrets, a control plane and the Cluster.
func (m material) objects(name string) (objects []fields, err error) {
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			name: {Server: "https://127.0.0.1:6443", CertificateAuthorityData: m.ca.CertPEM()},
		},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{
			name: {ClientCertificateData: m.admin.CertPEM(), ClientKeyData: m.admin.KeyPEM()},
		},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	pair := func(p *testcert.Pair) fields { return fields{"tls.crt": p.CertPEM(), "tls.key": p.KeyPEM()} }
	for suffix, data := range map[string]fields{
		"ca": pair(m.ca), "proxy": pair(m.proxy), "etcd": pair(m.etcd), "sa": {"tls.crt": m.admin.PublicKeyPEM(), "tls.key": m.admin.KeyPEM()}, "kubeconfig": {"value": kubeconfig},
	} {
		objects = append(objects, fields{
			"apiVersion": "v1", "kind": "Secret", "type": "cluster.x-k8s.io/secret", "data": data,
			"metadata": fields{"name": name + "-" + suffix, "labels": fields{"cluster.x-k8s.io/cluster-name": name}},
		})
	}
	object := func(group, kind string, spec fields) fields {
		return fields{
			"apiVersion": group + "/v1beta2", "kind": kind, "metadata": fields{"name": name}, "spec": spec,
			"status": fields{"initialization": fields{"controlPlaneInitialized": true}},
		}
	}
	return append(
		objects,
		object("controlplane.cluster.x-k8s.io", "KubeadmControlPlane", fields{"kubeadmConfigSpec": fields{}}),
		object(
			"cluster.x-k8s.io",
			"Cluster",
			fields{"controlPlaneRef": fields{"kind": "KubeadmControlPlane", "name": name}},
		),
	), err
}

// Seed creates clusters named c0, c1 and so on, with RSA-2048 keys.
func Seed(ctx context.Context, plane *testplane.Plane, namespace string, count int) error {
	var keyErr error
	shared := newMaterial(func() testcert.Option {
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		keyErr = errors.Join(keyErr, err)
		return testcert.WithKey(key)
	})
	if keyErr != nil {
		return keyErr
	}
	return testplane.Each(ctx, count, func(ctx context.Context, i int) error {
		objects, err := shared.objects(fmt.Sprint("c", i))
		if err != nil {
			return err
		}
		for _, content := range objects {
			object := &unstructured.Unstructured{Object: content}
			resource := object.GroupVersionKind().GroupVersion().WithResource(plural(object.GetKind()))
			if _, err := plane.Dynamic.Resource(resource).
				Namespace(namespace).
				Create(ctx, object, metav1.CreateOptions{}); err != nil {
				return err
			}
		}
		return nil
	})
}

// WriteManifests writes a file for each of count new clusters, which bring only their CA. So each
// has Secrets to look for among all the others', and quick ECDSA keys do not hide what that costs.
func WriteManifests(dir string, count int) error {
	shared := newMaterial(func() testcert.Option { return func(*testcert.Pair) {} })
	for i := range count {
		name := fmt.Sprint("c", i)
		objects, err := shared.objects(name)
		if err != nil {
			return err
		}
		objects = slices.DeleteFunc(objects, func(object fields) bool {
			delete(object, "status")
			return object["kind"] == "Secret" && (&unstructured.Unstructured{Object: object}).GetName() != name+"-ca"
		})
		data, err := yaml.Marshal(fields{"apiVersion": "v1", "kind": "List", "items": objects})
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name+".yaml"), data, 0o600); err != nil {
			return err
		}
	}
	return nil
}
