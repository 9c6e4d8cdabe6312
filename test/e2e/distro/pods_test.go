package distro

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/nodepod"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

// The test stands in for a kubelet that has reported on the container, and is slow to finish with the Pod.
func TestOnlyAPodWhoseScriptMayStillRunOutlivesTheRun(t *testing.T) {
	for name, state := range map[string]corev1.ContainerState{
		"ended":   {Terminated: &corev1.ContainerStateTerminated{}},
		"running": {Running: &corev1.ContainerStateRunning{}},
	} {
		t.Run(name, func(t *testing.T) {
			plane := with(t, node(controlPlane, ""))
			pods, err := nodepod.New(plane.Config, nodepod.Options{Image: "shell", Patience: time.Minute})
			harness.Must(t, err)
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			done := make(chan error, 1)
			go func() { done <- pods.Run(ctx, nodepod.Access{Node: "cp1"}, time.Minute, "true") }()

			api := plane.Client.CoreV1().Pods(metav1.NamespaceSystem)
			var list *corev1.PodList
			harness.Eventually(t, func() (err error) {
				if list, err = api.List(ctx, metav1.ListOptions{}); err == nil && len(list.Items) == 0 {
					return errors.New("no Pod was created")
				}
				return err
			})
			pod := &list.Items[0]
			t.Cleanup(func() { _ = api.Delete(context.WithoutCancel(ctx), pod.Name, *metav1.NewDeleteOptions(0)) })
			pod.Status.Phase = corev1.PodRunning
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "shell", State: state}}
			_, err = api.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
			harness.Must(t, err)

			running := state.Running != nil
			if running {
				interrupt()
			}
			if err := <-done; (err != nil) != running {
				t.Fatalf("the script ended with %v", err)
			}
			harness.Must(t, pods.Close(ctx))
			if running {
				harness.Kubectl(t, plane, "", "get", "pods", "--all-namespaces").Exits(0, "Terminating")
			} else {
				noPodOfOurs(t, plane)
			}
		})
	}
}
