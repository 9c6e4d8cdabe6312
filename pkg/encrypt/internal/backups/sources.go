package backups

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/agefile"
	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// Source is a backup, or a file of the user's, that may hold keys.
type Source struct {
	Name  string
	Taken time.Time
	// Encrypted is set for an age file, and Locked if no identity opens it.
	Encrypted, Locked bool
	// Forgeable is set if more people could have written it than can read the keys. A key from it counts
	// only once it has decrypted something that is stored.
	Forgeable bool
	// Config is nil unless the file is one.
	Config *config.Config
	// Keys have no names unless the file is a config.
	Keys []config.Material
}

// OpenSource finds the keys in a config, or else whatever could be a key: the whole file,
// or a word of base64 in it. Only decrypting can tell whether those are any good.
func OpenSource(name string, data []byte, identities agefile.Identities) Source {
	s := Source{Name: name, Encrypted: agefile.IsEncrypted(data)}
	if s.Encrypted {
		plain, err := identities.Decrypt(data)
		if err != nil {
			s.Locked = true
			return s
		}
		data = plain
	}
	if c, err := config.Parse(data); err == nil {
		s.Config, s.Keys = c, c.Materials()
		return s
	}
	const mostWords = 1000
	secrets := [][]byte{data}
	if text, err := files.Text(data); err == nil {
		secrets = append(secrets, bytes.TrimSpace(text))
		for _, word := range base64Word.FindAll(text, mostWords) {
			if secret, err := base64.StdEncoding.DecodeString(string(word)); err == nil {
				secrets = append(secrets, secret)
			}
		}
	}
	for _, secret := range secrets {
		if config.IsKeySize(secret) {
			s.Keys = append(s.Keys, config.NewMaterial(config.Key{Provider: config.AESCBC}, secret))
		}
	}
	return s
}

var base64Word = regexp.MustCompile(`[A-Za-z0-9+/]{22,}=*`)

// ReadSources reads the files and folders that the user named. Each must hold something
// that could be a key.
func ReadSources(paths []string, identities agefile.Identities) ([]Source, error) {
	var sources []Source
	for _, path := range paths {
		found, err := readTree(path, identities)
		switch {
		case err != nil:
			return nil, fmt.Errorf("--from: %w", err)
		case len(found) == 0:
			return nil, problem.Failf("--from %s holds no key", path).
				Hintf("give an EncryptionConfiguration, a key (raw or base64), or a folder that has some")
		case !slices.ContainsFunc(found, func(s Source) bool { return !s.Locked }):
			return nil, problem.Failf("--from %s is encrypted with age, and no --identity opens it", path).
				Hintf("pass the file that age-keygen wrote as --identity")
		}
		sources = append(sources, found...)
	}
	return sources, nil
}

// ReadFolder reads the configs in a --backup-dir on this machine, whatever their names.
func ReadFolder(dir string, identities agefile.Identities) ([]Source, error) {
	found, err := readTree(dir, identities)
	found = slices.DeleteFunc(found, func(s Source) bool { return s.Config == nil && !s.Locked })
	if err != nil {
		return nil, fmt.Errorf("--backup-dir: %w", err)
	}
	if len(found) == 0 {
		return nil, problem.Failf("--backup-dir %s holds no backup of a config", dir)
	}
	return found, nil
}

// Unseal opens a config that was given as an age file. It returns any other data as it is.
func Unseal(name string, data []byte, identities agefile.Identities) (text []byte, sealed bool, err error) {
	if !agefile.IsEncrypted(data) {
		return data, false, nil
	}
	if text, err = identities.Decrypt(data); err != nil {
		return nil, true, problem.Failf("%s is encrypted with age, and no --identity opens it", name).
			Hintf("pass the file that age-keygen wrote as --identity")
	}
	return text, true, nil
}

// RefuseSealed is for a command that would have to write a config that was given as an age file.
func RefuseSealed(name string) error {
	return problem.Failf("%s is encrypted with age, so no API server reads it, and it cannot be changed", name).
		Hintf("give the API server's own file as --encryption-config; recover takes an age file's keys with --from")
}

func readTree(root string, identities agefile.Identities) ([]Source, error) {
	// A folder may hold snapshots and programs, and much that merely looks like base64.
	const largestConfig, largestKeyFile = 1 << 20, 4 << 10
	var sources []Source
	read := func(path string, limit int) error {
		data, err := files.Read(path)
		if s := OpenSource(path, data, identities); err == nil &&
			(s.Locked || s.Config != nil || s.Keys != nil && len(data) <= limit) {
			sources = append(sources, s)
		}
		return err
	}
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		err := read(root, files.MaxSize)
		return sources, err
	}
	// The separator has a link to a folder followed.
	err := filepath.WalkDir(root+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && entry.Name() == ".git" {
			return filepath.SkipDir
		}
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() <= largestConfig {
			return read(path, largestKeyFile)
		}
		return nil
	})
	return sources, err
}
