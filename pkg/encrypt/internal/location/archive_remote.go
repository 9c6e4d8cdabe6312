package location

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"path"
	"regexp"
	"strconv"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

var (
	//go:embed archive.sh
	archiveScript string

	archiveMarker = regexp.MustCompile(`\nkubectl-secrets-archive (.*)\n`)
	listedFile    = regexp.MustCompile(`^(\d+) (.*)\n`)
)

// hostFolder keeps backups on the host of a copy.
type hostFolder struct {
	host, path, backupDir string
	run                   func(ctx context.Context, stdin []byte, script string, args ...string) ([]byte, error)
}

func (r remote) Archive() Archive { return r.hostFolder() }

func (r remote) hostFolder() hostFolder {
	run := func(ctx context.Context, stdin []byte, script string, args ...string) ([]byte, error) {
		if action := args[0]; action == "list" || action == "worktree" || action == "recipients" {
			return r.look(ctx, script, args...)
		}
		return r.run(ctx, stdin, script, args...)
	}
	return hostFolder{host: r.host, path: r.path, backupDir: r.options.BackupDir, run: run}
}

// do returns the text of the script's marker line, and what follows it.
func (h hostFolder) do(ctx context.Context, stdin []byte, action string, args ...string) (string, []byte, error) {
	out, err := h.run(ctx, stdin, archiveScript, append([]string{action, h.path, h.backupDir}, args...)...)
	if err != nil {
		return "", nil, err
	}
	at := archiveMarker.FindSubmatchIndex(out)
	if at == nil {
		return "", nil, errors.New("the host did not run our command")
	}
	return string(out[at[2]:at[3]]), out[at[1]:], nil
}

func (h hostFolder) SaveEncrypted(ctx context.Context, data []byte) (string, error) {
	saved, _, err := h.do(ctx, data, "save", backupSuffix()+encryptedExtension, config.HashOf(data).Hex())
	if err != nil {
		return "", err
	}
	return h.host + ":" + saved, nil
}

func (h hostFolder) SaveTwin(ctx context.Context, plain Backup, data []byte) (Backup, error) {
	saved, stored, err := h.do(ctx, data, "twin", plain.path+encryptedExtension, config.HashOf(data).Hex())
	return Backup{Name: h.host + ":" + saved, Taken: plain.Taken, Data: stored, path: saved}, err
}

func (h hostFolder) Backups(ctx context.Context) ([]Backup, error) {
	stem, rest, err := h.do(ctx, nil, "list")
	if err != nil {
		return nil, err
	}
	var backups []Backup
	for match := listedFile.FindSubmatch(rest); match != nil; match = listedFile.FindSubmatch(rest) {
		size, err := strconv.Atoi(string(match[1]))
		rest = rest[len(match[0]):]
		if err != nil || size > len(rest) {
			break
		}
		file := string(match[2])
		if taken, ours := takenAt(path.Base(file), stem+"."); ours {
			backups = append(backups, Backup{Name: h.host + ":" + file, Taken: taken, Data: rest[:size], path: file})
		}
		rest = rest[size:]
	}
	if !bytes.HasPrefix(rest, []byte("end\n")) {
		return nil, errors.New("the list of backups did not arrive whole")
	}
	return backups, nil
}

func (h hostFolder) RemoveBackup(ctx context.Context, backup Backup) error {
	_, _, err := h.do(ctx, nil, "remove", backup.path)
	return err
}

func (h hostFolder) WorkTree(ctx context.Context) (string, error) {
	dir, _, err := h.do(ctx, nil, "worktree")
	return dir, err
}
