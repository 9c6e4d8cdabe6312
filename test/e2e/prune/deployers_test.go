//go:build system

package prune

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// The real Helm, kustomize and kube-controller-manager are the judges here: after pruning with every
// option on, whatever they are asked to do must still find its Secrets.
func TestUpgradesAndRollbacksFindTheirSecretsAfterPruning(t *testing.T) {
	t.Parallel()
	plane := harness.Plane(t, testplane.Options{})
	manager, err := testplane.Program(t.Context(), "kube-controller-manager",
		"kubernetes-server="+testplane.DefaultVersion)
	harness.Must(t, err)
	process, err := testplane.StartProcess(exec.CommandContext(t.Context(), manager,
		"--kubeconfig", plane.Kubeconfig, "--secure-port=0", "--leader-elect=false",
		"--controllers=deployment,replicaset,statefulset,job,garbagecollector,serviceaccount",
	), filepath.Join(plane.Dir, "kube-controller-manager.log"))
	harness.Must(t, err)
	t.Cleanup(process.Kill)
	go wait.UntilWithContext(t.Context(), func(ctx context.Context) { startPods(ctx, plane) }, 200*time.Millisecond)

	for name, test := range map[string]func(world){
		"Helm 3":    func(w world) { testHelm(w, "3.19.0") },
		"Helm 4":    func(w world) { testHelm(w, "4.2.0") },
		"kustomize": testKustomize,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(world{T: t, plane: plane, namespace: harness.Namespace(t, plane), kubeconfig: plane.Kubeconfig})
		})
	}
}

// startPods stands in for a kubelet. A Pod fails if a Secret is missing; otherwise it gets ready, or a Job's succeeds.
// After an error the Pod stays pending, for the next call.
func startPods(ctx context.Context, plane *testplane.Plane) {
	core := plane.Client.CoreV1()
	pending, err := core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Pending"})
	if err != nil {
		return
	}
	for _, pod := range pending.Items {
		_, err := core.Secrets(pod.Namespace).
			Get(ctx, pod.Spec.Containers[0].EnvFrom[0].SecretRef.Name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			pod.Status.Phase = corev1.PodFailed
		case err != nil:
			return
		case pod.Spec.RestartPolicy == corev1.RestartPolicyNever:
			pod.Status.Phase = corev1.PodSucceeded
		default:
			pod.Status.Phase = corev1.PodRunning
			pod.Status.Conditions = []corev1.PodCondition{
				{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()},
			}
		}
		_, _ = core.Pods(pod.Namespace).UpdateStatus(ctx, &pod, metav1.UpdateOptions{})
	}
}

// program returns a function that runs the real program in a new folder with these files.
func (w world) program(
	name, condaPackage string, files map[string]string,
) (run func(...string) harness.Result, dir string) {
	w.Helper()
	path, err := testplane.Program(w.Context(), name, condaPackage)
	harness.Must(w, err)
	dir = w.TempDir()
	for name, text := range files {
		harness.Must(w, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		harness.Must(w, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	env := []string{"HOME=" + w.TempDir(), "KUBECONFIG=" + w.kubeconfig, "HELM_NAMESPACE=" + w.namespace}
	return func(args ...string) harness.Result {
		w.Helper()
		command := exec.CommandContext(w.Context(), path, args...)
		command.Dir, command.Env = dir, env
		return harness.Capture(w, command)
	}, dir
}

// pruneUntil prunes with every option on until so many Secrets are left, and then twice more, which is enough
// to mark and delete any other.
func (w world) pruneUntil(left int) []string {
	w.Helper()
	prune := func() {
		w.run(append(everyOption, "--helm-history=3", "--min-age=0", "--grace=0", "--yes")...).Exits(0)
	}
	harness.Eventually(w, func() error {
		prune()
		if names := slices.Sorted(maps.Keys(w.stored())); len(names) > left {
			return fmt.Errorf("left: %v", names)
		}
		return nil
	})
	prune()
	prune()
	return slices.Sorted(maps.Keys(w.stored()))
}

func (w world) awaitRollout(workload string) {
	w.Helper()
	w.kubectl("", "rollout", "status", workload, "--timeout=3m")
}

func workload(kind, secret string, history int) string {
	return fmt.Sprintf(`---
apiVersion: apps/v1
kind: %[1]s
metadata: {name: web}
spec:
  revisionHistoryLimit: %[3]d
  selector: {matchLabels: {kind: %[1]s}}
  template:
    metadata: {labels: {kind: %[1]s}}
    spec: {containers: [{name: c, image: i, envFrom: [{secretRef: {name: "%[2]s"}}]}]}
`, kind, secret, history)
}

func hook(event, secret string) string {
	return fmt.Sprintf(`---
apiVersion: batch/v1
kind: Job
metadata: {name: %[1]s, annotations: {helm.sh/hook: %[1]s, helm.sh/hook-delete-policy: hook-succeeded}}
spec:
  backoffLimit: 0
  template:
    spec: {restartPolicy: Never, containers: [{name: c, image: i, envFrom: [{secretRef: {name: %[2]s}}]}]}
`, event, secret)
}

func testHelm(w world, version string) {
	helm, _ := w.program("helm", "kubernetes-helm="+version, map[string]string{
		"Chart.yaml": "{apiVersion: v2, name: app, version: 1.0.0}",
		// With no old ReplicaSets, only Helm's records know what a rollback needs.
		"templates/web.yaml": workload("Deployment", "{{ .Values.config }}", 0),
		"templates/hooks.yaml": hook("pre-upgrade", "db-admin") + hook(
			"pre-rollback",
			"undo",
		) + hook("pre-delete", "farewell"),
		"templates/seed.yaml":  `{{ if not (lookup "v1" "Secret" .Release.Namespace "seed") }}{{ fail "no seed" }}{{ end }}`,
		"templates/setup.yaml": "{apiVersion: v1, kind: Secret, metadata: {name: setup, annotations: {helm.sh/hook: pre-install}}}",
	})
	for _, name := range []string{"config-1", "config-2", "config-3", "config-4", "db-admin", "undo", "farewell", "seed", "idle"} {
		w.kubectl("", "create", "secret", "generic", name, "--from-literal=value="+canary)
	}
	deploy := func(args ...string) {
		w.Helper()
		helm(args...).Exits(0)
		w.awaitRollout("deployment/web")
	}
	for revision := 1; revision <= 4; revision++ {
		deploy("upgrade", "--install", "app", ".", fmt.Sprint("--set=config=config-", revision))
	}
	const record = "sh.helm.release.v1.app.v"
	want := []string{
		"config-2", "config-3", "config-4", "db-admin", "farewell", "seed", "setup",
		record + "2", record + "3", record + "4", "undo",
	}
	if left := w.pruneUntil(len(want)); !slices.Equal(left, want) {
		w.Fatalf("left %v, want %v", left, want)
	}
	deploy("rollback", "app", "2")
	deploy("rollback", "app", "3")
	deploy("upgrade", "app", ".", "--set=config=config-4")

	// Helm does notice a Secret that is missing.
	w.kubectl("", "delete", "secret/db-admin")
	helm("upgrade", "app", ".", "--set=config=config-4").Exits(1, "pre-upgrade")

	helm("uninstall", "app").Exits(0)
	w.judges(map[string]string{"setup": "unreferenced report: may be left over: a Helm hook"}, "--min-age=0")
}

func testKustomize(w world) {
	kustomize, dir := w.program("kustomize", "kustomize=5.8.1", map[string]string{
		"kustomization.yaml": "{resources: [web.yaml], secretGenerator: [{name: a, files: [value]}, {name: b, files: [value]}]}",
		"web.yaml":           workload("Deployment", "a", 2) + workload("StatefulSet", "b", 2),
	})
	workloads := []string{"deployment/web", "statefulset/web"}
	for generation := range 5 {
		harness.Must(w, os.WriteFile(filepath.Join(dir, "value"), []byte(strconv.Itoa(generation)), 0o600))
		w.kubectl(kustomize("build").Exits(0).Stdout, "apply", "-f", "-")
		for _, name := range workloads {
			w.awaitRollout(name)
		}
	}
	// Each keeps its current revision and two old ones.
	if left := w.pruneUntil(6); len(left) != 6 {
		w.Fatalf("left %v", left)
	}
	for _, name := range workloads {
		for revision := 3; revision <= 5; revision++ {
			w.kubectl("", "rollout", "undo", name, fmt.Sprint("--to-revision=", revision))
			w.awaitRollout(name)
		}
	}
}
