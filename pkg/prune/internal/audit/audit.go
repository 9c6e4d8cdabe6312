// Package audit learns from an API server's audit log who read which Secret.
package audit

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

// OwnUserAgent starts the user agent of every request of this plugin.
const OwnUserAgent = "kubectl-secrets/"

// Read is a request for one Secret.
type Read struct {
	User, Verb string
	Time       time.Time
}

// BulkReader lists or watches the Secrets of a namespace, or of all if that is empty.
type BulkReader struct{ User, Namespace string }

// Search is a list or watch with a label selector.
type Search struct{ User, Selector string }

// Log is what remains of any number of events: it grows with the names and selectors in them alone.
type Log struct {
	From, To time.Time
	Events   int
	// WithoutGets has the files that show no get of a Secret, not even one of ours. They may leave all gets out.
	WithoutGets []string
	BulkReaders map[BulkReader]bool
	// CutShort has the files whose last event is incomplete, as in a log that is being written.
	CutShort []string

	gets      int
	lastReads map[types.NamespacedName]Read
	// searches are by namespace, which is empty for all.
	searches map[string]map[Search]labels.Selector
	// unanswered are the requests whose answer the log has yet to show, by audit ID.
	unanswered map[string]*event
}

// NewLog returns an empty log.
func NewLog() *Log {
	return &Log{
		BulkReaders: map[BulkReader]bool{}, lastReads: map[types.NamespacedName]Read{},
		searches: map[string]map[Search]labels.Selector{}, unanswered: map[string]*event{},
	}
}

// event is the part of audit.k8s.io/v1 Event that matters here. Bodies, which may hold values, are not kept.
type event struct {
	AuditID, Stage, Verb, UserAgent, RequestURI string
	User, ImpersonatedUser                      struct{ Username string }
	ObjectRef                                   struct{ APIGroup, Resource, Namespace, Name string }
	ResponseStatus                              struct{ Code int }
	RequestReceivedTimestamp, StageTimestamp    time.Time
}

func (e *event) time() time.Time { return cmp.Or(e.StageTimestamp, e.RequestReceivedTimestamp) }

func (l *Log) add(e *event) {
	l.Events++
	if l.Events == 1 || e.time().Before(l.From) {
		l.From = e.time()
	}
	if e.time().After(l.To) {
		l.To = e.time()
	}
	if e.ObjectRef.Resource != "secrets" || e.ObjectRef.APIGroup != "" ||
		e.Verb != "get" && e.Verb != "list" && e.Verb != "watch" {
		return
	}
	if e.Verb == "get" {
		l.gets++
	}
	if strings.HasPrefix(e.UserAgent, OwnUserAgent) {
		return
	}
	if e.Stage == "RequestReceived" && e.AuditID != "" {
		l.unanswered[e.AuditID] = e
		return
	}
	delete(l.unanswered, e.AuditID)
	if e.ResponseStatus.Code < http.StatusBadRequest {
		l.count(e)
	}
}

// count relies on the API server, which gives a list or watch with a metadata.name selector that name.
func (l *Log) count(e *event) {
	user := cmp.Or(e.ImpersonatedUser.Username, e.User.Username)
	secret := types.NamespacedName{Namespace: e.ObjectRef.Namespace, Name: e.ObjectRef.Name}
	if secret.Name == "" {
		l.BulkReaders[BulkReader{user, secret.Namespace}] = true
		l.countSearch(user, secret.Namespace, e.RequestURI)
	} else if e.time().After(l.lastReads[secret].Time) {
		l.lastReads[secret] = Read{user, e.Verb, e.time()}
	}
}

func (l *Log) countSearch(user, namespace, uri string) {
	_, rawQuery, _ := strings.Cut(uri, "?")
	query, _ := url.ParseQuery(rawQuery) // The server, too, goes on with what it could parse.
	search := Search{user, query.Get("labelSelector")}
	selector, err := labels.Parse(search.Selector)
	if err != nil || inventory.OnlyExcludes(selector) {
		return
	}
	if l.searches[namespace] == nil {
		l.searches[namespace] = map[Search]labels.Selector{}
	}
	l.searches[namespace][search] = selector
}

// SearchFor returns a search that the Secret's labels match, the same one each time. A nil log has none.
func (l *Log) SearchFor(s *inventory.Secret) (first Search, found bool) {
	if l == nil {
		return Search{}, false
	}
	for _, namespace := range []string{s.Namespace, ""} {
		for search, selector := range l.searches[namespace] {
			if selector.Matches(labels.Set(s.Labels)) &&
				(!found || search.User+search.Selector < first.User+first.Selector) {
				first, found = search, true
			}
		}
	}
	return first, found
}

// LastRead returns the latest request for the Secret by name. A nil log has none.
func (l *Log) LastRead(namespace, name string) (Read, bool) {
	if l == nil {
		return Read{}, false
	}
	read, everywhere := l.lastReads[types.NamespacedName{Namespace: namespace, Name: name}], l.lastReads[types.NamespacedName{Name: name}]
	if everywhere.Time.After(read.Time) {
		read = everywhere
	}
	return read, !read.Time.IsZero()
}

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
