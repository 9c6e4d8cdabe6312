package supervisor

import (
	"testing"
	"time"
)

func TestTheRewriteMovesOnlyWhileItsOwnWritesCanExplainTheCount(t *testing.T) {
	const secrets, seconds = 5000, 3000
	for name, c := range map[string]struct {
		count             func(second int) int
		lastMoved, result int
	}{
		"the slowest release":       {func(s int) int { return 900 + min(5*s, secrets) }, 1000, secrets},
		"it stops":                  {func(s int) int { return min(70*s, 1400) }, 20, 1400},
		"it stops, others trickle":  {func(s int) int { return min(70*s, 1400) + s/10 }, 20, 1700},
		"it stops, others are busy": {func(s int) int { return min(70*s, 1400) + 10*s }, 870, secrets},
		"it starts late":            {func(s int) int { return min(max(0, 50*(s-100)), secrets) }, 200, secrets},
		"its server restarts":       {func(s int) int { return 700 * (1 - min(s/10, 1)) }, 0, 0},
	} {
		start := time.Unix(0, 0)
		progress := newRewrite(secrets, start)
		for second := range seconds + 1 {
			progress = progress.seeing(c.count(second), start.Add(time.Duration(second)*time.Second))
		}
		if moved := int(progress.moved.Unix()); moved != c.lastMoved || progress.done != c.result {
			t.Errorf("%s: it last moved at %d s with %d done, want %d s and %d", name, moved, progress.done,
				c.lastMoved, c.result)
		}
	}
}
