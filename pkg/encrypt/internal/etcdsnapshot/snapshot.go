// Package etcdsnapshot reads an etcd snapshot of any size, read-only and in bounded memory.
package etcdsnapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

const (
	// A database is whole sectors. 'etcdctl snapshot save' appends its SHA-256.
	sector = 512

	boltMagic, boltMagicAt = 0xED0CDAED, 16
)

// File is a snapshot, or a copy of a stopped member's database.
type File struct {
	name, prefix string
	// size leaves out the checksum.
	size int64
	// keysAtOnce and bytesAtOnce bound the memory of Scan.
	keysAtOnce, bytesAtOnce int
}

// Open checks that the file is whole. prefix is kube-apiserver's --etcd-prefix.
func Open(ctx context.Context, name, prefix string) (*File, error) {
	f := &File{
		name:        name,
		prefix:      strings.TrimSuffix("/"+strings.Trim(prefix, "/"), "/") + "/",
		keysAtOnce:  200_000,
		bytesAtOnce: 2 << 20,
	}
	info, err := os.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, problem.Failf("%s is not an etcd snapshot: it is not a regular file", name).With(howToTake)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := f.checkHeader(file); err != nil {
		return nil, err
	}
	f.size = info.Size() - info.Size()%sector
	switch info.Size() - f.size {
	case 0:
		return f, nil
	case sha256.Size:
		return f, f.checkSum(ctx, file)
	}
	return nil, f.damaged(errors.New("it ends in the middle of a page"))
}

// Prefix is the start of every path of the cluster, with a slash at its end.
func (f *File) Prefix() string { return f.prefix }

var howToTake = problem.Advise("give a file that etcdctl wrote", problem.Shell("etcdctl", "snapshot", "save", "FILE"))

func (f *File) checkHeader(file io.ReaderAt) error {
	head := make([]byte, boltMagicAt+4)
	n, err := file.ReadAt(head, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if binary.LittleEndian.Uint32(head[boltMagicAt:]) == boltMagic {
		return nil
	}
	if n == 0 {
		return problem.Failf("%s is not an etcd snapshot: it is empty", f.name).With(howToTake)
	}
	for magic, what := range map[string]string{
		"\x1f\x8b":            "compressed with gzip; unpack it first",
		"PK\x03\x04":          "a zip archive; unpack it first",
		"\x28\xb5\x2f\xfd":    "compressed with zstd; unpack it first",
		"age-encryption.org/": "encrypted with age; decrypt it first",
		"SQLite format 3":     "an SQLite database, as k3s keeps without etcd, which is not supported",
	} {
		if bytes.HasPrefix(head, []byte(magic)) {
			return problem.Failf("%s is not an etcd snapshot: it is %s", f.name, what)
		}
	}
	return problem.Failf("%s is not an etcd snapshot", f.name).With(howToTake)
}

func (f *File) checkSum(ctx context.Context, file io.Reader) error {
	const step = 16 << 20
	digest := sha256.New()
	for left := f.size; left > 0; left -= step {
		if err := ctx.Err(); err != nil {
			return err
		}
		if _, err := io.CopyN(digest, file, min(left, step)); err != nil {
			return fmt.Errorf("reading %s: %w", f.name, err)
		}
	}
	stored := make([]byte, sha256.Size)
	if _, err := io.ReadFull(file, stored); err != nil || !bytes.Equal(stored, digest.Sum(nil)) {
		return f.damaged(errors.New("its checksum does not match"))
	}
	return nil
}

func (f *File) damaged(cause error) error {
	return problem.Failf("the snapshot %s is truncated or damaged: %w", f.name, cause).
		Hintf("copy it again, or use another")
}
