package cmd

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

const completionTimeout = 3 * time.Second

func completeFlag(command *cobra.Command, flag string, complete cobra.CompletionFunc) {
	if err := command.RegisterFlagCompletionFunc(flag, complete); err != nil {
		panic(err) // The flag's name is misspelt in our own code.
	}
}

func completeWords(words ...string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return matching(words, typed)
	}
}

func matching(words []string, typed string) ([]string, cobra.ShellCompDirective) {
	words = slices.DeleteFunc(slices.Clone(words), func(word string) bool { return !strings.HasPrefix(word, typed) })
	return words, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeGlobalFlags(root *cobra.Command) {
	completeFlag(root, "context", a.completeContexts)
	completeFlag(root, "namespace", func(command *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return matching(a.objectNames(command.Context(), "namespaces", ""), typed)
	})
}

func (a *app) completeContexts(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	config, err := a.kubeFlags.ToRawKubeConfigLoader().RawConfig()
	if err != nil {
		return matching(nil, typed)
	}
	return matching(slices.Sorted(maps.Keys(config.Contexts)), typed)
}

func (a *app) completeSecrets(command *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	namespace, err := a.namespace()
	if err != nil {
		return matching(nil, typed)
	}
	return matching(a.objectNames(command.Context(), "secrets", namespace), typed)
}

// objectNames returns nothing on any error: a completion has nowhere to show one.
func (a *app) objectNames(ctx context.Context, resource, namespace string) []string {
	config, err := a.restConfig()
	if err != nil {
		return nil
	}
	clients, err := kube.New(config)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	list, err := clients.Metadata.Resource(corev1.SchemeGroupVersion.WithResource(resource)).
		Namespace(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	names := make([]string, len(list.Items))
	for i := range list.Items {
		names[i] = list.Items[i].Name
	}
	return names
}
