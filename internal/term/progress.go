package term

import (
	"fmt"
	"math"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/briandowns/spinner"
	"golang.org/x/term"
)

const (
	barWidth = 20
	// On a narrower terminal, or one that does not tell its width, progress is in plain lines.
	leastWidth = 10

	// Off a terminal, the least time between lines for a new activity, a new count, and no news.
	// Work that ends within the first leaves no line.
	newActivityAfter = 2 * time.Second
	newCountAfter    = 5 * time.Second
	noNewsAfter      = 30 * time.Second
)

// progress is the work under way: a spinner on a terminal, plain lines elsewhere.
type progress struct {
	started  time.Time
	terminal *os.File
	spinner  *spinner.Spinner
	stop     chan struct{}

	mu sync.Mutex
	position
}

type position struct {
	activity    string
	done, total int
}

// isDue reports whether a log needs a line, a time after the one that showed last.
func (now position) isDue(last position, since time.Duration) bool {
	return now.activity != last.activity || now != last && since >= newCountAfter || since >= noNewsAfter
}

// Progress shows what is under way, replacing what was. A total of 0 is unknown.
// It is cheap enough to call for every item.
func (c *Console) Progress(activity string, done, total int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held {
		return
	}
	if c.progress == nil {
		c.progress = c.startProgress(position{activity, done, total})
	}
	p := c.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	if activity != p.activity {
		p.started = time.Now()
	}
	p.position = position{activity, done, total}
}

// EndProgress clears what Progress showed.
func (c *Console) EndProgress() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.progress != nil {
		c.progress.hide()
		close(c.progress.stop)
		c.progress = nil
	}
}

func (c *Console) startProgress(first position) *progress {
	p := &progress{position: first, started: time.Now(), stop: make(chan struct{})}
	p.terminal = terminalFile(c.ErrOut)
	if p.terminal != nil && os.Getenv("TERM") != "dumb" && p.width() >= leastWidth {
		p.show()
		return p
	}
	p.terminal = nil
	go c.logProgress(p)
	return p
}

func (c *Console) logProgress(p *progress) {
	var last position
	lastAt := time.Now()
	for {
		select {
		case <-time.After(newActivityAfter):
		case <-p.stop:
			return
		}
		c.mu.Lock()
		if c.progress == p && p.isDue(last, time.Since(lastAt)) {
			last, lastAt = p.position, time.Now()
			fmt.Fprintln(c.ErrOut, p.text(math.MaxInt, false))
		}
		c.mu.Unlock()
	}
}

// show makes a new spinner each time, because a stopped one can keep its stop signal.
func (p *progress) show() {
	if p == nil || p.terminal == nil {
		return
	}
	p.spinner = spinner.New(spinner.CharSets[14], 100*time.Millisecond,
		spinner.WithWriterFile(p.terminal), spinner.WithHiddenCursor(false), spinner.WithColor("reset"))
	// The library erases a line above for each frame that is longer in bytes than the terminal is
	// wide. Its carriage return and its glyph take four of them.
	p.spinner.PreUpdate = func(s *spinner.Spinner) { s.Suffix = " " + p.text(p.width()-5, true) }
	p.spinner.Start()
}

// width is that of the terminal, or of standard input if that is less: the library measures there.
func (p *progress) width() int {
	width, _, _ := term.GetSize(int(p.terminal.Fd())) // An error gives 0.
	if input, _, err := term.GetSize(int(os.Stdin.Fd())); err == nil {
		return min(width, input)
	}
	return width
}

func (p *progress) hide() {
	if p != nil && p.spinner != nil {
		p.spinner.Stop()
	}
}

func (p *progress) text(room int, withBar bool) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.describe(time.Since(p.started), room, withBar)
}

// describe takes at most room bytes. The bar goes first, then the end of the activity, then the figures.
func (now position) describe(elapsed time.Duration, room int, withBar bool) string {
	activity, figures := Escape(now.activity), fmt.Sprintf(" (%s)", elapsed.Round(time.Second))
	rate := float64(now.done) / max(elapsed.Seconds(), 0.001)
	switch {
	case now.done == 0:
	case now.total < now.done:
		figures = fmt.Sprintf(" %d, %.0f/s", now.done, rate)
	default:
		left := time.Duration(float64(now.total-now.done) / rate * float64(time.Second))
		figures = fmt.Sprintf(" %d/%d, %.0f/s, %s left", now.done, now.total, rate, left.Round(time.Second))
		filled := barWidth * now.done / now.total
		bar := " [" + strings.Repeat("=", filled) + strings.Repeat(" ", barWidth-filled) + "]"
		if withBar && len(activity+bar+figures) <= room {
			figures = bar + figures
		}
	}
	return shorten(shorten(activity, max(room-len(figures), room/2))+figures, room)
}

func shorten(text string, room int) string {
	if len(text) <= room {
		return text
	}
	return strings.ToValidUTF8(text[:max(room-3, 0)], "") + "..."
}
