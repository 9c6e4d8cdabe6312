//go:build controllers && linux

package controllers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// The DevCluster needs some annotation. A machine's startup is how long the backend takes to bring it up.
const clusterTemplate = `---
{apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: DevCluster, metadata: {name: c, annotations: {a: b}},
 spec: {backend: {inMemory: {}}}}
---
{apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: DevMachineTemplate, metadata: {name: c},
 spec: {template: {spec: {backend: {inMemory: {vm: {provisioning: {startupDuration: %s}}}}}}}}
---
{apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane, metadata: {name: c-cp}, spec: {
 version: v%s, replicas: 1,
 machineTemplate: {spec: {infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevMachineTemplate, name: c}}},
 kubeadmConfigSpec: {
  initConfiguration: {localAPIEndpoint: {advertiseAddress: 192.0.2.1}, nodeRegistration: {name: node, criSocket: "unix:///none"}},
  files: [%s {path: /etc/motd, content: hello}], clusterConfiguration: {encryptionAlgorithm: %s, %s}, %s}}}
---
{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: c}, spec: {
 infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevCluster, name: c},
 controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: c-cp}}}
`

// objects has machines that never come up, since the backend would bring up one with any data.
func (p parts) objects() string {
	files := strings.TrimSuffix(p.files, ", ")
	if files != "" {
		files += ","
	}
	return fmt.Sprintf(clusterTemplate, "24h", testplane.DefaultVersion, files, "ECDSA-P256", p.cluster, p.more)
}

// runningObjects has machines that come up. For that the backend takes only RSA.
var runningObjects = fmt.Sprintf(clusterTemplate, "1s", testplane.DefaultVersion, "", "RSA-2048", "", "")

// workload is a cluster named c, in a namespace of its own.
type workload struct {
	t         *testing.T
	plane     *testplane.Plane
	namespace string
	// dir has the files that printed commands name.
	dir string
}

func newWorkload(t *testing.T, plane *testplane.Plane) workload {
	w := workload{t, plane, harness.Namespace(t, plane), t.TempDir()}
	certificate, key := pemOf(plane.CA.Issue("client"))
	for name, content := range map[string]string{
		"etcd-ca.crt": string(plane.CA.CertPEM()), "apiserver-etcd-client.crt": certificate, "apiserver-etcd-client.key": key,
		"FILE": "content",
	} {
		w.save(name, content)
	}
	return w
}

func (w workload) save(name, content string) string {
	harness.Must(w.t, os.WriteFile(filepath.Join(w.dir, name), []byte(content), 0o600))
	return filepath.Join(w.dir, name)
}

func (w workload) kubectl(args ...string) {
	w.t.Helper()
	harness.Kubectl(w.t, w.plane, "", append(args, "-n", w.namespace)...)
}

// apply returns the API server's refusal, if any.
func (w workload) apply(manifests string) error {
	w.save("applied.yaml", manifests)
	if result := harness.Paste(w.t, w.plane, w.dir, "kubectl apply -f applied.yaml -n "+w.namespace); result.Code != 0 {
		return fmt.Errorf("refused: %.500s", result.Stderr)
	}
	return nil
}

func (w workload) list(group, resource string) []unstructured.Unstructured {
	client := w.plane.Dynamic.Resource(
		schema.GroupVersionResource{Group: group, Version: "v1beta2", Resource: resource},
	)
	list, err := client.Namespace(w.namespace).List(w.t.Context(), metav1.ListOptions{})
	harness.Must(w.t, err)
	return list.Items
}

func (w workload) machines() []unstructured.Unstructured {
	return w.list("cluster.x-k8s.io", "machines")
}

// controlPlaneHas fails until KubeadmControlPlane has the condition with that status, or with any for "".
func (w workload) controlPlaneHas(condition, status string) func() error {
	return func() error {
		for _, controlPlane := range w.list("controlplane.cluster.x-k8s.io", "kubeadmcontrolplanes") {
			conditions, _, _ := unstructured.NestedSlice(controlPlane.Object, "status", "conditions")
			for _, c := range conditions {
				if fields := c.(map[string]any); fields["type"] == condition &&
					(status == "" || fields["status"] == status) {
					return nil
				}
			}
		}
		return fmt.Errorf("the control plane in %s is not %s=%s", w.namespace, condition, status)
	}
}

var errNoData = errors.New("no machine has bootstrap data")

// outcome returns why the cluster does not come up.
func (w workload) outcome() error {
	for _, machine := range w.machines() {
		name, _, _ := unstructured.NestedString(machine.Object, "spec", "bootstrap", "dataSecretName")
		if data := w.secret(strings.TrimPrefix(name, "c-")); data != nil && machine.GetDeletionTimestamp() == nil {
			return w.boot(data["value"])
		}
	}
	return errNoData
}

type bootstrapFinding struct{ ID, Severity, Fix, Then string }

// errorsFound runs check-bootstrap, and holds its exit code to what it found.
func (w workload) errorsFound(args ...string) []bootstrapFinding {
	w.t.Helper()
	result := harness.Run(
		w.t,
		w.plane.Kubeconfig,
		append([]string{"check-bootstrap", "-n", w.namespace, "-o", "json"}, args...)...)
	found := slices.DeleteFunc(harness.JSON[struct{ Findings []bootstrapFinding }](result).Findings,
		func(f bootstrapFinding) bool { return f.Severity != "error" })
	result.Exits(min(len(found), 1))
	return found
}

var printedCommand = regexp.MustCompile(`(?:^|[:,] )(kubectl .*)`)

// follow pastes the kubectl commands of the fixes, each once, and then those that come after a fix.
func (w workload) follow(findings []bootstrapFinding) {
	w.t.Helper()
	var fixes, afterwards, pasted []string
	for _, f := range findings {
		fixes, afterwards = append(fixes, f.Fix), append(afterwards, f.Then)
	}
	for _, advice := range append(fixes, afterwards...) {
		if command := printedCommand.FindStringSubmatch(
			advice,
		); command != nil &&
			!slices.Contains(pasted, command[1]) {
			pasted = append(pasted, command[1])
			harness.Paste(w.t, w.plane, w.dir, command[1]).Exits(0)
		}
	}
}

// await gives the controllers far less time than their longest backoff, so that a fix must have woken them.
func (w workload) await(check func() error) (err error) {
	_ = wait.PollUntilContextTimeout(
		w.t.Context(), 3*time.Second, 4*time.Minute,
		true,
		func(context.Context) (bool, error) {
			err = check()
			return err == nil, nil
		},
	)
	return err
}

func TestClusterAPI(t *testing.T) {
	plane := startClusterAPI(t)
	t.Run("setups", func(t *testing.T) { t.Parallel(); testSetups(t, plane) })
	t.Run("a running cluster", func(t *testing.T) { t.Parallel(); testRunningCluster(t, plane) })
	t.Run("a restore without Secrets", func(t *testing.T) { t.Parallel(); testRestore(t, plane) })
	t.Run("a file over the limit in v1beta1", func(t *testing.T) {
		w := newWorkload(t, plane)
		manifest := "{apiVersion: bootstrap.cluster.x-k8s.io/v1beta1, kind: KubeadmConfig, metadata: {name: c}, spec: {files: [" +
			inlineFile(
				"/x",
				strings.Repeat("a", 10241),
			) + "]}}"
		found := w.errorsFound("-f", w.save("c.yaml", manifest))
		if err := w.apply(manifest); !strings.Contains(fmt.Sprint(err), "10240") || len(found) != 1 {
			t.Errorf("the API server says %v, and we say %v", err, found)
		}
	})
}

// trial is a setup that has been applied.
type trial struct {
	workload
	setup
	before  []bootstrapFinding
	refusal error
}

// busy keeps the trials, which all run at once, from starting too many programs.
var busy = make(chan struct{}, 8)

func inTurn(work func()) {
	busy <- struct{}{}
	defer func() { <-busy }()
	work()
}

func testSetups(t *testing.T, plane *testplane.Plane) {
	var applied, finished sync.WaitGroup
	var tried, agreed, broken, fixed atomic.Int32
	settled := make(chan struct{})
	for name, s := range clusterSetups(plane) {
		applied.Add(1)
		finished.Go(func() {
			isApplied := sync.OnceFunc(applied.Done)
			defer isApplied()
			// The name gets into the paths of -f, which parts them at commas.
			t.Run(strings.ReplaceAll(name, ",", ""), func(t *testing.T) {
				tried.Add(1)
				tr := startTrial(t, plane, s)
				isApplied()
				<-settled
				var found []bootstrapFinding
				inTurn(func() { found = tr.judge() })
				agreed.Add(1)
				if len(found) > 0 {
					broken.Add(1)
					inTurn(func() { tr.mend(found) })
					harness.Must(t, tr.recovers())
					fixed.Add(1)
				}
			})
		})
	}
	defer func() {
		close(settled)
		finished.Wait()
		t.Logf("the verdict agreed on %d of %d setups; the fixes brought up %d of %d broken ones",
			agreed.Load(), tried.Load(), fixed.Load(), broken.Load())
	}()
	applied.Wait()
	// The controllers have now been at each setup. One that has no data by the time that a later cluster is up is stuck.
	latest := newWorkload(t, plane)
	harness.Must(t, latest.apply(runningObjects))
	harness.Must(t, latest.await(latest.controlPlaneHas("Initialized", "True")))
}

// startTrial checks a setup, applies it, and waits until the controllers have been at it.
func startTrial(t *testing.T, plane *testplane.Plane, s setup) (tr trial) {
	inTurn(func() {
		w, manifests := newWorkload(t, plane), s.secrets+s.objects()
		tr = trial{w, s, w.errorsFound("-f", w.save("cluster.yaml", manifests)), w.apply(manifests)}
		if tr.refusal == nil {
			harness.Must(t, w.await(w.controlPlaneHas("CertificatesAvailable", "")))
		}
	})
	return tr
}

// judge returns our errors, and ends the test unless there are some exactly if the cluster does not come up.
func (tr trial) judge() []bootstrapFinding {
	outcome, after := tr.refusal, tr.before
	if outcome == nil {
		outcome, after = tr.outcome(), tr.errorsFound()
	}
	tr.t.Logf("we say %v, and the outcome is %.200q", idsOf(after), cmp.Or(outcome, errors.New("it comes up")))
	if (len(tr.before) > 0) != (outcome != nil) || (len(after) > 0) != (outcome != nil) {
		tr.t.Fatalf("we disagree: before it was applied we said %v, and afterwards %v", tr.before, after)
	}
	return after
}

func idsOf(findings []bootstrapFinding) (ids []string) {
	for _, f := range findings {
		ids = append(ids, f.ID)
	}
	return slices.Compact(ids)
}

func (tr trial) mend(findings []bootstrapFinding) {
	if tr.mended != nil {
		manifests := tr.mended.secrets
		if tr.mended.objects() != tr.objects() {
			manifests += tr.mended.objects() // Applying them as they are must not be what wakes the controllers.
		}
		harness.Must(tr.t, tr.apply(manifests))
	}
	tr.follow(findings)
}

// recovers checks once more, as a user would: a new CA can leave a kubeconfig behind that was made from the old one.
func (tr trial) recovers() error {
	tr.follow(tr.errorsFound())
	if err := tr.await(tr.outcome); err != nil {
		return err
	}
	if left := tr.errorsFound(); len(left) > 0 {
		return fmt.Errorf("it comes up, and we still say %v", left)
	}
	return nil
}

func (w workload) expectErrors(want ...string) []bootstrapFinding {
	w.t.Helper()
	found := w.errorsFound()
	if !slices.Equal(idsOf(found), want) {
		w.t.Fatalf("got %v, want %v", found, want)
	}
	return found
}

func testRunningCluster(t *testing.T, plane *testplane.Plane) {
	w := newWorkload(t, plane)
	harness.Must(t, w.apply(runningObjects))
	harness.Must(t, w.await(w.controlPlaneHas("Initialized", "True")))
	w.expectErrors()

	ca := w.secret("ca")
	w.save("ca.crt", string(ca["tls.crt"]))
	w.save("ca.key", string(ca["tls.key"]))
	w.kubectl("delete", "secret", "c-ca")
	w.kubectl("annotate", "kubeadmcontrolplane", "c-cp", "lost=yes")
	harness.Must(t, w.await(w.controlPlaneHas("CertificatesAvailable", "False")))
	w.follow(w.expectErrors("secret-missing"))
	harness.Must(t, w.await(w.controlPlaneHas("CertificatesAvailable", "True")))
	w.expectErrors()

	// With no garbage collector here, the test removes what the control plane owned.
	w.kubectl("patch",
		"cluster",
		"c",
		"--type=json",
		"-p",
		`[{"op": "add", "path": "/metadata/finalizers/-", "value": "test/hold"}]`,
	)
	w.kubectl("delete", "cluster", "c", "--wait=false")
	w.kubectl("delete", "secrets", "--all")
	w.expectErrors()
}

func testRestore(t *testing.T, plane *testplane.Plane) {
	w := newWorkload(t, plane)
	harness.Must(t, w.apply(strings.Replace(parts{}.objects(), "kind: Cluster, metadata: {name: c}, spec: {",
		"kind: Cluster, metadata: {name: c}, spec: {paused: true,", 1)+`---
{apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine,
 metadata: {name: c-1, labels: {cluster.x-k8s.io/cluster-name: c, cluster.x-k8s.io/control-plane: ""}},
 spec: {clusterName: c, providerID: "in-memory://c-1", bootstrap: {dataSecretName: c-1},
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevMachine, name: c-1}}}`))
	w.expectErrors("secret-missing")

	// Whoever unpauses it all the same gets a CA that no node trusts.
	// Without the label, the control plane need not adopt a Machine that has no config here.
	w.kubectl("label", "machine", "c-1", "cluster.x-k8s.io/control-plane-")
	w.kubectl("patch", "cluster", "c", "--type=merge", "-p", `{"spec": {"paused": false}}`)
	harness.Must(t, w.await(w.controlPlaneHas("CertificatesAvailable", "True")))
	if w.secret("ca") == nil {
		t.Error("the controller generated no CA, so the finding is no disaster")
	}
}
