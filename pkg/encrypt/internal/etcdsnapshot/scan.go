package etcdsnapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"runtime/debug"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

// etcd files each write under its revision, in this many bytes. A deletion has one more.
const revisionSize = 17

// Scan hands over the values that a restore would bring back: of each path the last one
// written, unless it was deleted. A value is valid only during the call.
func (f *File) Scan(ctx context.Context, visit func(path string, value []byte)) error {
	return f.ScanHistory(ctx, f.prefix, func(path string, value []byte, deleted bool) {
		if !deleted {
			visit(path, value)
		}
	})
}

// ScanHistory is Scan for the paths that start with under. It adds the last value of each path
// that was deleted since the last compaction.
//
// Telling the last write from earlier ones takes remembering the paths. So that this does
// not grow with the file, a large one is walked several times, each for a share of the paths.
func (f *File) ScanHistory(
	ctx context.Context, under string, visit func(path string, value []byte, deleted bool),
) error {
	all, wanted, prefix := 0, 0, []byte(under)
	err := f.walkBackwards(ctx, func(r record, _ bool) {
		if all++; bytes.HasPrefix(r.path, prefix) {
			wanted++
		}
	})
	if err == nil && all == 0 {
		return problem.Failf("the snapshot %s holds no cluster under %s", f.name, f.prefix).
			Hintf("pass the API server's prefix as --etcd-prefix")
	}
	shares := uint64(wanted/f.keysAtOnce + 1)
	seeds := [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}
	// visited is false for a path of which only the deletion has been met.
	visited := map[[2]uint64]bool{}
	for share := uint64(0); share < shares && err == nil; share++ {
		clear(visited)
		err = f.walkBackwards(ctx, func(r record, deletion bool) {
			id := [2]uint64{maphash.Bytes(seeds[0], r.path), maphash.Bytes(seeds[1], r.path)}
			done, deleted := visited[id]
			if done || id[0]%shares != share || !bytes.HasPrefix(r.path, prefix) {
				return
			}
			if visited[id] = !deletion; !deletion {
				visit(string(r.path), r.value, deleted)
			}
		})
	}
	return err
}

// walkBackwards goes from the newest revision to the oldest. bbolt maps the file, and the
// pages that were read stay resident, so the file is opened anew for each stretch.
func (f *File) walkBackwards(ctx context.Context, visit func(r record, deleted bool)) error {
	var resume []byte
	for more := true; more; more = resume != nil {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := f.view(func(cursor *bbolt.Cursor) error {
			revision, data := cursor.Last()
			if resume != nil {
				revision, data = cursor.Seek(resume)
			}
			for read := 0; revision != nil && read < f.bytesAtOnce; revision, data = cursor.Prev() {
				r, ok := parseRecord(data)
				// A restore with --bump-revision leaves an empty record at the new revision.
				if !ok && len(data) > 0 || resume != nil && read > 0 && bytes.Compare(revision, resume) >= 0 {
					return f.damaged(errors.New("a record cannot be read"))
				}
				read += len(data) + len(revision)
				if bytes.HasPrefix(r.path, []byte(f.prefix)) {
					visit(r, len(revision) > revisionSize)
				}
			}
			resume = bytes.Clone(revision)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *File) view(read func(*bbolt.Cursor) error) (err error) {
	// bbolt trusts the file: a damaged page makes it panic, or touch memory past the end.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = f.damaged(errBadPage)
		}
	}()
	db, err := bbolt.Open(f.name, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return problem.Failf("%s is in use by a running etcd", f.name).With(howToTake)
	}
	if err != nil {
		return f.damaged(err)
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) error {
		if tx.Size() > f.size {
			return f.damaged(fmt.Errorf("it has %d of %d bytes", f.size, tx.Size()))
		}
		revisions := tx.Bucket([]byte("key"))
		if revisions == nil {
			return problem.Failf("%s is not an etcd snapshot: it is another program's bbolt database", f.name)
		}
		return read(revisions.Cursor())
	})
}

// Versions hands over every value of the paths that awaits compaction or is live, the newest first.
func (f *File) Versions(ctx context.Context, paths []string, visit func(value []byte)) error {
	return f.walkBackwards(ctx, func(r record, deleted bool) {
		if !deleted && slices.Contains(paths, string(r.path)) {
			visit(r.value)
		}
	})
}
