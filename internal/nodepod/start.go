package nodepod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

// hopeless are the reasons for which a container waits that do not pass by themselves.
var hopeless = []string{"ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError"}

// A kubelet takes a Pod up within seconds. After an outage of the API it backs off twice, for up to
// a minute each: before it watches again, and before it lists once that watch has expired. After a
// restore its watch may wait for ever for a revision that is gone.
const (
	suspectAfter, giveUpAfter = 20 * time.Second, 150 * time.Second

	restartKubelet = "if etcd was restored, the kubelet ignores new Pods until you restart it on that node"
)

// create asks for a Pod, and returns its name.
func (p *Pods) create(
	ctx context.Context, access Access, command []string, lifetime, grace time.Duration,
) (string, error) {
	tools, err := p.toolbox(ctx, access.Node)
	if err != nil {
		return "", err
	}
	// A name of our own makes the request safe to repeat, and the Pod ours to delete even if no answer came.
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:   "kubectl-secrets-" + rand.String(10),
			Labels: map[string]string{runLabel: p.runID},
		},
		Spec: podSpec(access, tools, command, lifetime, grace),
	}
	p.deleteOnClose(pod.Name, withGrace)
	err = p.persist(ctx, p.options.Patience, func() error {
		// The dry run shows what admission would make of the Pod, before any of that runs.
		admitted, err := p.pods.Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil {
			if foreign := foreignCode(pod.Spec, admitted.Spec); foreign != "" {
				return final{fmt.Errorf("admission would give it %s, which could read the keys", foreign)}
			}
			_, err = p.pods.Create(ctx, pod, metav1.CreateOptions{})
		}
		if apierrors.IsAlreadyExists(err) {
			return nil
		}
		return err
	})
	if isRefusal(err) {
		p.forget(pod.Name)
	}
	if err != nil {
		return "", unusable(ctx, access.Node, fmt.Errorf("cannot create %s: %w", p.describe(pod.Name, access), err))
	}
	return pod.Name, nil
}

func (p *Pods) describe(name string, access Access) string {
	return fmt.Sprintf("the Pod %s/%s on node %s", p.options.Namespace, name, access.Node)
}

func (p *Pods) toolbox(ctx context.Context, nodeName string) (toolbox, error) {
	var node *corev1.Node
	var image string
	err := p.persist(ctx, p.options.Patience, func() error {
		// The roles for rotation may list Nodes, but not get one.
		nodes, err := p.core.Nodes().
			List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", nodeName).String()})
		if err != nil || len(nodes.Items) == 0 {
			return err
		}
		node, image = &nodes.Items[0], p.options.Image
		if image != "" {
			return nil
		}
		server, err := p.core.Pods(metav1.NamespaceSystem).Get(ctx, "kube-apiserver-"+nodeName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			image = cmp.Or(pauseImage(node), p.systemImage(ctx, nodeName))
			return nil
		}
		if err == nil {
			image = server.Spec.Containers[0].Image
		}
		return err
	})
	switch {
	case err != nil:
		return toolbox{}, unusable(ctx, nodeName, fmt.Errorf("cannot prepare a Pod for node %s: %w", nodeName, err))
	case node == nil:
		return toolbox{}, problem.Failf("the cluster has no node %s", nodeName).
			Then("to see their names", problem.Kubectl("get", "nodes"))
	case p.options.Image != "":
		return toolbox{image: image}, nil
	case image == "":
		return toolbox{}, unusable(
			ctx,
			nodeName,
			problem.Failf("node %s shows no image that a Pod could borrow", nodeName).
				Hintf("name an image with a shell, such as busybox, with --node-image"),
		)
	}
	return nodeToolbox(node, image), nil
}

func pauseImage(node *corev1.Node) string {
	for _, image := range node.Status.Images {
		if i := slices.IndexFunc(image.Names,
			func(name string) bool { return strings.Contains(name, "pause:") }); i >= 0 {
			return image.Names[i]
		}
	}
	return ""
}

// systemImage is for a node whose pause image is not among the 50 largest, which are all that
// the kubelet lists. Only kube-system's images are trusted, since the Pod sees the keys.
func (p *Pods) systemImage(ctx context.Context, nodeName string) string {
	running := fields.Set{"spec.nodeName": nodeName, "status.phase": string(corev1.PodRunning)}
	pods, err := p.core.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{FieldSelector: running.String()})
	if err != nil || len(pods.Items) == 0 {
		return ""
	}
	return pods.Items[0].Spec.Containers[0].Image
}

// await waits until the Pod is as wanted. It fails with fs.ErrNotExist if the node lacks a folder to mount.
func (p *Pods) await(
	ctx context.Context, name string, access Access, limit time.Duration, wanted func(*corev1.Pod) bool,
) (pod *corev1.Pod, err error) {
	// Only the time in which the API answers counts against the kubelet.
	since, warned := time.Now(), p.options.Warn == nil
	err = p.persist(ctx, limit, func() (err error) {
		pod, err = p.pods.Get(ctx, name, metav1.GetOptions{})
		if err != nil || wanted(pod) {
			since = time.Now()
			return err
		}
		if ignored := time.Since(since); pod.Status.StartTime == nil && !ended(pod) && ignored > suspectAfter {
			failure := problem.Failf("the kubelet has not taken it up in %s", ignored.Round(time.Second)).
				Hintf("%s", restartKubelet)
			if !warned {
				p.options.Warn(problem.Sayf("The kubelet on %s has not taken up our Pod yet; %s. Or, %s.",
					access.Node, restartKubelet, withoutPods(access.Node)))
			}
			if warned = true; ignored > giveUpAfter {
				return final{failure}
			}
			return failure
		}
		if pod.Status.Phase == corev1.PodRunning {
			return errors.New("it is still running")
		}
		return p.whyNotRunning(ctx, pod)
	})
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return pod, err
	}
	return nil, unusable(ctx, access.Node, fmt.Errorf("%s did not do its job: %w", p.describe(name, access), err))
}

func (p *Pods) whyNotRunning(ctx context.Context, pod *corev1.Pod) error {
	for _, status := range pod.Status.ContainerStatuses {
		if state := status.State.Waiting; state != nil && slices.Contains(hopeless, state.Reason) {
			failure := problem.Failf("it cannot start: %s: %s", state.Reason, state.Message)
			if pod.Spec.Containers[0].ImagePullPolicy == corev1.PullAlways {
				failure = failure.Hintf("admission, such as AlwaysPullImages, makes the node pull the image: " +
					"pass --node-image with one that it can pull and that has a shell")
			}
			return final{failure}
		}
		if state := status.State.Terminated; state != nil {
			return final{problem.Failf("it ended at once: %s: %s", state.Reason, strings.TrimSpace(state.Message)).
				Hintf("if the node has no shell, name an image with one, such as busybox, with --node-image")}
		}
	}
	if ended(pod) {
		return final{fmt.Errorf("the kubelet turned it down: %s: %s", pod.Status.Reason, pod.Status.Message)}
	}
	// Only an Event tells why a volume is not mounted.
	warnings := fields.Set{"involvedObject.uid": string(pod.UID), "type": corev1.EventTypeWarning}
	events, err := p.core.Events(pod.Namespace).List(ctx, metav1.ListOptions{FieldSelector: warnings.String()})
	if err != nil || len(events.Items) == 0 {
		return errors.New("it has not started; is the node's kubelet running?")
	}
	for _, event := range events.Items {
		if strings.Contains(event.Message, "hostPath type check failed") {
			return final{fs.ErrNotExist}
		}
	}
	return fmt.Errorf("it has not started: %s", events.Items[len(events.Items)-1].Message)
}
