// Package problem explains the errors that the other packages return.
package problem

import "github.com/kubectl-secrets/kubectl-secrets/internal/problem"

// Advice is a sentence, a command, or both. Its String is the line to show.
type Advice = problem.Advice

// IsRefusal reports whether the work was refused as unsafe, or left undone: the plugin's exit
// code 1. Any other error means that it could not run, as for a lost connection or bad input.
func IsRefusal(err error) bool { return problem.IsRefusal(err) }

// Hints returns what the operator can do about err, one line each. It may be empty.
func Hints(err error) []string { return problem.Hints(err) }
