package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/pager"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// contender rewrites the Secrets of a namespace, or with none of the cluster.
type contender func(ctx context.Context, kubeconfig, namespace string) error

func (b *bench) plugin(ctx context.Context, kubeconfig string, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, b.binary, append(args, "--kubeconfig", kubeconfig)...)
}

func (b *bench) pipeline(ctx context.Context, kubeconfig, namespace string) error {
	scope := "-A"
	if namespace != "" {
		scope = "--namespace=" + namespace
	}
	command := exec.CommandContext(ctx, "sh", "-c", `"$0" get secrets "$1" -o json | "$0" replace -f -`,
		b.plane.Kubectl(), scope)
	command.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig, "KUBECACHEDIR="+filepath.Join(b.plane.Dir, "cache"))
	command.Stderr = os.Stderr
	return command.Run()
}

var loops = map[string]contender{
	"bare":     bareLoop(false),
	"bare+get": bareLoop(true),
	"serial":   updateLoop(20, 1),
	"ten":      updateLoop(500, 10),
}

// ownProcess runs a loop as the plugin runs: apart from the delaying proxy's threads and heap.
func ownProcess(loop string) contender {
	return func(ctx context.Context, kubeconfig, namespace string) error {
		self, err := os.Executable()
		if err == nil {
			_, err = testplane.Measure(exec.CommandContext(ctx, self, loop, kubeconfig, namespace))
		}
		return err
	}
}

func connect(kubeconfig string) (*kube.Clients, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	return kube.New(config)
}

// eachListed feeds a paged list to a fixed number of workers.
func eachListed(
	ctx context.Context, list pager.ListPageFunc, pageSize int64, workers int, do func(runtime.Object) error,
) error {
	pages := pager.New(list)
	pages.PageSize = pageSize
	var group errgroup.Group
	group.SetLimit(workers)
	err := pages.EachListItemWithAlloc(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		group.Go(func() error { return do(object) })
		return nil
	})
	if failed := group.Wait(); failed != nil {
		return failed
	}
	return err
}

// updateLoop lists whole Secrets and puts each back, in protobuf and without a rate limit.
func updateLoop(pageSize int64, workers int) contender {
	return func(ctx context.Context, kubeconfig, namespace string) error {
		clients, err := connect(kubeconfig)
		if err != nil {
			return err
		}
		list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return clients.Core.Secrets(namespace).List(ctx, options)
		}
		return eachListed(ctx, list, pageSize, workers, func(object runtime.Object) error {
			secret := object.(*corev1.Secret)
			_, err := clients.Core.Secrets(secret.Namespace).Update(ctx, secret, metav1.UpdateOptions{})
			return err
		})
	}
}

// bareLoop has no retries, limits or proofs: it shows what the server can do.
func bareLoop(thenGet bool) contender {
	return func(ctx context.Context, kubeconfig, _ string) error {
		clients, err := connect(kubeconfig)
		if err != nil {
			return err
		}
		secrets := clients.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("secrets"))
		list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return secrets.List(ctx, options)
		}
		err = eachListed(ctx, list, 500, 128, func(object runtime.Object) error {
			secret := object.(*metav1.PartialObjectMetadata)
			_, err := secrets.Namespace(secret.Namespace).Patch(ctx, secret.Name, types.MergePatchType, []byte("{}"),
				metav1.PatchOptions{FieldValidation: metav1.FieldValidationIgnore})
			return err
		})
		if err != nil || !thenGet {
			return err
		}
		return eachListed(ctx, list, 500, 128, func(object runtime.Object) error {
			secret := object.(*metav1.PartialObjectMetadata)
			_, err := secrets.Namespace(secret.Namespace).Get(ctx, secret.Name, metav1.GetOptions{})
			return err
		})
	}
}
