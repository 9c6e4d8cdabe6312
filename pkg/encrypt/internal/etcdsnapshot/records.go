package etcdsnapshot

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"

	"google.golang.org/protobuf/encoding/protowire"
)

// record is what matters of etcd's KeyValue message. It points into the bytes that were parsed.
type record struct{ path, value []byte }

const pathField, valueField = 1, 5

// parseRecord stops at the value, and gives as much of it as data holds.
func parseRecord(data []byte) (r record, ok bool) {
	for last := protowire.Number(0); len(data) > 0; {
		field, kind, n := protowire.ConsumeTag(data)
		if n < 0 || field <= last || last == 0 && field != pathField ||
			(kind == protowire.BytesType) != (field == pathField || field == valueField) {
			return r, false
		}
		number, m := protowire.ConsumeVarint(data[n:])
		if m < 0 {
			return r, false
		}
		last, data = field, data[n+m:]
		length := min(number, uint64(len(data)))
		switch field {
		case pathField:
			r.path, data = data[:length], data[length:]
		case valueField:
			r.value = data[:length]
			return r, true
		}
	}
	return r, r.path != nil
}

// Sweep hands over the start of every value that can be found in the file's bytes: the live
// ones, the earlier ones that await compaction, and those on pages that were freed since but
// not yet reused. A value whose start was overwritten is not found.
func (f *File) Sweep(ctx context.Context, visit func(path string, start []byte)) error {
	// Before a path come its tag and its length; the overlap holds a path and a value's start.
	const chunk, before, overlap = 1 << 20, 3, 4 << 10
	file, err := os.Open(f.name)
	if err != nil {
		return err
	}
	defer file.Close()
	buffer := make([]byte, before+chunk+overlap)
	for offset := int64(0); offset < f.size && ctx.Err() == nil; offset += chunk {
		n, err := file.ReadAt(buffer, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		f.eachRecord(buffer[:n], before, before+chunk, func(_ int, r record) {
			if len(r.value) > 0 {
				visit(string(r.path), r.value)
			}
		})
	}
	return ctx.Err()
}

// eachRecord finds the records in raw bytes whose path starts between two offsets.
func (f *File) eachRecord(data []byte, from, to int, visit func(start int, r record)) {
	prefix := []byte(f.prefix)
	for at := from; at < len(data); at++ {
		skip := bytes.Index(data[at:], prefix)
		at += skip
		if skip < 0 || at >= to {
			return
		}
		// The path's tag and its length, of one or two bytes, come before it.
		for _, start := range []int{max(0, at-2), max(0, at-3)} {
			if r, ok := parseRecord(data[start:]); ok && bytes.HasPrefix(r.path, prefix) {
				visit(start, r)
				break
			}
		}
	}
}
