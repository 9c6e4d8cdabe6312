package rewrite

import (
	"testing"
	"time"
)

// settle runs a window against a server that takes `each` for one request, behind a link of `roundTrip`.
func settle(ceiling int, roundTrip, each time.Duration, throttlesAbove int) (low, high int) {
	w := newWindow(ceiling)
	w.observe(roundTrip+each, false)
	low = ceiling
	for i := range 20_000 {
		w.observe(max(roundTrip+each, time.Duration(w.size)*each), w.size > throttlesAbove)
		if i > 10_000 {
			low, high = min(low, w.size), max(high, w.size)
		}
	}
	return low, high
}

func TestWindow(t *testing.T) {
	for name, c := range map[string]struct {
		ceiling           int
		roundTrip, each   time.Duration
		throttlesAbove    int
		wantLow, wantHigh int
	}{
		"a fast server gets the ceiling":    {128, 0, time.Millisecond, 1000, 128, 128},
		"distance is not taken for a queue": {128, 600 * time.Millisecond, time.Millisecond, 1000, 128, 128},
		"a slow server gets a short queue":  {128, 0, 50 * time.Millisecond, 1000, 5, 9},
		"429s hold it near the limit":       {128, 0, time.Millisecond, 20, 10, 23},
		"it never stops altogether":         {128, 0, time.Millisecond, 0, 1, 1},
		"the ceiling holds":                 {3, 0, time.Millisecond, 1000, 3, 3},
	} {
		if low, high := settle(c.ceiling, c.roundTrip, c.each, c.throttlesAbove); low < c.wantLow || high > c.wantHigh {
			t.Errorf("%s: the window ranged from %d to %d, want within %d to %d", name, low, high, c.wantLow,
				c.wantHigh)
		}
	}
}
