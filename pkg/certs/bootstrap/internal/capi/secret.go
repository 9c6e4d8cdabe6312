package capi

import (
	"encoding/base64"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

const managedSecretType corev1.SecretType = "cluster.x-k8s.io/secret"

type secret struct {
	types.NamespacedName
	place      finding.Place
	secretType corev1.SecretType
	labels     map[string]string
	owned      bool
	// controlled is set if a KubeadmControlPlane is its controller.
	controlled bool
	data       map[string]*keycheck.Item
	// notBase64 are the keys whose data the API server would refuse.
	notBase64 []string
	// replaces is the management cluster's Secret that this one, from the input, would overwrite.
	replaces *secret
	// source is nil for a Secret of the management cluster.
	source *object
	// read is set once a check has taken it up.
	read bool
}

func (s *secret) keys() []string { return slices.Sorted(maps.Keys(s.data)) }

func secretFromManifest(o *object) *secret {
	s := &secret{
		NamespacedName: types.NamespacedName{Namespace: o.namespace, Name: o.name},
		place:          o.place(),
		source:         o,
		secretType:     corev1.SecretType(o.Text("type")),
		labels:         map[string]string{},
		owned:          len(o.Items("metadata", "ownerReferences")) > 0,
		data:           map[string]*keycheck.Item{},
	}
	s.controlled = slices.ContainsFunc(o.Items("metadata", "ownerReferences"), func(owner manifest.Value) bool {
		return owner.Text("kind") == kindKCP && owner.Text("controller") == "true"
	})
	for name, value := range o.Fields("metadata", "labels") {
		s.labels[name] = value.Text()
	}
	for _, field := range []string{"data", "stringData"} {
		for key, value := range o.Fields(field) {
			item := &keycheck.Item{Place: o.at(value), Name: key, Data: []byte(value.Text()),
				Unknown: whyUnknown(value.Text())}
			s.data[key] = item
			if field == "stringData" || item.Unknown != "" {
				continue
			}
			// If it is not base64, go on with the text: it is usually the PEM itself.
			if decoded, err := base64.StdEncoding.DecodeString(value.Text()); err == nil {
				item.Data = decoded
			} else {
				s.notBase64 = append(s.notBase64, key)
			}
		}
	}
	return s
}

// whyUnknown explains text that a tool will replace before it is used.
func whyUnknown(text string) string {
	switch {
	case strings.HasPrefix(text, "ENC["):
		return "SOPS has encrypted it"
	case hasVariable(text):
		return "it has a variable that is not filled in"
	case strings.Contains(text, "{{"):
		return "it is a template"
	}
	return ""
}

func secretFromCluster(live *corev1.Secret) *secret {
	s := &secret{
		NamespacedName: types.NamespacedName{Namespace: live.Namespace, Name: live.Name},
		place:          finding.Place{Object: ref{kindSecret, live.Namespace, live.Name}.String()},
		secretType:     live.Type,
		labels:         live.Labels,
		owned:          len(live.OwnerReferences) > 0,
		data:           map[string]*keycheck.Item{},
	}
	if controller := metav1.GetControllerOf(live); controller != nil {
		s.controlled = controller.Kind == kindKCP
	}
	for key, data := range live.Data {
		s.data[key] = &keycheck.Item{Place: s.place, Name: key, Data: data}
	}
	return s
}
