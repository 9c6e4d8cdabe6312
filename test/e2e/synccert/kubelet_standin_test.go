package synccert

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

// node stands in for a kubelet. The real API server sends it port-forwards, which it
// connects to listeners of the test.
type node struct {
	site
	// listeners has a *net.TCPAddr for each "POD:PORT".
	listeners sync.Map
}

func (s site) startNode() *node {
	s.Helper()
	n := &node{site: s}
	server := httptest.NewUnstartedServer(n)
	certificate, err := tls.LoadX509KeyPair(s.plane.Credentials.Cert, s.plane.Credentials.Key)
	harness.Must(s, err)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.StartTLS()
	s.Cleanup(server.Close)
	s.create(`{apiVersion: v1, kind: Node, metadata: {name: %s},
status: {addresses: [{type: InternalIP, address: 127.0.0.1}], daemonEndpoints: {kubeletEndpoint: {Port: %d}}}}`, s.namespace, server.Listener.Addr().(*net.TCPAddr).Port)
	return n
}

func (n *node) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if _, err := httpstream.Handshake(request, w, []string{"portforward.k8s.io"}); err != nil {
		return
	}
	streams := make(chan httpstream.Stream, 2)
	tunnel := spdy.NewResponseUpgrader().
		UpgradeResponse(w, request, func(stream httpstream.Stream, replied <-chan struct{}) error {
			go func() {
				<-replied
				streams <- stream
			}()
			return nil
		})
	if tunnel == nil {
		return
	}
	defer tunnel.Close()
	byType := map[string]httpstream.Stream{}
	for len(byType) < 2 {
		select {
		case stream := <-streams:
			byType[stream.Headers().Get(corev1.StreamType)] = stream
		case <-tunnel.CloseChan():
			return
		}
	}
	data, complaints := byType[corev1.StreamTypeData], byType[corev1.StreamTypeError]
	if address, ok := n.listeners.Load(path.Base(request.URL.Path) + ":" + data.Headers().Get(corev1.PortHeader)); !ok {
		fmt.Fprint(complaints, "dial tcp4 127.0.0.1: connect: connection refused")
	} else if socket, err := net.DialTCP("tcp", nil, address.(*net.TCPAddr)); err == nil {
		go func() {
			_, _ = io.Copy(socket, data) // Either side ends it.
			socket.Close()
		}()
		_, _ = io.Copy(data, socket)
	}
	data.Close()
	complaints.Close()
	<-tunnel.CloseChan()
}

const mountsWeb, volumeWeb = `volumeMounts: [{name: v, mountPath: /tls}]`, `{name: v, secret: {secretName: web}}`

// runPod starts a Pod of a Deployment that mounts the Secret "web".
func (n *node) runPod(deployment, name string, ports map[int]*net.TCPAddr) {
	n.Helper()
	for port, address := range ports {
		n.listeners.Store(name+":"+strconv.Itoa(port), address)
	}
	n.create(`
apiVersion: v1
kind: Pod
metadata:
  name: %s
  labels: {app: a, pod-template-hash: h}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: %s-h, uid: "1", controller: true}]
spec: {nodeName: %s, containers: [{name: c, image: i, ports: [{name: https, containerPort: 8443}], %s}], volumes: [%s]}
`, name, deployment, n.namespace, mountsWeb, volumeWeb)
	n.setStatus("pod/"+name, "{phase: Running}")
}

func (s site) service(ports string) {
	s.Helper()
	s.create(
		`{apiVersion: v1, kind: Service, metadata: {name: app}, spec: {selector: {app: a}, clusterIP: None, ports: [%s]}}`,
		ports,
	)
}

// finishRollout stands in for the Deployment's controller, once that has a generation to roll out.
func (s site) finishRollout(name string, generation int, replacePods func()) {
	s.Helper()
	harness.Eventually(s, func() error {
		if s.kubectl("get", "deployment", name, "-o", "jsonpath={.metadata.generation}") != strconv.Itoa(generation) {
			return errNotYet
		}
		return nil
	})
	replacePods()
	s.setStatus(
		"deployment/"+name,
		"{observedGeneration: %d, replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1}",
		generation,
	)
}
