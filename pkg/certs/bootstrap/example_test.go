package bootstrap_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
)

// Without a management cluster, the manifests are checked on their own.
func ExampleCheckClusterAPI() {
	cluster := bootstrap.File{Name: "cluster.yaml", Data: []byte(`
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: prod-control-plane
  labels: {cluster.x-k8s.io/cluster-name: prod}
spec:
  kubeadmConfigSpec:
    clusterConfiguration:
      etcd:
        external:
          endpoints: [https://etcd.example.com:2379]
          caFile: /etc/kubernetes/pki/etcd/ca.crt
          certFile: /etc/kubernetes/pki/apiserver-etcd-client.crt
          keyFile: /etc/kubernetes/pki/apiserver-etcd-client.key
`)}
	report, err := bootstrap.CheckClusterAPI(
		context.Background(),
		nil,
		bootstrap.ClusterAPIOptions{Manifests: []bootstrap.File{cluster}},
	)
	if err != nil {
		log.Fatal(err)
	}
	for _, f := range report.Ignore("will-be-generated").Findings {
		fmt.Println(f.Severity, f.ID, f.Object)
	}
	// Output:
	// error secret-missing Secret default/prod-etcd
	// error secret-missing Secret default/prod-apiserver-etcd-client
}
