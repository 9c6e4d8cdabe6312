package cli

import (
	"context"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

// Completer offers words to the shell, which keeps those that begin with what was typed.
// It returns nothing on an error, since a completion has nowhere to show one.
type Completer func(ctx context.Context, env *Env, typed string) []string

// Complete sets what is offered as a flag's value, in place of file names. Nil offers folders.
func (c *Command) Complete(flag string, completer Completer) {
	if c.Completers == nil {
		c.Completers = map[string]Completer{}
	}
	c.Completers[flag] = completer
}

// Words offers fixed words, or with none, nothing.
func Words[Word ~string](words ...Word) Completer {
	return func(context.Context, *Env, string) (all []string) {
		for _, word := range words {
			all = append(all, string(word))
		}
		return all
	}
}

// CommaSeparated offers the words of one for the last item of a list.
func CommaSeparated(one Completer) Completer {
	return func(ctx context.Context, env *Env, typed string) (all []string) {
		listed := typed[:strings.LastIndex(typed, ",")+1]
		for _, word := range one(ctx, env, typed[len(listed):]) {
			all = append(all, listed+word)
		}
		return all
	}
}

// ContextNames offers the contexts of the kubeconfig.
func ContextNames(_ context.Context, env *Env, _ string) []string {
	names, _ := env.Kube.Contexts()
	return names
}

// SecretNames offers the Secrets of the namespace.
var SecretNames = ObjectNames(schema.GroupResource{Resource: "secrets"})

// ObjectNames offers the objects of a resource: those in the namespace, unless they are Namespaces.
func ObjectNames(resource schema.GroupResource) Completer {
	return func(ctx context.Context, env *Env, _ string) (names []string) {
		config, err := env.Cluster()
		if err != nil {
			return nil
		}
		clients, err := kube.New(config)
		if err != nil {
			return nil
		}
		version, namespace := resource.WithVersion("v1"), ""
		if resource.Group != "" {
			catalog, _ := clients.Discover(ctx)
			served, ok := catalog.Find(resource)
			if !ok {
				return nil
			}
			version = served.GroupVersionResource
		}
		if resource.Resource != "namespaces" {
			namespace, _ = env.Namespace() // Cluster has loaded the kubeconfig.
		}
		list, err := clients.Metadata.Resource(version).Namespace(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil
		}
		for i := range list.Items {
			names = append(names, list.Items[i].Name)
		}
		return names
	}
}
