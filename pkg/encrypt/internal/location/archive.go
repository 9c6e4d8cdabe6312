package location

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
)

// Archive is where the backups of one copy are kept.
type Archive interface {
	// SaveEncrypted stores an age file as a new backup, and reads it back.
	SaveEncrypted(ctx context.Context, data []byte) (name string, err error)
	// SaveTwin stores an age file under a plaintext backup's name and date, unless there is one.
	// It returns the one that is stored.
	SaveTwin(ctx context.Context, plain Backup, data []byte) (Backup, error)
	Backups(ctx context.Context) ([]Backup, error)
	RemoveBackup(ctx context.Context, backup Backup) error
	// WorkTree is the git work tree that new backups land in, or empty.
	WorkTree(ctx context.Context) (string, error)
}

// Backup is a version of a copy.
type Backup struct {
	// Name is as Replace reported it.
	Name  string
	Taken time.Time
	Data  []byte
	// path is the file on its host, or the Secret's name.
	path string
}

const encryptedExtension = ".age"

var backupName = regexp.MustCompile(`^backup-(\d{8}-\d{6})-[a-z2-7]{5}(\.age)?$`)

// takenAt recognises the names of our own backups, so that no other file is ever listed or deleted.
func takenAt(name, stem string) (time.Time, bool) {
	suffix, ours := strings.CutPrefix(name, stem)
	match := backupName.FindStringSubmatch(suffix)
	if !ours || match == nil {
		return time.Time{}, false
	}
	taken, err := time.Parse("20060102-150405", match[1])
	return taken, err == nil
}

// folder keeps backups on this machine. The first of its dirs gets new ones.
type folder struct {
	dirs []string
	stem string
}

func (f folder) SaveEncrypted(_ context.Context, data []byte) (string, error) {
	return saveBackup(filepath.Join(f.dirs[0], f.stem+"."+backupSuffix()+encryptedExtension), data)
}

func (f folder) SaveTwin(_ context.Context, plain Backup, data []byte) (Backup, error) {
	path := plain.path + encryptedExtension
	if err := files.Create(path, data); err != nil && !errors.Is(err, fs.ErrExist) {
		return Backup{}, err
	}
	stored, err := files.Read(path)
	return Backup{Name: path, Taken: plain.Taken, Data: stored, path: path}, err
}

func (f folder) Backups(context.Context) ([]Backup, error) {
	var backups []Backup
	for _, dir := range f.dirs {
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			if taken, ours := takenAt(entry.Name(), f.stem+"."); ours && entry.Type().IsRegular() {
				path := filepath.Join(dir, entry.Name())
				data, err := files.Read(path)
				if err != nil {
					return nil, err
				}
				backups = append(backups, Backup{Name: path, Taken: taken, Data: data, path: path})
			}
		}
	}
	return backups, nil
}

func (f folder) RemoveBackup(_ context.Context, backup Backup) error { return os.Remove(backup.path) }

func (f folder) WorkTree(context.Context) (string, error) {
	for dir := f.dirs[0]; ; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return dir, nil
		}
		if dir == filepath.Dir(dir) {
			return "", nil
		}
	}
}

// newFolder resolves links, so that a folder that has two names is not listed twice.
func newFolder(stem string, dirs ...string) folder {
	f := folder{stem: stem}
	for _, dir := range dirs {
		if dir != "" && !slices.Contains(f.dirs, resolved(dir)) {
			f.dirs = append(f.dirs, resolved(dir))
		}
	}
	return f
}

// resolved is the absolute path without links, of a file that need not exist.
func resolved(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if dir := filepath.Dir(path); dir != path {
		return filepath.Join(resolved(dir), filepath.Base(path))
	}
	return path
}

func (f file) Archive() Archive {
	path := resolved(f.path)
	return newFolder(filepath.Base(path), f.backupDir, filepath.Dir(path))
}

// ErrNoArchive is for a copy that has no place for backups of its own.
var ErrNoArchive = errors.New("--backup-dir was not given")

// ArchiveOf returns the place of a copy's backups.
func ArchiveOf(l Location) (Archive, error) {
	if keeper, ok := l.(interface{ Archive() Archive }); ok && keeper.Archive() != nil {
		return keeper.Archive(), nil
	}
	return nil, ErrNoArchive
}

// WithoutPlainBackup returns the location with Options.NoPlainBackup set.
func WithoutPlainBackup(l Location) Location {
	switch l := l.(type) {
	case file:
		l.noBackup = true
		return l
	case secret:
		l.noBackup = true
		return l
	case remote:
		l.options.NoPlainBackup = true
		return l
	case command:
		l.options.NoPlainBackup = true
		return l
	}
	return l
}
