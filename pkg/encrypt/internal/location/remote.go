package location

import (
	"context"
	_ "embed"
	"errors"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/nodepod"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

var (
	//go:embed read.sh
	readScript string
	//go:embed replace.sh
	replaceScript string

	// The markers set our output apart from whatever a login script prints.
	copyMarker   = regexp.MustCompile(`\nkubectl-secrets-copy (\d+)\n(.*)\n`)
	backupMarker = regexp.MustCompile(`\nkubectl-secrets-backup (.*)\n`)

	// scriptErrors are the scripts' own exit codes.
	scriptErrors = map[int]error{44: fs.ErrNotExist, 45: ErrChanged}
)

// remote is a file on another machine, which scripts read and replace.
type remote struct {
	address, host, path string
	options             Options
	shell               remoteShell
}

// remoteShell runs a script that needs those folders, and turns its exit code into an error.
type remoteShell interface {
	run(ctx context.Context, folders []nodepod.Mount, stdin []byte, script string, args ...string) ([]byte, error)
}

func (r remote) String() string { return r.address }
func (r remote) Host() string   { return r.host }
func (r remote) Path() string   { return r.path }

func (r remote) Read(ctx context.Context) (Copy, error) {
	out, err := r.shell.run(ctx, r.folders(nodepod.Read)[:1], nil, readersScript+readScript, r.path)
	if err != nil {
		return Copy{}, err
	}
	at := copyMarker.FindSubmatchIndex(out)
	if at == nil {
		return Copy{}, errors.New("the host did not run our command; does the account have a shell?")
	}
	seconds, err := strconv.ParseInt(string(out[at[2]:at[3]]), 10, 64)
	data, realPath := out[at[1]:], string(out[at[4]:at[5]])
	return Copy{
		Data: data, Written: time.Unix(seconds, 0), Owner: ownerInComments(data), RealPath: realPath,
		Readers: parseReaders(out[:at[0]+1]),
	}, err
}

func (r remote) Replace(ctx context.Context, previous, next []byte) (string, error) {
	var previousHash config.Hash
	if previous != nil {
		previousHash = config.HashOf(previous)
	}
	suffix := backupSuffix()
	if r.options.NoPlainBackup {
		suffix = ""
	}
	out, err := r.run(ctx, next, replaceScript, r.path, previousHash.Hex(), config.HashOf(next).Hex(), suffix,
		r.options.BackupDir)
	if err != nil || previous == nil || suffix == "" {
		return "", err
	}
	match := backupMarker.FindSubmatch(out)
	if match == nil {
		return "", errors.New("the host did not confirm the write")
	}
	return r.host + ":" + string(match[1]), nil
}

// run is for a script that may write beside the file, and among its backups.
func (r remote) run(ctx context.Context, stdin []byte, script string, args ...string) ([]byte, error) {
	return r.shell.run(ctx, r.folders(nodepod.Create), stdin, script, args...)
}

// look is for a script that only reads there, and takes a missing folder for an empty one.
func (r remote) look(ctx context.Context, script string, args ...string) ([]byte, error) {
	for folders := r.folders(nodepod.Read); ; folders = folders[:len(folders)-1] {
		if out, err := r.shell.run(
			ctx,
			folders,
			nil,
			script,
			args...); !errors.Is(err, fs.ErrNotExist) ||
			len(folders) == 0 {
			return out, err
		}
	}
}

func (r remote) folders(mode nodepod.Mode) []nodepod.Mount {
	folders := []nodepod.Mount{{Dir: path.Dir(r.path), Mode: mode}}
	if backups := path.Clean(r.options.BackupDir); r.options.BackupDir != "" && backups != folders[0].Dir {
		folders = append(folders, nodepod.Mount{Dir: backups, Mode: mode})
	}
	return folders
}
