package prune

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-secrets/kubectl-secrets/internal/agefile"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/hypershift"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/survey"
)

type backup struct {
	path       string
	recipients agefile.Recipients
}

// newBackup finds what it can that would make the backup fail, before the user is asked.
// It returns nil when none is wanted.
func newBackup(o Options) (*backup, error) {
	switch {
	case o.Backup == "" && len(o.BackupRecipients) == 0:
		return nil, nil
	case o.Backup == "" || len(o.BackupRecipients) == 0:
		return nil, problem.Failf("--backup and --backup-recipient go together").
			Hintf("a backup is always encrypted; age-keygen makes a key")
	}
	recipients, err := agefile.ParseRecipients("--backup-recipient", o.BackupRecipients)
	if err != nil {
		return nil, err
	}
	b := &backup{path: o.Backup, recipients: recipients}
	if info, err := os.Stat(b.path); err == nil && info.IsDir() {
		// The names sort by time, and two runs in one second do not collide.
		b.path = filepath.Join(b.path, time.Now().UTC().Format("pruned-20060102T150405Z-")+rand.String(5)+".yaml.age")
	}
	if _, err := os.Lstat(b.path); !errors.Is(err, fs.ErrNotExist) {
		return nil, problem.Failf("--backup %s: %w", b.path, cmp.Or(err, fs.ErrExist)).
			Hintf("a backup is never overwritten; name a new file, or a folder")
	}
	if _, err := os.Stat(filepath.Dir(b.path)); err != nil {
		return nil, fmt.Errorf("--backup: %w", err)
	}
	return b, nil
}

var errNothingToSave = errors.New("nothing is left to delete")

// writeBackup saves the very versions that will be deleted. A Secret that is no longer at
// that version is settled here, and so left alone.
func (p *Plan) writeBackup(ctx context.Context) error {
	if p.backup == nil || len(p.pending(Delete)) == 0 {
		return nil
	}
	err := p.backup.recipients.Create(p.backup.path,
		func(stream io.Writer) error { return p.streamDeletions(ctx, stream) })
	if errors.Is(err, errNothingToSave) {
		return nil
	}
	if err == nil {
		p.Backup = p.backup.path
	}
	return err
}

func (p *Plan) streamDeletions(ctx context.Context, stream io.Writer) error {
	var writing sync.Mutex
	err := survey.Each(ctx, wholeSecrets, p.policy.Progress, "Backing up", p.pending(Delete), func(i int) error {
		planned := p.secret(i)
		secret, err := p.clients.Core.Secrets(planned.Namespace).Get(ctx, planned.Name, metav1.GetOptions{})
		if err == nil && (secret.UID != planned.UID || secret.ResourceVersion != planned.ResourceVersion) {
			err = errChanged
		}
		if errors.Is(err, errChanged) || secretIsGone(err, planned.Name) {
			p.settle(i, err)
			return nil
		}
		if err != nil {
			return err
		}
		writing.Lock()
		defer writing.Unlock()
		return writeRestorable(stream, secret)
	})
	if err == nil && len(p.pending(Delete)) == 0 {
		return errNothingToSave
	}
	return err
}

// writeRestorable leaves out what "kubectl create" would refuse, and what would have the garbage
// collector, the ignition server or our next run delete the Secret again at once.
func writeRestorable(stream io.Writer, secret *corev1.Secret) error {
	for _, key := range append(markKeys, hypershift.ExpiryKey) {
		delete(secret.Annotations, key)
	}
	document, err := yaml.Marshal(corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   secret.Namespace,
			Name:        secret.Name,
			Labels:      secret.Labels,
			Annotations: secret.Annotations,
		},
		Type:      secret.Type,
		Immutable: secret.Immutable,
	})
	if err != nil {
		return err
	}
	// The YAML encoder would copy the values a dozen times. Neither keys nor base64 need escapes.
	if len(secret.Data) > 0 {
		document = append(document, "data:\n"...)
	}
	for _, key := range slices.Sorted(maps.Keys(secret.Data)) {
		document = fmt.Appendf(document, `  %q: "`, key)
		document = append(base64.StdEncoding.AppendEncode(document, secret.Data[key]), "\"\n"...)
	}
	if _, err := io.WriteString(stream, "---\n"); err != nil {
		return err
	}
	_, err = stream.Write(document)
	return err
}
