// Package problem holds the errors that users read: a cause, and what to do about it.
package problem

import (
	"errors"
	"fmt"
)

// Error is a cause with the next steps. Any other error counts as "could not run".
type Error struct {
	cause   error
	hints   []string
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

// Hintf adds a line that is shown below the cause.
func (e *Error) Hintf(format string, args ...any) *Error {
	e.hints = append(e.hints, fmt.Sprintf(format, args...))
	return e
}

func (e *Error) Error() string { return e.cause.Error() }
func (e *Error) Unwrap() error { return e.cause }

// IsRefusal reports whether the outermost Error in err's chain is a refusal.
func IsRefusal(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.refusal
}

// Hints returns the hints of every Error in err's chain, innermost first.
func Hints(err error) []string {
	e, ok := errors.AsType[*Error](err)
	if !ok {
		return nil
	}
	return append(Hints(e.cause), e.hints...)
}
