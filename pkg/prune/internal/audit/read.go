package audit

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	gzipMagic = []byte{0x1f, 0x8b}
	// ErrNotAnEvent is for other JSON, such as what a cloud wraps its events in.
	ErrNotAnEvent = errors.New("it lacks a verb or a timestamp")
)

// Add reads a stream of JSON events, plain or gzipped, holding one event at a time.
func (l *Log) Add(ctx context.Context, name string, file io.Reader) error {
	buffered := bufio.NewReader(file)
	file = buffered
	if start, _ := buffered.Peek(len(gzipMagic)); bytes.Equal(start, gzipMagic) {
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return err
		}
		file = unzipped
	}
	source := &watchedReader{Reader: transform.NewReader(file, unicode.BOMOverride(transform.Nop))}
	decoder, getsBefore := json.NewDecoder(source), l.gets
	for number := 1; ctx.Err() == nil; number++ {
		err := l.addNext(decoder)
		switch {
		case err == nil:
			continue
		case source.failure != nil:
			return source.failure
		case errors.Is(err, io.ErrUnexpectedEOF) && number > 1:
			l.CutShort = append(l.CutShort, name)
		case !errors.Is(err, io.EOF):
			return fmt.Errorf("line %d is not a Kubernetes audit event in JSON: %w", number, err)
		}
		// A watch may outlast the file, and a policy may leave out the stage that has the answer.
		for _, e := range l.unanswered {
			l.count(e)
		}
		clear(l.unanswered)
		if l.gets == getsBefore {
			l.WithoutGets = append(l.WithoutGets, name)
		}
		break
	}
	return ctx.Err()
}

func (l *Log) addNext(decoder *json.Decoder) error {
	var entry struct {
		event
		// Items are a batch, as the webhook backend sends it.
		Items []*event
	}
	if err := decoder.Decode(&entry); err != nil {
		return err
	}
	if entry.Items == nil {
		entry.Items = []*event{&entry.event}
	}
	for _, e := range entry.Items {
		if e == nil || e.Verb == "" || e.time().IsZero() {
			return ErrNotAnEvent
		}
		l.add(e)
	}
	return nil
}

// watchedReader tells a damaged archive from a last line that is still being written.
type watchedReader struct {
	io.Reader
	failure error
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		r.failure = err
	}
	return n, err
}
