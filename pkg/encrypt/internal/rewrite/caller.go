package rewrite

import (
	"context"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/retry"
)

// caller spreads requests over the endpoints and retries them.
type caller struct {
	endpoints []*endpoint
	turn      atomic.Uint64
	limiter   *limiter
	patience  time.Duration
	// served counts the answers that show a working server.
	served atomic.Uint64
}

// fatal is an error that ends the whole pass.
type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }

func newCaller(configs []*rest.Config, concurrency int, patience time.Duration) (*caller, error) {
	c := &caller{limiter: newLimiter(concurrency), patience: patience}
	for _, config := range configs {
		e, err := newEndpoint(config)
		if err != nil {
			return nil, err
		}
		c.endpoints = append(c.endpoints, e)
	}
	return c, nil
}

// next takes the endpoints in turn, passing over those that have just failed.
func (c *caller) next() *endpoint {
	turn, count := c.turn.Add(1), uint64(len(c.endpoints))
	for i := range count {
		if e := c.endpoints[(turn+i)%count]; time.Now().UnixNano() > e.avoidUntil.Load() {
			return e
		}
	}
	return c.endpoints[turn%count]
}

// call sends a request until it succeeds or is found to be at fault itself. While no
// request at all gets through, attempts are free, for as long as our patience lasts.
func (c *caller) call(ctx context.Context, r request, into runtime.Object) error {
	strikes, served, quietSince := 0, c.served.Load(), time.Now()
	for attempt := 0; ; attempt++ {
		err := c.attempt(ctx, r, into)
		if err == nil || !isOutage(err) {
			c.served.Add(1)
		}
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return fatal{context.Cause(ctx)}
		}
		if full := OutOfSpace(err); full != nil {
			return fatal{full}
		}
		if now := c.served.Load(); now != served {
			strikes, served, quietSince = strikes+1, now, time.Now()
		}
		if strikes >= attemptsAllowed(err) {
			return err
		}
		askedSeconds, _ := apierrors.SuggestsClientDelay(err)
		pause := max(time.Duration(askedSeconds)*time.Second, retry.Backoff(attempt))
		if time.Since(quietSince)+pause > c.patience {
			return fatal{gaveUp(time.Since(quietSince), err)}
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return fatal{err}
		}
	}
}

func gaveUp(after time.Duration, err error) error {
	refusal := problem.Refusef("no request has succeeded for %s: %w", after.Round(time.Second), err)
	if readFaultOf(err) == kmsFailed {
		return refusal.With(kmsFailed.fix())
	}
	return refusal.Hintf(
		"run the same command again when the API server is back; --wait-timeout sets how long to retry")
}

func (c *caller) attempt(ctx context.Context, r request, into runtime.Object) error {
	const avoidFor = 2 * time.Second
	if r.name != "" {
		c.limiter.acquire()
	}
	to, started := c.next(), time.Now()
	err := to.send(ctx, r, into)
	if r.name != "" {
		c.limiter.release(time.Since(started), err == nil, apierrors.IsTooManyRequests(err))
	}
	if err != nil && isOutage(err) {
		to.avoidUntil.Store(time.Now().Add(avoidFor).UnixNano())
	}
	return err
}
