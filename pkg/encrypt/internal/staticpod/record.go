package staticpod

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

// KubeadmConfig is the ConfigMap from which kubeadm renders the manifests at an upgrade or a join.
const KubeadmConfig = "kubeadm-config"

const configurationKey = "ClusterConfiguration"

// RecordPermission is what Record needs, beyond reading.
var RecordPermission = kube.Permission{
	Verb:      "update",
	Resource:  schema.GroupResource{Resource: "configmaps"},
	Namespace: metav1.NamespaceSystem,
	Name:      KubeadmConfig,
}

// ReadClusterConfiguration returns no text for a cluster that kubeadm did not make.
func ReadClusterConfiguration(ctx context.Context, core typedcorev1.CoreV1Interface) (string, error) {
	configMap, err := core.ConfigMaps(metav1.NamespaceSystem).Get(ctx, KubeadmConfig, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("reading %s: %w", KubeadmConfig, err)
	}
	return configMap.Data[configurationKey], nil
}

// Record adds the servers' setup to kubeadm's ClusterConfiguration, so that an upgrade keeps it, and
// returns the result. kubeadm has one for all nodes, so the nodes must have the file at one path.
func Record(ctx context.Context, core typedcorev1.CoreV1Interface, servers []Server) (edited string, err error) {
	if len(servers) == 0 ||
		slices.ContainsFunc(servers,
			func(server Server) bool { return server.ConfigPath == "" || server.ConfigPath != servers[0].ConfigPath }) {
		return "", errors.New("the API servers' Pods do not all show the config at the same path of their nodes")
	}
	configMaps := core.ConfigMaps(metav1.NamespaceSystem)
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		configMap, err := configMaps.Get(ctx, KubeadmConfig, metav1.GetOptions{})
		if err != nil {
			return err
		}
		edited, err = editConfiguration(configMap.Data[configurationKey], servers[0].Setup)
		if err != nil {
			return err
		}
		configMap.Data[configurationKey] = edited
		_, err = configMaps.Update(ctx, configMap, metav1.UpdateOptions{})
		return err
	})
	return edited, err
}
