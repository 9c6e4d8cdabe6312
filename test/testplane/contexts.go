package testplane

import (
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// MergeKubeconfigs writes a kubeconfig that has, under each name, the context of a file from
// WriteKubeconfig. It has no current context.
func MergeKubeconfigs(path string, kubeconfigs map[string]string) error {
	merged := clientcmdapi.NewConfig()
	for name, file := range kubeconfigs {
		one, err := clientcmd.LoadFromFile(file)
		if err != nil {
			return err
		}
		if err := clientcmd.ResolveLocalPaths(one); err != nil {
			return err
		}
		merged.Clusters[name], merged.AuthInfos[name] = one.Clusters["test"], one.AuthInfos["test"]
		merged.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	}
	return clientcmd.WriteToFile(*merged, path)
}
