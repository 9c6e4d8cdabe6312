//go:build controllers && linux

package controllers

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// managerNames are those of the programs in the folder. Each has its release's manifest beside it, as NAME.yaml.
var managerNames = []string{"core", "bootstrap", "control-plane", "infrastructure"}

var installedKinds = map[string]string{
	"CustomResourceDefinition":       "customresourcedefinitions",
	"MutatingWebhookConfiguration":   "mutatingwebhookconfigurations",
	"ValidatingWebhookConfiguration": "validatingwebhookconfigurations",
}

// startClusterAPI returns a management cluster with Cluster API's own CRDs, webhooks and managers.
func startClusterAPI(t *testing.T) *testplane.Plane {
	t.Helper()
	dir, plane := given(t, "CLUSTER_API"), harness.Plane(t, testplane.Options{})
	webhooks := map[string]int{}
	for _, name := range managerNames {
		port, err := testplane.FreePort(t.Context())
		harness.Must(t, err)
		webhooks[name] = port
		installManifest(t, plane, filepath.Join(dir, name+".yaml"), port)
	}
	harness.Must(t, plane.AwaitCRDs(t.Context()))
	// The development provider must not find a Docker daemon: only its in-memory backend is used.
	env := []string{"POD_IP=127.0.0.1", "DOCKER_HOST=unix://" + filepath.Join(plane.Dir, "none.sock")}
	for _, name := range managerNames {
		manager := startController(
			t,
			plane,
			env,
			filepath.Join(dir, name),
			"--webhook-port="+strconv.Itoa(webhooks[name]),
			"--webhook-cert-dir="+plane.Dir,
			"--health-addr=0",
			"--diagnostics-address=0",
			"--feature-gates=ClusterTopology=true",
		)
		harness.Must(t, manager.WaitUntil(t.Context(), 5*time.Minute, func(ctx context.Context) error {
			connection, err := new(net.Dialer).DialContext(ctx, "tcp", fmt.Sprint("127.0.0.1:", webhooks[name]))
			if err != nil {
				return err
			}
			return connection.Close()
		}))
	}
	return plane
}

func installManifest(t *testing.T, plane *testplane.Plane, file string, webhookPort int) {
	t.Helper()
	manifest, err := os.Open(file)
	harness.Must(t, err)
	defer manifest.Close()
	for decoder := yaml.NewYAMLToJSONDecoder(manifest); ; {
		var object unstructured.Unstructured
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return
		}
		harness.Must(t, err)
		if resource := installedKinds[object.GetKind()]; resource != "" {
			redirectWebhooks(object.Object, webhookPort, plane.CA.CertPEM())
			client := plane.Dynamic.Resource(object.GroupVersionKind().GroupVersion().WithResource(resource))
			_, err = client.Create(t.Context(), &object, metav1.CreateOptions{})
			harness.Must(t, err)
		}
	}
}

// redirectWebhooks replaces each Service, in conversion too, by a port on loopback.
func redirectWebhooks(value any, port int, ca []byte) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			redirectWebhooks(item, port, ca)
		}
	case map[string]any:
		if path, found, _ := unstructured.NestedString(value, "clientConfig", "service", "path"); found {
			value["clientConfig"] = map[string]any{
				"url": fmt.Sprintf(
					"https://127.0.0.1:%d%s",
					port,
					path,
				),
				"caBundle": base64.StdEncoding.EncodeToString(ca),
			}
		}
		for _, field := range value {
			redirectWebhooks(field, port, ca)
		}
	}
}
