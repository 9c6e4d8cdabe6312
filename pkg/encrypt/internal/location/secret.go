package location

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

// backupOf marks a backup Secret with the name of the Secret that it was taken from.
const backupOf = "kubectl-secrets.io/backup-of"

// secret is one key of a Secret in the cluster that hosts the control plane.
type secret struct {
	namespace, name, key string
	backupDir            string
	noBackup             bool
	hosting, encrypted   typedcorev1.SecretInterface
}

func parseSecret(address string, options Options) (Location, error) {
	parts := strings.Split(address, "/")
	if len(parts) != 3 || validation.IsDNS1123Label(parts[0]) != nil ||
		validation.IsDNS1123Subdomain(parts[1]) != nil || validation.IsConfigMapKey(parts[2]) != nil {
		return nil, fmt.Errorf("secret://%s is not of the form secret://NAMESPACE/NAME/KEY", address)
	}
	if options.Hosting == nil {
		return nil, selfEncrypting()
	}
	hosting, err := kube.New(options.Hosting)
	if err != nil {
		return nil, err
	}
	s := secret{
		namespace: parts[0],
		name:      parts[1],
		key:       parts[2],
		backupDir: options.BackupDir,
		noBackup:  options.NoPlainBackup,
		hosting:   hosting.Core.Secrets(parts[0]),
	}
	if options.Encrypted == nil {
		return s, nil
	}
	encrypted, err := kube.New(options.Encrypted)
	if err != nil {
		return nil, err
	}
	s.encrypted = encrypted.Core.Secrets(parts[0])
	return s, nil
}

func selfEncrypting() error {
	return problem.Refusef("the Secret would be in the cluster that it encrypts, " +
		"where reading the key would take the key").
		Hintf("name the cluster that hosts the control plane with --config-context")
}

func (s secret) String() string { return "secret://" + s.Path() }
func (s secret) Host() string   { return "" }
func (s secret) Path() string   { return s.namespace + "/" + s.name + "/" + s.key }

func (s secret) Read(ctx context.Context) (Copy, error) {
	object, err := s.hosting.Get(ctx, s.name, metav1.GetOptions{})
	if err != nil {
		// Even enable needs the Secret to exist: only then can it tell the two clusters apart.
		return Copy{}, err
	}
	// A cluster that does not answer is not the one that just did.
	if s.encrypted != nil {
		twin, err := s.encrypted.Get(ctx, s.name, metav1.GetOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return Copy{}, fmt.Errorf("checking that it is not in the cluster that it encrypts: %w", err)
		}
		if err == nil && twin.UID == object.UID {
			return Copy{}, selfEncrypting()
		}
	}
	data, found := object.Data[s.key]
	if !found {
		return Copy{}, fmt.Errorf("the Secret has no key %q: %w", s.key, fs.ErrNotExist)
	}
	written := object.CreationTimestamp.Time
	for _, manager := range object.ManagedFields {
		if manager.Time != nil && manager.Time.After(written) && manager.FieldsV1 != nil &&
			strings.Contains(manager.FieldsV1.String(), `"f:`+s.key+`"`) {
			written = manager.Time.Time
		}
	}
	return Copy{
		Data:    data,
		Written: written,
		Owner:   cmp.Or(ownerOfSecret(&object.ObjectMeta), ownerInComments(data)),
	}, nil
}

func (s secret) Replace(ctx context.Context, previous, next []byte) (backup string, err error) {
	object, err := s.hosting.Get(ctx, s.name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	if !bytes.Equal(object.Data[s.key], previous) {
		return "", ErrChanged
	}
	if object.Immutable != nil && *object.Immutable {
		return "", problem.Refusef("the Secret is immutable").
			Hintf("rotate the key through the controller that made it")
	}
	if previous != nil && !s.noBackup {
		backup, err = s.backUp(ctx, previous)
		if err != nil {
			return "", err
		}
	}
	if object.Data == nil {
		object.Data = map[string][]byte{}
	}
	object.Data[s.key] = next
	// The object carries the resourceVersion that was read, as a precondition.
	_, err = s.hosting.Update(ctx, object, metav1.UpdateOptions{})
	if apierrors.IsConflict(err) {
		err = ErrChanged
	}
	return backup, err
}

func (s secret) stem() string {
	const longestStem = 200 // Leaves room for the suffix in a Secret's name and in a file's.
	return strings.TrimRight(s.name[:min(len(s.name), longestStem)], ".-")
}

func (s secret) backUp(ctx context.Context, data []byte) (string, error) {
	stem := s.stem()
	if s.backupDir != "" {
		return backUpToFile(s.backupDir, stem, data)
	}
	backup := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name:        stem + "-" + backupSuffix(),
			Annotations: map[string]string{backupOf: s.name},
			Labels:      map[string]string{kube.KeepLabel: "true"},
		},
		Immutable: new(true),
		Data:      map[string][]byte{s.key: data},
	}
	if _, err := s.hosting.Create(ctx, backup, metav1.CreateOptions{}); err != nil {
		return "", fmt.Errorf("backing up: %w", err)
	}
	if stored, err := s.hosting.Get(ctx, backup.Name, metav1.GetOptions{}); err != nil ||
		!bytes.Equal(stored.Data[s.key], data) {
		return "", errors.Join(fmt.Errorf("the backup %s does not read back", backup.Name), err)
	}
	return "secret://" + s.namespace + "/" + backup.Name + "/" + s.key, nil
}
