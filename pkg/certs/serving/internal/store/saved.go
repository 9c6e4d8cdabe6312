package store

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
)

const backupHeader = "# Secrets as they were before kubectl secrets sync-cert\n"

// WriteBackup writes the Secrets as YAML that kubectl can apply, and ParseSaved can read.
func WriteBackup(to io.Writer, secrets []Secret) error {
	text := []byte(backupHeader)
	for _, s := range secrets {
		secret := s.DeepCopy()
		secret.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}
		secret.ObjectMeta = metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Name}
		secret.Labels, secret.Annotations = s.Labels, s.Annotations
		document, err := yaml.Marshal(secret)
		if err != nil {
			return err
		}
		text = fmt.Appendf(text, "---\n%s", document)
	}
	_, err := to.Write(text)
	return err
}

var manifestKind = regexp.MustCompile(`\bkind["']?\s*:\s*["']?(Secret|SecretList|List)\b`)

// IsSaved reports whether data is a manifest, rather than a certificate.
func IsSaved(data []byte) bool {
	text, _ := files.Text(data)
	return manifestKind.Match(text)
}

// Saved is a Secret from a file.
type Saved struct {
	Secret
	// BackedUp are all the Secrets in the file, if WriteBackup wrote it.
	BackedUp []types.NamespacedName
}

// ParseSaved returns the Secret of that name from YAML or JSON, or else the only one with a
// certificate. Its errors are predicates, to follow the file's name.
func ParseSaved(data []byte, name types.NamespacedName) (saved Saved, _ error) {
	text, _ := files.Text(data)
	all, err := savedSecrets(text)
	if err != nil {
		return saved, err
	}
	if bytes.HasPrefix(text, []byte(strings.TrimSpace(backupHeader))) {
		for _, s := range all {
			saved.BackedUp = append(saved.BackedUp, s.Ref())
		}
	}
	// A manifest often leaves out the namespace.
	isAnother := func(s Secret) bool {
		return s.Name != name.Name || cmp.Or(s.Namespace, name.Namespace) != name.Namespace
	}
	if named := slices.DeleteFunc(slices.Clone(all), isAnother); len(named) > 0 {
		all = named
	}
	switch {
	case len(all) == 0:
		return saved, errors.New("holds no Secret with a certificate")
	case slices.ContainsFunc(all, func(s Secret) bool { return s.Digest != all[0].Digest }):
		return saved, fmt.Errorf("holds several Secrets with different certificates, and not exactly one is %s", name)
	}
	saved.Secret = all[0]
	return saved, nil
}

func savedSecrets(text []byte) (all []Secret, _ error) {
	decoder := utilyaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), len(text)+1)
	for number := 1; ; number++ {
		var document manifest
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			// The library's message can quote a key.
			return nil, fmt.Errorf("is not a valid Secret: "+
				"document %d is not YAML or JSON, or has data that is not base64", number)
		}
		all = append(all, document...)
	}
}

// manifest is the Secrets with a certificate of an object or a list. Other kinds are passed over.
type manifest []Secret

func (m *manifest) UnmarshalJSON(document []byte) error {
	var object struct {
		Kind  string     `json:"kind"`
		Items []manifest `json:"items"`
	}
	err := json.Unmarshal(document, &object)
	// The items of a SecretList have no kind.
	if *m = slices.Concat(object.Items...); err != nil || object.Kind != "Secret" && object.Kind != "" {
		return err
	}
	var secret corev1.Secret
	err = json.Unmarshal(document, &secret)
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	for key, value := range secret.StringData {
		secret.Data[key] = []byte(value)
	}
	if s := Parse(&secret); !s.IsBlank() {
		*m = append(*m, s)
	}
	return err
}
