package location

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// RecipientList is where a copy remembers whom its backups are encrypted to. They get the
// keys, so the list is kept where only someone who has the keys already can change it.
type RecipientList interface {
	// Read returns nothing if there is no list.
	Read(ctx context.Context) ([]byte, error)
	Write(ctx context.Context, text []byte) error
}

const recipientsExtension = ".recipients"

// RecipientListOf returns the list of a copy. It is beside the copy, where a run without
// --backup-dir finds it too. Only a vault has no such place.
func RecipientListOf(l Location) (RecipientList, error) {
	switch l := l.(type) {
	case file:
		return localList(resolved(l.path) + recipientsExtension), nil
	case remote:
		l.options.BackupDir = ""
		return hostList{l.hostFolder()}, nil
	case secret:
		return secretList{l}, nil
	case command:
		if l.options.BackupDir != "" {
			return localList(filepath.Join(l.options.BackupDir, l.name+recipientsExtension)), nil
		}
	}
	return nil, ErrNoArchive
}

func checkNotPublic(folder, list fs.FileMode) error {
	if (folder|list)&0o002 != 0 {
		return problem.Failf("every user of the machine may write the list or its folder, and so could get the keys").
			Hintf("check who is on the list, which ends in %s, then take that permission away", recipientsExtension)
	}
	return nil
}

type localList string

func (l localList) Read(context.Context) ([]byte, error) {
	path := string(l)
	list, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	folder, folderErr := os.Stat(filepath.Dir(path))
	if err := errors.Join(err, folderErr); err != nil {
		return nil, err
	}
	// Windows has no such mode bits.
	if err := checkNotPublic(folder.Mode(), list.Mode()); err != nil && runtime.GOOS != "windows" {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return files.Read(path)
}

func (l localList) Write(_ context.Context, text []byte) error {
	path := string(l)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	err := files.Create(path, text)
	if errors.Is(err, fs.ErrExist) {
		return files.Replace(path, text, func([]byte) error { return nil })
	}
	if err != nil {
		return err
	}
	// Public keys are no secret, and whoever reads the config needs them.
	return os.Chmod(path, 0o644)
}

type hostList struct{ hostFolder }

func (h hostList) Read(ctx context.Context) ([]byte, error) {
	modes, text, err := h.do(ctx, nil, "recipients")
	if err != nil {
		return nil, err
	}
	var folder, list fs.FileMode
	if _, err := fmt.Sscanf(modes, "%o %o", &folder, &list); err != nil {
		return nil, fmt.Errorf("the host did not say who may write the list: %w", err)
	}
	return text, checkNotPublic(folder, list)
}

func (h hostList) Write(ctx context.Context, text []byte) error {
	_, _, err := h.do(ctx, text, "remember", config.HashOf(text).Hex())
	return err
}

// secretList is an annotation of the config's own Secret: whoever may write that is sent its data.
type secretList struct{ secret secret }

const recipientsAnnotation = "kubectl-secrets.io/backup-recipients"

func (s secretList) Read(ctx context.Context) ([]byte, error) {
	object, err := s.secret.hosting.Get(ctx, s.secret.name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return []byte(object.Annotations[recipientsAnnotation]), nil
}

func (s secretList) Write(ctx context.Context, text []byte) error {
	// Reading the copy refuses a Secret in the cluster that it encrypts.
	if _, err := s.secret.Read(ctx); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	object, err := s.secret.hosting.Get(ctx, s.secret.name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	metav1.SetMetaDataAnnotation(&object.ObjectMeta, recipientsAnnotation, string(text))
	// The config's age is that of its manager's last write, so this write has another manager.
	_, err = s.secret.hosting.Update(ctx, object, metav1.UpdateOptions{FieldManager: "kubectl-secrets-recipients"})
	return err
}
