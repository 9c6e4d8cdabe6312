package nodepod

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

func TestANodeThatListsNoPauseImageLendsAnother(t *testing.T) {
	for want, listed := range map[string]string{"pause:3": "pause:3", "proxy:1": "large:1"} {
		node := corev1.Node{Status: corev1.NodeStatus{Images: []corev1.ContainerImage{{Names: []string{listed}}}}}
		running := corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: "proxy:1"}}}}
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			switch r.URL.Path {
			case "/api/v1/nodes":
				_ = json.NewEncoder(w).Encode(corev1.NodeList{Items: []corev1.Node{node}})
			case "/api/v1/namespaces/kube-system/pods":
				_ = json.NewEncoder(w).Encode(corev1.PodList{Items: []corev1.Pod{running}})
			default:
				http.NotFound(w, r)
			}
		}))
		t.Cleanup(api.Close)
		pods, err := New(&rest.Config{Host: api.URL}, Options{})
		if err != nil {
			t.Fatal(err)
		}
		if got, err := pods.toolbox(t.Context(), "cp1"); err != nil || got.image != want {
			t.Errorf("got %q, want %q: %v", got.image, want, err)
		}
	}
}

func TestAPullThatAdmissionForcedIsNamed(t *testing.T) {
	waiting := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}
	for policy, named := range map[corev1.PullPolicy]bool{corev1.PullAlways: true, corev1.PullIfNotPresent: false} {
		err := new(Pods).whyNotRunning(t.Context(), &corev1.Pod{
			Spec:   corev1.PodSpec{Containers: []corev1.Container{{ImagePullPolicy: policy}}},
			Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: waiting}}},
		})
		lasting, is := errors.AsType[final](err)
		if advice := fmt.Sprint(problem.AdviceOf(lasting.error)); !is ||
			strings.Contains(advice, "AlwaysPullImages") != named {
			t.Errorf("%s: %v: %s", policy, err, advice)
		}
	}
}
