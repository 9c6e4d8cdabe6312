package rotation

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func (c *cluster) throughBalancer(servers ...*testplane.Server) {
	c.t.Helper()
	var err error
	c.kubeconfig, err = c.Balancer(c.t.Context(), 0, servers...)
	c.must(err)
}

// publishAddresses stores the EndpointSlice in etcd itself: the API refuses loopback addresses.
func (c *cluster) publishAddresses() {
	c.t.Helper()
	var endpoints []string
	for _, s := range c.Servers {
		endpoints = append(endpoints, fmt.Sprintf(`{"addresses":[%q]}`, s.IP))
	}
	_, err := c.Etcd.Put(c.t.Context(), "/registry/endpointslices/default/kubernetes", fmt.Sprintf(
		`{"apiVersion":"discovery.k8s.io/v1","kind":"EndpointSlice","addressType":"IPv4","ports":[{"port":%d}],"endpoints":[%s],
		"metadata":{"name":"kubernetes","namespace":"default","labels":{"kubernetes.io/service-name":"kubernetes"}}}`,
		c.Servers[0].Port,
		strings.Join(endpoints, ","),
	))
	c.must(err)
}

func (c *cluster) addNode(name string, labels map[string]string, addresses ...corev1.NodeAddress) {
	c.t.Helper()
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Status:     corev1.NodeStatus{Addresses: addresses},
	}
	_, err := c.Client.CoreV1().Nodes().Create(c.t.Context(), node, metav1.CreateOptions{})
	c.must(err)
}

var controlPlane = map[string]string{"node-role.kubernetes.io/control-plane": "true"}
