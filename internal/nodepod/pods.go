// Package nodepod runs shell scripts on a node, in short-lived Pods.
package nodepod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/wait"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

const (
	// runLabel marks our Pods, with the run that made them.
	runLabel    = "kubectl-secrets.io/node-access"
	callTimeout = 30 * time.Second
	pollEvery   = 300 * time.Millisecond
)

// Options apply to every Pod.
type Options struct {
	// Namespace is kube-system unless given.
	Namespace string
	// Image has a shell of its own. Without one, the node's shell is used.
	Image string
	// Patience bounds the wait for a Pod to start, and for an API that is away.
	Patience time.Duration
	// Warn hears of a kubelet that may be ignoring a Pod, while the wait goes on. It may be nil.
	Warn func(problem.Advice)
}

// Pods are those of one run, which must Close them.
type Pods struct {
	options Options
	cluster *rest.Config
	core    typedcorev1.CoreV1Interface
	pods    typedcorev1.PodInterface
	runID   string

	mu sync.Mutex
	// idle has the Pods that wait for scripts, by Access.key.
	idle map[string]string
	// created has the Pods to delete at the end, and how.
	created map[string]metav1.DeleteOptions
}

// New starts nothing yet.
func New(cluster *rest.Config, options Options) (*Pods, error) {
	options.Namespace = cmp.Or(options.Namespace, metav1.NamespaceSystem)
	if validation.IsDNS1123Label(options.Namespace) != nil {
		return nil, fmt.Errorf("--node-namespace %q is not the name of a namespace", options.Namespace)
	}
	config := rest.CopyConfig(cluster)
	config.Timeout = cmp.Or(config.Timeout, callTimeout)
	// Pod Security's warning about a host path says nothing that the user was not told.
	config.WarningHandler, config.WarningHandlerWithContext = rest.NoWarnings{}, rest.NoWarnings{}
	clients, err := kube.New(config)
	if err != nil {
		return nil, err
	}
	return &Pods{
		options: options, cluster: cluster, core: clients.Core, pods: clients.Core.Pods(options.Namespace),
		runID: rand.String(8), idle: map[string]string{}, created: map[string]metav1.DeleteOptions{},
	}, nil
}

// Namespace is where the Pods run.
func (p *Pods) Namespace() string { return p.options.Namespace }

// Permissions are those that every use of a Pod needs.
func (p *Pods) Permissions() (needed []kube.Permission) {
	for _, verb := range []string{"get", "list", "create", "delete"} {
		needed = append(needed,
			kube.Permission{Verb: verb, Resource: corev1.Resource("pods"), Namespace: p.options.Namespace})
	}
	return needed
}

// Close deletes this run's Pods. One that it cannot delete ends by itself.
func (p *Pods) Close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	p.mu.Lock()
	defer p.mu.Unlock()
	var failures []error
	for name, how := range p.created {
		if err := p.delete(ctx, name, how); err != nil {
			failures = append(failures,
				fmt.Errorf("the Pod %s/%s is left, for the next run to remove: %w", p.options.Namespace, name, err))
		}
	}
	clear(p.created)
	clear(p.idle)
	return errors.Join(failures...)
}

// Sweep deletes the Pods that other runs left. It waits until those on these nodes are gone, since
// one may still be finishing a script; on a node that is down, a Pod stays for ever. The caller must
// know that no other run is under way.
func (p *Pods) Sweep(ctx context.Context, nodes []string) error {
	others := metav1.ListOptions{LabelSelector: runLabel + "," + runLabel + "!=" + p.runID}
	return p.persist(ctx, LongestRun+p.options.Patience, func() (lingering error) {
		list, err := p.pods.List(ctx, others)
		if err != nil {
			return err
		}
		for _, pod := range list.Items {
			if err := p.delete(ctx, pod.Name, withGrace); err != nil {
				return err
			}
			if slices.Contains(nodes, pod.Spec.NodeName) {
				lingering = fmt.Errorf("the Pod %s/%s of an earlier run has not ended", p.options.Namespace, pod.Name)
			}
		}
		return lingering
	})
}

// A script that may be running gets its Pod's grace. With that, the Pod stays until the kubelet has
// cleaned up, which can take minutes after an outage of the API.
var withGrace, atOnce = metav1.DeleteOptions{}, *metav1.NewDeleteOptions(0)

func (p *Pods) delete(ctx context.Context, name string, how metav1.DeleteOptions) error {
	if err := p.pods.Delete(ctx, name, how); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func (p *Pods) deleteOnClose(name string, how metav1.DeleteOptions) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.created[name] = how
}

func (p *Pods) forget(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.created, name)
}

// final marks an error that another attempt would only repeat.
type final struct{ error }

// persist repeats attempt until it succeeds, fails for good, or the limit passes.
func (p *Pods) persist(ctx context.Context, limit time.Duration, attempt func() error) error {
	// A server that has just started forbids everything until it has read the roles. That is
	// likelier once other attempts have failed.
	start := time.Now()
	believeRefusalAt := start.Add(3 * time.Second)
	return wait.PollUntilContextCancel(ctx, pollEvery, true, func(context.Context) (done bool, err error) {
		err = attempt()
		if lasting, is := errors.AsType[final](err); is {
			return true, lasting.error
		}
		if !isRefusal(err) {
			believeRefusalAt = time.Now().Add(time.Minute)
		}
		if err == nil || time.Now().After(believeRefusalAt) || time.Since(start) > limit {
			return true, err
		}
		return false, nil
	})
}

func isRefusal(err error) bool {
	status, is := errors.AsType[*apierrors.StatusError](err)
	return is && status.ErrStatus.Code/100 == 4 && status.ErrStatus.Code != http.StatusTooManyRequests
}

// unusable says that Pods are no way to reach the node.
func unusable(ctx context.Context, node string, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	failure := problem.Failf("%w", err)
	switch text := err.Error(); {
	case strings.Contains(text, "PodSecurity"):
		failure = failure.Hintf(
			"the Pod mounts a folder of the node: name a namespace that allows it with --node-namespace")
	case apierrors.IsForbidden(err) && strings.Contains(text, " cannot "):
		failure = failure.Then("for the role that the Pods need, see", problem.Help("kubeadm"))
	}
	return failure.Hintf("%s", withoutPods(node))
}

func withoutPods(node string) string {
	return "to do without Pods, pass --encryption-config ssh://" + node + "/PATH, " +
		"and the same for each other control-plane node"
}

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
