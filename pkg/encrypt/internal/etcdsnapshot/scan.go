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
//
// Telling the last write from earlier ones takes remembering the paths. So that this does
// not grow with the file, a large one is walked several times, each for a share of the paths.
func (f *File) Scan(ctx context.Context, visit func(path string, value []byte)) error {
	revisions := 0
	if err := f.walkBackwards(ctx, func(record, bool) { revisions++ }); err != nil {
		return err
	}
	shares := uint64(revisions/f.keysAtOnce + 1)
	seeds := [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}
	seen, live := map[[2]uint64]struct{}{}, 0
	for share := range shares {
		clear(seen)
		err := f.walkBackwards(ctx, func(r record, deleted bool) {
			id := [2]uint64{maphash.Bytes(seeds[0], r.path), maphash.Bytes(seeds[1], r.path)}
			if _, superseded := seen[id]; superseded || id[0]%shares != share {
				return
			}
			seen[id] = struct{}{}
			if !deleted {
				live++
				visit(string(r.path), r.value)
			}
		})
		if err != nil {
			return err
		}
	}
	if live == 0 {
		return problem.Failf("the snapshot %s holds no cluster under %s", f.name, f.prefix).Hintf("pass the API server's prefix as --etcd-prefix")
	}
	return nil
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
				if !ok || resume != nil && read > 0 && bytes.Compare(revision, resume) >= 0 {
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
			err = f.damaged(errors.New("a page cannot be read"))
		}
	}()
	db, err := bbolt.Open(f.name, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return problem.Failf("%s is in use by a running etcd", f.name).Hintf("%s", howToTake)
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
