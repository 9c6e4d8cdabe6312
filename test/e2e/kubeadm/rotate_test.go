//go:build system && linux

package kubeadm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testkubeadm"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func (c cluster) testRotateKeysUnderLoad(t *testing.T) {
	t.Parallel()
	const secrets = 1000
	c.seed(t, secrets)
	c.applyRoles(t)
	account, running := c.as(t, "rotate", "node-access"), c.serverContainers(t)

	stopTraffic, start := c.steadyTraffic(t, secrets), time.Now()
	result := c.pluginAs(t, account, "rotate-keys", "--yes", patient)
	requests, took := stopTraffic(), time.Since(start).Round(time.Second)
	t.Logf("%s\nOn %d nodes it took %s, beside %d requests.",
		result.Exits(0, "kubeadm", "node://cp1"+testkubeadm.ConfigPath), len(c.Nodes), took, requests)

	if c.onlyKey(t, testkubeadm.ConfigPath) == "key1" || c.serverContainers(t) != running {
		t.Error("want a new key, and no restart")
	}
	c.noPodLeft(t, metav1.NamespaceSystem)
}

// steadyTraffic writes each Secret through one API server and reads it through the next. A request
// that fails fails the test.
func (c cluster) steadyTraffic(t *testing.T, secrets int) (stop func() (requests int)) {
	t.Helper()
	clients := c.clientOfEachServer(t)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan int, 1)
	go func() {
		i := 0
		for ; ctx.Err() == nil; i++ {
			namespace, name := testplane.SecretName(i * 7 % secrets)
			value := fmt.Sprint(i)
			_, err := clients[i%len(clients)].Secrets(namespace).Patch(t.Context(), name, types.MergePatchType,
				fmt.Appendf(nil, `{"stringData": {"turn": %q}}`, value), metav1.PatchOptions{})
			read, readErr := clients[(i+1)%len(clients)].Secrets(namespace).Get(t.Context(), name, metav1.GetOptions{})
			if err != nil || readErr != nil || string(read.Data["turn"]) != value {
				t.Errorf("%s was not written and read back: %v, %v", name, err, readErr)
				break
			}
			time.Sleep(100 * time.Millisecond)
		}
		done <- 2 * i
	}()
	return func() int {
		cancel()
		return <-done
	}
}

func TestRotateKeysWithRestartsABrokenStreamAndAKill(t *testing.T) {
	t.Parallel()
	c := startCluster(t, testkubeadm.Options{EncryptionConfig: testplane.EncryptionConfig("key1")})
	c.seed(t, 50)
	running, runJob := c.serverContainers(t), c.jobsForManyClusters(t)
	runJob("doctor-all-contexts", "--strict").Exits(1, "2 of 2 clusters")
	if asked := c.plugin(t, "rotate-keys").
		Exits(2, "restart", "--yes"); strings.Contains(asked.Stderr, "only API server") != (len(c.Nodes) == 1) {
		t.Errorf("it must say whether the API will be away: %s", asked)
	}
	runJob("rotate-keys").Exits(2, "no recipient is remembered")
	c.storedOnlyUnder(t, "key1")
	user := t.TempDir()
	c.plugin(t, "backup", "--yes", "--backup-recipient", harness.AgeKey(t, user+"/age.key")).Exits(0)
	c.noPodLeft(t, "")

	var broken atomic.Bool
	command := c.Enter(
		harness.Command(t, c.proxyThatBreaksAWrite(t, &broken), "rotate-keys", "--yes", "-v=10", patient))
	wait := harness.Background(t, command)
	// The kill comes while some servers write with the new key, and before any Secret is rewritten.
	eventually(t, func() error {
		data, err := os.ReadFile(c.Nodes[0].Path(testkubeadm.ConfigPath))
		if keys := keyName.FindSubmatch(data); err != nil || keys == nil {
			t.Fatalf("the config is not whole: %v", err)
		} else if string(keys[1]) == "key1" {
			return errors.New("the new key is not first")
		}
		return nil
	})
	harness.Must(t, command.Process.Kill())
	wait().Lacks(testplane.KeyBytes("key1"))
	if !broken.Load() || c.ourPods(t, "") == nil {
		t.Fatal("want a stream that broke, and Pods that the kill left")
	}

	// A restart that it had set off goes on without it.
	eventually(t, func() error {
		pods, err := c.Client.CoreV1().Pods(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{})
		if err == nil &&
			slices.ContainsFunc(pods.Items,
				func(pod corev1.Pod) bool { return pod.Spec.HostPID && pod.Status.Phase != corev1.PodSucceeded }) {
			return errors.New("an API server is being restarted")
		}
		return errors.Join(err, c.ready(t))
	})

	// The example for many clusters carries on, and its next run finds nothing to do.
	t.Log(runJob("rotate-keys", patient).Exits(0, "Would change the config", "prod (also prod-again)"))
	key := c.onlyKey(t, testkubeadm.ConfigPath)
	if key == "key1" || c.serverContainers(t) == running {
		t.Error("want a new key, and a restart")
	}
	c.noPodLeft(t, "")
	runJob("rotate-keys", patient).Exits(0, "0 changes of the config planned")
	c.storedOnlyUnder(t, key)
	runJob("doctor-all-contexts", "-o=json").Exits(0, key)
	harness.Must(t, c.Snapshot(t.Context(), user+"/snapshot.db"))
	harness.Run(t, "", "status", "--check", "--etcd-snapshot", user+"/snapshot.db", "--identity", user+"/age.key").
		Exits(0, key)
}

// proxyThatBreaksAWrite returns a kubeconfig through which the first stream with a config for a node is cut short.
func (c cluster) proxyThatBreaksAWrite(t *testing.T, broken *atomic.Bool) string {
	t.Helper()
	config := rest.CopyConfig(c.Config)
	config.NextProtos = []string{"http/1.1"}
	transport, err := rest.TransportFor(config)
	harness.Must(t, err)
	server, err := url.Parse(config.Host)
	harness.Must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.Transport, proxy.ErrorLog = transport, log.New(io.Discard, "", 0)
	proxy.ModifyResponse = func(response *http.Response) error {
		if stream, is := response.Body.(io.ReadWriteCloser); is &&
			response.Request.URL.Query().Get("stdin") == "true" &&
			!broken.Swap(true) {
			response.Body = cutShort{stream}
		}
		return nil
	}
	listener, err := c.Listen(t.Context(), "0")
	harness.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() { _ = http.Serve(listener, proxy) }()
	return c.writeKubeconfig(t, "http://"+listener.Addr().String(), "")
}

type cutShort struct{ io.ReadWriteCloser }

func (c cutShort) Write(data []byte) (int, error) {
	written, _ := c.ReadWriteCloser.Write(data[:len(data)/2])
	return written, io.ErrShortWrite
}
