package rotation

import (
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

func TestADistributionsFileIsEditedOnlyOnTheUsersWord(t *testing.T) {
	for path, want := range map[string]string{
		"/etc/kubernetes/static-pod-resources/kube-apiserver-pod-7/secrets/encryption-config/encryption-config": "OpenShift",

		"/system/secrets/kubernetes/kube-apiserver/encryptionconfig.yaml":      "Talos",
		"/srv/kubernetes/kube-apiserver/encryptionconfig.yaml":                 "kOps",
		"/etc/kubernetes/etcd-encryption-secret/encryption-configuration.yaml": "Gardener",
		"/etc/kubernetes/ssl/encryption.yaml":                                  "RKE1",
		"/etc/kubernetes/ssl/secrets_encryption.yaml":                          "--key-name key",
		"/etc/kubernetes/encryption-providers/encryption-providers.yaml":       "kubeone apply",
	} {
		for _, c := range []Copy{{Path: path}, {Path: "/etc/link.yaml", RealPath: path}} {
			f := Facts{Observation: Observation{Copies: []Copy{c}}}
			hints := strings.Join(problem.Hints(CheckOwners(Goal{Command: RotateKeys}, f)), " ")
			if !strings.Contains(hints, want) {
				t.Errorf("%s: the hints are %q, want %s", path, hints, want)
			}
			if err := CheckOwners(Goal{Command: RotateKeys, AllowManaged: true}, f); err != nil {
				t.Errorf("%s, with the override: %v", path, err)
			}
		}
	}
}
