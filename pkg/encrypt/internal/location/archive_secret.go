package location

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

// secretArchive keeps backups as Secrets beside the copy.
type secretArchive struct{ secret }

func (s secret) Archive() Archive {
	if s.backupDir != "" {
		return newFolder(s.stem(), s.backupDir)
	}
	return secretArchive{s}
}

func (s secretArchive) SaveEncrypted(ctx context.Context, data []byte) (string, error) {
	return s.backUp(ctx, data)
}

func (s secretArchive) SaveTwin(ctx context.Context, plain Backup, data []byte) (Backup, error) {
	twin := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name:        plain.path + encryptedExtension,
			Annotations: map[string]string{backupOf: s.name},
			Labels:      map[string]string{kube.KeepLabel: "true"},
		},
		Immutable: new(true),
		Data:      map[string][]byte{s.key: data},
	}
	if _, err := s.hosting.Create(ctx, twin, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return Backup{}, err
	}
	stored, err := s.hosting.Get(ctx, twin.Name, metav1.GetOptions{})
	if err != nil {
		return Backup{}, err
	}
	name := "secret://" + s.namespace + "/" + twin.Name + "/" + s.key
	return Backup{Name: name, Taken: plain.Taken, Data: stored.Data[s.key], path: twin.Name}, nil
}

func (s secretArchive) Backups(ctx context.Context) ([]Backup, error) {
	list, err := s.hosting.List(ctx, metav1.ListOptions{LabelSelector: kube.KeepLabel})
	if err != nil {
		return nil, err
	}
	var backups []Backup
	for _, item := range list.Items {
		if taken, ours := takenAt(item.Name, s.stem()+"-"); ours && item.Annotations[backupOf] == s.name &&
			item.Data[s.key] != nil {
			backups = append(
				backups,
				Backup{
					Name:  "secret://" + s.namespace + "/" + item.Name + "/" + s.key,
					Taken: taken,
					Data:  item.Data[s.key],
					path:  item.Name,
				},
			)
		}
	}
	return backups, nil
}

func (s secretArchive) RemoveBackup(ctx context.Context, backup Backup) error {
	return s.hosting.Delete(ctx, backup.path, metav1.DeleteOptions{})
}

func (s secretArchive) WorkTree(context.Context) (string, error) { return "", nil }
