// Package retry has the waiting that rotation does when a server falters.
package retry

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/net/http2"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// Backoff is the jittered pause after a failed attempt, counted from 0: it doubles
// from 50 ms to 5 s.
func Backoff(attempt int) time.Duration {
	pause := min(50*time.Millisecond<<min(attempt, 7), 5*time.Second)
	return pause/2 + rand.N(pause/2)
}

// After is the pause that a response asks for, or 0.
func After(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.Atoi(value); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(value); err == nil {
		return time.Until(at)
	}
	return 0
}

// Sleep pauses, unless the context ends first.
func Sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Briefly wraps a transport to ride out a few seconds of dropped connections, 429s and
// 5xx answers. Every request that we send through it is safe to repeat. A server that
// cannot be dialled at all is reported at once.
func Briefly(next http.RoundTripper) http.RoundTripper { return brief{next} }

type onceKey struct{}

// Once exempts a request whose 5xx is an answer in itself.
func Once(ctx context.Context) context.Context { return context.WithValue(ctx, onceKey{}, true) }

type brief struct{ next http.RoundTripper }

func (b brief) WrappedRoundTripper() http.RoundTripper { return b.next }

func (b brief) RoundTrip(request *http.Request) (*http.Response, error) {
	const attempts = 7
	for attempt := 0; ; attempt++ {
		response, err := b.next.RoundTrip(request)
		replayable := request.Body == nil || request.Body == http.NoBody || request.GetBody != nil
		if attempt == attempts-1 || !replayable || request.Context().Value(onceKey{}) != nil ||
			!passing(response, err) {
			return response, err
		}
		pause := Backoff(attempt)
		if err == nil {
			pause = max(pause, After(response.Header))
			_ = response.Body.Close()
		}
		if err := Sleep(request.Context(), pause); err != nil {
			return nil, err
		}
		request = request.Clone(request.Context())
		if request.GetBody != nil {
			request.Body, err = request.GetBody()
			if err != nil {
				return nil, err
			}
		}
	}
}

func passing(response *http.Response, err error) bool {
	if err == nil {
		return response.StatusCode == http.StatusTooManyRequests ||
			response.StatusCode >= http.StatusInternalServerError
	}
	return errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.EPIPE) || utilnet.IsProbableEOF(err) ||
		utilnet.IsConnectionReset(err) || utilnet.IsHTTP2ConnectionLost(err) || errors.As(err, new(http2.StreamError))
}
