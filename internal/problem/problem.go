// Package problem holds the errors that users read: a cause, and what to do about it.
package problem

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Error is a cause with the next steps. Any other error counts as "could not run".
type Error struct {
	cause   error
	advice  []Advice
	refusal bool
}

// Refusef reports a refusal, or work left undone (exit code 1).
func Refusef(format string, args ...any) *Error {
	return &Error{cause: fmt.Errorf(format, args...), refusal: true}
}

// Failf reports that the command could not run (exit code 2).
func Failf(format string, args ...any) *Error {
	return &Error{cause: fmt.Errorf(format, args...)}
}

// Hintf adds a sentence that is shown below the cause. One that names a command takes Then.
func (e *Error) Hintf(format string, args ...any) *Error { return e.With(Sayf(format, args...)) }

// Then adds a sentence, and the command that does what it says.
func (e *Error) Then(text string, command Command) *Error { return e.With(Advise(text, command)) }

// With adds advice that was made elsewhere. Empty advice is left out.
func (e *Error) With(advice ...Advice) *Error {
	e.advice = slices.DeleteFunc(append(e.advice, advice...), Advice.IsZero)
	return e
}

func (e *Error) Error() string { return e.cause.Error() }
func (e *Error) Unwrap() error { return e.cause }

// IsRefusal reports whether the outermost Error in err's chain is a refusal.
func IsRefusal(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.refusal
}

// AdviceOf returns the advice of every Error in err's tree, innermost first and each once.
func AdviceOf(err error) []Advice {
	var all []Advice
	for _, cause := range causes(err) {
		all = append(all, AdviceOf(cause)...)
	}
	if e, ok := err.(*Error); ok { //nolint:errorlint // The recursion has covered the wrapped ones.
		all = append(all, e.advice...)
	}
	return Distinct(all)
}

// Distinct returns advice in the same order, without repeats.
func Distinct(advice []Advice) (distinct []Advice) {
	seen := map[string]bool{}
	for _, a := range advice {
		if line := a.String(); !seen[line] {
			seen[line], distinct = true, append(distinct, a)
		}
	}
	return distinct
}

// Hints is AdviceOf as text. Its commands lack the user's flags, so it is not for printing by the plugin.
func Hints(err error) (hints []string) {
	for _, advice := range AdviceOf(err) {
		hints = append(hints, advice.String())
	}
	return hints
}

// Lines returns err's text with a line for each error that errors.Join put together, indented
// below the text that wraps them. Any other line break may come from a cluster, and splits nothing.
func Lines(err error) []string {
	text := err.Error()
	var texts, parts []string
	for _, cause := range causes(err) {
		texts, parts = append(texts, cause.Error()), append(parts, Lines(cause)...)
	}
	before, after, found := strings.Cut(text, strings.Join(texts, "\n"))
	if len(parts) < 2 || !found {
		return []string{text}
	}
	switch {
	case strings.HasPrefix(parts[1], bullet):
		parts[0] = before + parts[0]
	case before != "":
		for i := range parts {
			parts[i] = bullet + parts[i]
		}
		parts = slices.Insert(parts, 0, strings.TrimSpace(before))
	}
	parts[len(parts)-1] += after
	return parts
}

const bullet = "  - "

func causes(err error) []error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return joined.Unwrap()
	}
	if cause := errors.Unwrap(err); cause != nil {
		return []error{cause}
	}
	return nil
}
