// Package term writes everything that users see. Results go to stdout; progress,
// warnings and questions go to stderr. Every line is escaped, so text from a cluster
// or a certificate can neither steer the terminal nor forge a line.
package term

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"golang.org/x/term"
	"k8s.io/cli-runtime/pkg/genericiooptions"
)

// Console is safe for concurrent use.
type Console struct {
	genericiooptions.IOStreams

	mu       sync.Mutex
	progress *progress
	held     bool
	warned   atomic.Bool
}

// Held returns a console for work in the background. It shows no progress, and writes both
// streams to w.
func Held(w io.Writer) *Console {
	return &Console{IOStreams: genericiooptions.IOStreams{In: strings.NewReader(""), Out: w, ErrOut: w}, held: true}
}

// Release makes a held console an ordinary one. The work that uses it must be paused.
func (c *Console) Release(streams genericiooptions.IOStreams) {
	c.IOStreams, c.held = streams, false
}

// HasWarned reports whether Warnf was called.
func (c *Console) HasWarned() bool { return c.warned.Load() }

// Linef writes one line of results.
func (c *Console) Linef(format string, args ...any) { c.line(c.Out, fmt.Sprintf(format, args...)) }

// Notef writes one line to stderr.
func (c *Console) Notef(format string, args ...any) { c.line(c.ErrOut, fmt.Sprintf(format, args...)) }

// Warnf writes a warning to stderr.
func (c *Console) Warnf(format string, args ...any) {
	c.warned.Store(true)
	c.line(c.ErrOut, "Warning: "+fmt.Sprintf(format, args...))
}

func (c *Console) line(w io.Writer, text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.progress.hide()
	fmt.Fprintln(w, Escape(text))
	c.progress.show()
}

// CanAsk reports whether a person can see a question and answer it.
func (c *Console) CanAsk() bool {
	in, ok := c.In.(*os.File)
	return ok && term.IsTerminal(int(in.Fd())) && terminalFile(c.ErrOut) != nil
}

// Confirm asks a question whose default answer is no.
func (c *Console) Confirm(ctx context.Context, question string) (bool, error) {
	c.EndProgress()
	fmt.Fprintf(c.ErrOut, "%s [y/N] ", Escape(question))
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(c.In).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes", nil
	case <-ctx.Done():
		fmt.Fprintln(c.ErrOut)
		return false, ctx.Err()
	}
}

// Width is that of the terminal that shows the results, but at most limit.
func (c *Console) Width(limit int) int {
	if terminal := terminalFile(c.Out); terminal != nil {
		if width, _, _ := term.GetSize(int(terminal.Fd())); width > 0 {
			return min(width, limit)
		}
	}
	return limit
}

func terminalFile(w io.Writer) *os.File {
	if f, ok := w.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		return f
	}
	return nil
}

// Escape spells out every character that is not printable, line breaks included.
func Escape(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if strconv.IsPrint(r) && r != utf8.RuneError {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return b.String()
}
