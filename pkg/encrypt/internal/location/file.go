package location

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
)

type file struct {
	path, backupDir string
	noBackup        bool
}

func (f file) String() string { return f.path }
func (f file) Host() string   { return "localhost" }
func (f file) Path() string   { return f.path }

func (f file) Read(ctx context.Context) (Copy, error) {
	data, err := files.Read(f.path)
	if err != nil {
		return Copy{}, err
	}
	// The time is read after the bytes, so it is never older than they are.
	written, err := files.Changed(f.path)
	if err != nil {
		return Copy{}, err
	}
	realPath, err := f.realPath()
	return Copy{
		Data:     data,
		Written:  written,
		Owner:    ownerInComments(data),
		RealPath: realPath,
		Readers:  localReaders(ctx, f.path),
	}, err
}

func (f file) realPath() (string, error) {
	path, err := filepath.Abs(f.path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func (f file) Replace(_ context.Context, previous, next []byte) (string, error) {
	if previous == nil {
		if err := os.MkdirAll(filepath.Dir(f.path), 0o700); err != nil {
			return "", err
		}
		err := files.Create(f.path, next)
		if errors.Is(err, fs.ErrExist) {
			err = ErrChanged
		}
		return "", err
	}
	path, err := f.realPath()
	if err != nil {
		return "", err
	}
	var backup string
	err = files.Replace(path, next, func(current []byte) error {
		if !bytes.Equal(current, previous) {
			return ErrChanged
		}
		if f.noBackup {
			return nil
		}
		dir := f.backupDir
		if dir == "" {
			dir = filepath.Dir(path)
		}
		backup, err = backUpToFile(dir, filepath.Base(path), previous)
		return err
	})
	return backup, err
}

func backUpToFile(dir, name string, data []byte) (string, error) {
	return saveBackup(filepath.Join(dir, name+"."+backupSuffix()), data)
}

func saveBackup(path string, data []byte) (string, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", fmt.Errorf("backing up: %w", err)
	}
	if err := files.Create(path, data); err != nil {
		return "", fmt.Errorf("backing up: %w", err)
	}
	if stored, err := files.Read(path); err != nil || !bytes.Equal(stored, data) {
		return "", errors.Join(fmt.Errorf("the backup %s does not read back", path), err)
	}
	return path, nil
}
