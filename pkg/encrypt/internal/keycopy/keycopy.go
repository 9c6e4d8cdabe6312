// Package keycopy keeps the config in the cluster, encrypted with age, so that every etcd
// snapshot carries the keys that open it.
//
// Anyone who can write the object can forge it. So recipients are never taken from it, and a key
// from it counts only once it has decrypted something that is stored.
package keycopy

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/kubectl-secrets/kubectl-secrets/internal/agefile"
	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// Name is that of the object, in kube-system.
const Name = "kubectl-secrets-keys"

// The object has only annotations, so that any kind will do. Each config is one armored age file.
const (
	configAnnotation       = "kubectl-secrets.io/config-"
	fingerprintsAnnotation = "kubectl-secrets.io/fingerprints"
	recipientsAnnotation   = "kubectl-secrets.io/encrypted-to"
	hashAnnotation         = "kubectl-secrets.io/config-hash"
	digestAnnotation       = "kubectl-secrets.io/digest"
)

// Kind is a kind of object that can hold the copy.
type Kind struct {
	Name     string
	Resource schema.GroupVersionResource
}

// Kinds are in order of preference. An empty object of each does nothing, and never expires.
var Kinds = []Kind{
	{"ConfigMap", schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}},
	{"Lease", schema.GroupVersionResource{Group: "coordination.k8s.io", Version: "v1", Resource: "leases"}},
	{"Role", schema.GroupVersionResource{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "roles"}},
	{"ServiceAccount", schema.GroupVersionResource{Version: "v1", Resource: "serviceaccounts"}},
}

// String names the object.
func (k Kind) String() string { return k.Name + " " + metav1.NamespaceSystem + "/" + Name }

// Choose returns the first kind that every one of the layouts leaves in plaintext. A kind whose
// entry has a key that only reads is passed over, since that key may write next.
func Choose(layouts ...config.Layout) (Kind, bool) {
	for _, kind := range Kinds {
		if !slices.ContainsFunc(layouts,
			func(l config.Layout) bool { return l.Covers(kind.Resource.GroupResource()) }) {
			return kind, true
		}
	}
	return Kind{}, false
}

// Copy is what the object shows without an identity. The zero value is the absence of one.
type Copy struct {
	Kind Kind
	// Fingerprints and Recipients are what the object says of itself. They are only to be shown.
	Fingerprints, Recipients []string
	// ConfigHash is that of the first config, by the object's own word too.
	ConfigHash config.Hash
	// Written is when Read found the object to be last changed.
	Written time.Time

	sealed []string
	digest string
}

// Exists reports whether the object holds any config.
func (c Copy) Exists() bool { return len(c.sealed) > 0 }

// Claims reports whether the object says that it has every one of these local keys.
func (c Copy) Claims(keys []config.Material) bool {
	return c.Exists() && !slices.ContainsFunc(fingerprints(keys), func(f string) bool {
		return !slices.Contains(c.Fingerprints, f)
	})
}

// IsCurrent reports whether Write made this copy from these configs for these recipients, and
// no one has changed it since. Only someone who has the configs can make it true.
func (c Copy) IsCurrent(recipients agefile.Recipients, configs ...*config.Config) bool {
	return c.Exists() && hmac.Equal([]byte(c.digest), []byte(digestOf(c.sealed, recipients, distinct(configs))))
}

func digestOf(sealed []string, recipients agefile.Recipients, configs []*config.Config) string {
	// Servers publish a config's hash, so the key has to be its text.
	var texts []string
	for _, c := range configs {
		texts = append(texts, string(c.Bytes()))
	}
	slices.Sort(texts)
	mac := hmac.New(sha256.New, fmt.Appendf(nil, "%q", texts))
	fmt.Fprintf(mac, "%q %q", recipients.Strings(), sealed)
	return hex.EncodeToString(mac.Sum(nil))
}

func distinct(configs []*config.Config) []*config.Config {
	var found []*config.Config
	for _, c := range configs {
		if c.Hash() != "" && !slices.ContainsFunc(found, func(f *config.Config) bool { return f.Hash() == c.Hash() }) {
			found = append(found, c)
		}
	}
	return found
}

func fingerprints(keys []config.Material) []string {
	var all []string
	for _, m := range keys {
		if f := m.Fingerprint(); f != "" && !slices.Contains(all, f) {
			all = append(all, f)
		}
	}
	return all
}

// Read returns the copy in an object of that kind, which need not exist.
func Read(ctx context.Context, client dynamic.Interface, kind Kind) (Copy, error) {
	object, err := client.Resource(kind.Resource).Namespace(metav1.NamespaceSystem).Get(ctx, Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Copy{}, nil
	}
	if err != nil {
		return Copy{}, fmt.Errorf("reading the %s: %w", kind, err)
	}
	c := copyIn(kind, object.GetAnnotations())
	c.Written = object.GetCreationTimestamp().Time
	for _, entry := range object.GetManagedFields() {
		if entry.Manager == kube.FieldManager && entry.Time != nil {
			c.Written = entry.Time.Time
		}
	}
	return c, nil
}

func copyIn(kind Kind, annotations map[string]string) Copy {
	c := Copy{
		Kind:         kind,
		Fingerprints: strings.Fields(annotations[fingerprintsAnnotation]),
		Recipients:   strings.Fields(annotations[recipientsAnnotation]),
		ConfigHash:   config.Hash(annotations[hashAnnotation]),
		digest:       annotations[digestAnnotation],
	}
	for i := 1; annotations[configAnnotation+strconv.Itoa(i)] != ""; i++ {
		c.sealed = append(c.sealed, annotations[configAnnotation+strconv.Itoa(i)])
	}
	return c
}

// Write replaces the copy with the configs, and checks what the server stored. The first
// config is the one to restore; the others are for keys that only they have.
func Write(
	ctx context.Context, client dynamic.Interface, kind Kind, recipients agefile.Recipients, configs ...*config.Config,
) (Copy, error) {
	annotations, err := seal(recipients, distinct(configs))
	if err != nil {
		return Copy{}, err
	}
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind.Resource.GroupVersion().WithKind(kind.Name))
	object.SetName(Name)
	object.SetAnnotations(annotations)
	// Unlike a plain create, an apply can be permitted for this one name.
	stored, err := client.Resource(kind.Resource).Namespace(metav1.NamespaceSystem).
		Apply(ctx, Name, object, metav1.ApplyOptions{FieldManager: kube.FieldManager, Force: true})
	if err != nil {
		return Copy{}, fmt.Errorf("writing the %s: %w", kind, err)
	}
	c := copyIn(kind, stored.GetAnnotations())
	if !c.IsCurrent(recipients, configs...) {
		return Copy{}, fmt.Errorf("the %s was not stored as it was sent: an admission webhook may have changed it",
			kind)
	}
	return c, nil
}

func seal(recipients agefile.Recipients, configs []*config.Config) (map[string]string, error) {
	if len(configs) == 0 {
		return nil, errors.New("there is no config to keep in the cluster")
	}
	// The empty annotation ends the list, even if another manager has left a later one.
	annotations := map[string]string{configAnnotation + strconv.Itoa(len(configs)+1): ""}
	var sealed []string
	var keys []config.Material
	for i, c := range configs {
		text, err := recipients.Armor(c.Bytes())
		if err != nil {
			return nil, err
		}
		annotations[configAnnotation+strconv.Itoa(i+1)] = text
		sealed, keys = append(sealed, text), append(keys, c.Materials()...)
	}
	annotations[fingerprintsAnnotation] = strings.Join(fingerprints(keys), " ")
	annotations[recipientsAnnotation] = strings.Join(recipients.Strings(), " ")
	annotations[hashAnnotation] = string(configs[0].Hash())
	annotations[digestAnnotation] = digestOf(sealed, recipients, configs)
	return annotations, nil
}
