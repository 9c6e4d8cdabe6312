package etcdsnapshot

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"go.etcd.io/bbolt"
)

// The layout of a bbolt page.
const (
	pageHeaderSize, elementSize        = 16, 16
	branchPage, leafPage, freelistPage = 0x01, 0x02, 0x10
	bucketElement                      = 0x01
	metaPages                          = 2
	flagsAt, countAt, overflowAt       = 8, 10, 12
)

var littleEndian = binary.LittleEndian

// Remnants hands over what Sweep cannot see: the rest of each value on a free page whose start
// was overwritten, so that its path is gone. ends is false if its end was overwritten too.
func (f *File) Remnants(ctx context.Context, visit func(rest []byte, ends bool)) error {
	file, err := os.Open(f.name)
	if err != nil {
		return err
	}
	defer file.Close()
	p := pages{file: file}
	var root uint64
	err = f.view(func(cursor *bbolt.Cursor) error {
		tx := cursor.Bucket().Tx()
		p.size = int64(tx.DB().Info().PageSize)
		p.used, root = make([]bool, tx.Size()/p.size), uint64(tx.Cursor().Bucket().RootPage())
		return nil
	})
	if err != nil {
		return err
	}
	if err := p.markUsed(ctx, root); err != nil {
		return errors.Join(ctx.Err(), f.damaged(err))
	}
	// A page holds a few values of at most 1.5 MiB each.
	const longest = 16 << 20
	var rest []byte
	flush := func(padded bool) {
		end := len(rest)
		f.eachRecord(rest, 0, len(rest), func(at int, _ record) { end = min(end, at) })
		if len(bytes.Trim(rest[:end], "\x00")) > 0 {
			visit(bytes.TrimRight(rest[:end], "\x00"), padded || end < len(rest))
		}
		rest = rest[:0]
	}
	page, padding := make([]byte, p.size), make([]byte, 8)
	// overflow counts down the pages of a node whose start is still there.
	for id, overflow := int64(metaPages), uint32(0); id < f.size/p.size && ctx.Err() == nil; id++ {
		if id < int64(len(p.used)) && p.used[id] {
			flush(false)
			overflow = 0
			continue
		}
		if _, err := file.ReadAt(page, id*p.size); err != nil {
			return err
		}
		switch {
		case startsNode(page, uint64(id)):
			flush(false)
			overflow = littleEndian.Uint32(page[overflowAt:])
		case overflow > 0:
			overflow--
		default:
			rest = append(rest, page...)
			if padded := bytes.HasSuffix(page, padding); padded || len(rest) > longest {
				flush(padded)
			}
		}
	}
	flush(false)
	return ctx.Err()
}

func startsNode(page []byte, id uint64) bool {
	flags := littleEndian.Uint16(page[flagsAt:])
	return littleEndian.Uint64(page) == id && (flags == branchPage || flags == leafPage || flags == freelistPage)
}

// pages finds those in use. etcd stores no list of the free ones, and bbolt would map the whole
// file into memory to make one.
type pages struct {
	file io.ReaderAt
	size int64
	used []bool
}

var errBadPage = errors.New("a page cannot be read")

func (p pages) markUsed(ctx context.Context, root uint64) error {
	read := func(at int64, size int) ([]byte, error) {
		data := make([]byte, size)
		_, err := p.file.ReadAt(data, at)
		return data, errors.Join(err, ctx.Err())
	}
	for todo := []uint64{root}; len(todo) > 0; {
		id := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if id >= uint64(len(p.used)) || p.used[id] {
			return errBadPage
		}
		start := int64(id) * p.size
		header, err := read(start, pageHeaderSize)
		if err != nil {
			return err
		}
		last := id + uint64(littleEndian.Uint32(header[overflowAt:]))
		if !startsNode(header, id) || last >= uint64(len(p.used)) {
			return errBadPage
		}
		for ; id <= last; id++ {
			p.used[id] = true
		}
		elements, err := read(start+pageHeaderSize, elementSize*int(littleEndian.Uint16(header[countAt:])))
		if err != nil {
			return err
		}
		for at := 0; at < len(elements); at += elementSize {
			element := elements[at:]
			if littleEndian.Uint16(header[flagsAt:]) == branchPage {
				todo = append(todo, littleEndian.Uint64(element[8:]))
			} else if littleEndian.Uint32(element)&bucketElement != 0 {
				position, keySize := littleEndian.Uint32(element[4:]), littleEndian.Uint32(element[8:])
				bucket, err := read(start+pageHeaderSize+int64(at)+int64(position)+int64(keySize), 8)
				if err != nil {
					return err
				}
				// A small bucket has no page of its own.
				if child := littleEndian.Uint64(bucket); child != 0 {
					todo = append(todo, child)
				}
			}
		}
	}
	return nil
}
