package rewrite

import (
	"sync"
	"time"
)

// Requests queue inside the server, so latency above the best seen is what our pass adds
// to everyone else's. Between these two bounds the concurrency holds still.
const (
	roomToGrow  = 250 * time.Millisecond
	tooMuchWait = 400 * time.Millisecond

	initialConcurrency = 32
)

// window is the adaptive concurrency. It is judged once per round: as many answers as
// there are requests in flight.
type window struct {
	size, ceiling int
	// backedOff ends the doubling with which a pass starts.
	backedOff bool
	best      time.Duration

	answers   int
	latency   time.Duration
	throttled bool
}

func newWindow(ceiling int) window {
	return window{size: min(initialConcurrency, ceiling), ceiling: ceiling}
}

func (w *window) observe(latency time.Duration, throttled bool) {
	if !throttled && (w.best == 0 || latency < w.best) {
		w.best = latency
	}
	w.answers, w.latency, w.throttled = w.answers+1, w.latency+latency, w.throttled || throttled
	if w.answers < w.size {
		return
	}
	switch queueing := w.latency/time.Duration(w.answers) - w.best; {
	case w.throttled:
		w.size, w.backedOff = w.size/2, true
	case queueing > tooMuchWait:
		w.size, w.backedOff = w.size*3/4, true
	case queueing < roomToGrow && w.backedOff:
		w.size += 1 + w.size/8
	case queueing < roomToGrow:
		w.size *= 2
	}
	w.size = max(1, min(w.size, w.ceiling))
	w.answers, w.latency, w.throttled = 0, 0, false
}

// limiter keeps the requests in flight within the window.
type limiter struct {
	mu       sync.Mutex
	room     *sync.Cond
	window   window
	inFlight int
}

func newLimiter(ceiling int) *limiter {
	l := &limiter{window: newWindow(ceiling)}
	l.room = sync.NewCond(&l.mu)
	return l
}

// acquire needs no context: the requests that it waits for end with theirs.
func (l *limiter) acquire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.inFlight >= l.window.size {
		l.room.Wait()
	}
	l.inFlight++
}

// release learns only from what the server did: answer or throttle, not fail.
func (l *limiter) release(latency time.Duration, answered, throttled bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inFlight--
	if answered || throttled {
		l.window.observe(latency, throttled)
	}
	for range l.window.size - l.inFlight {
		l.room.Signal()
	}
}
