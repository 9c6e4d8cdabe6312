// Package progress tells the caller how a command is going.
package progress

import (
	"sync"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

// Observer hears how a command is going. Any field may be nil; calls may be concurrent.
type Observer struct {
	// Progress has a total of 0 when that is unknown, and no activity when nothing is under way.
	Progress   func(activity string, done, total int)
	Note, Warn func(problem.Advice)
}

// Rewriting is the activity that the Lease shows as the stage reencrypt_active.
const Rewriting = "Rewriting"

// Reporter calls an Observer.
type Reporter struct {
	Observer Observer
	// Also hears of each activity too, if it is set.
	Also func(activity string, done, total int)
	said sync.Map
}

// Start names what is under way.
func (r *Reporter) Start(activity string) { r.Count(activity, 0, 0) }

// Count says how far an activity has come.
func (r *Reporter) Count(activity string, done, total int) {
	for _, tell := range []func(string, int, int){r.Observer.Progress, r.Also} {
		if tell != nil {
			tell(activity, done, total)
		}
	}
}

// Pause frees the terminal.
func (r *Reporter) Pause() {
	if r.Observer.Progress != nil {
		r.Observer.Progress("", 0, 0)
	}
}

// Notef tells what has happened.
func (r *Reporter) Notef(format string, args ...any) {
	if r.Observer.Note != nil {
		r.Observer.Note(problem.Sayf(format, args...))
	}
}

// Warnf warns once.
func (r *Reporter) Warnf(format string, args ...any) { r.Warn(problem.Sayf(format, args...)) }

// Advise tells each thing once, however often a run comes across it.
func (r *Reporter) Advise(advice ...problem.Advice) { r.once(r.Observer.Note, advice) }

// Warn is Advise for warnings.
func (r *Reporter) Warn(warnings ...problem.Advice) { r.once(r.Observer.Warn, warnings) }

// IsNew reports whether a subject comes up for the first time.
func (r *Reporter) IsNew(subject string) bool {
	_, said := r.said.LoadOrStore(subject, true)
	return !said
}

func (r *Reporter) once(tell func(problem.Advice), all []problem.Advice) {
	for _, advice := range all {
		if tell != nil && r.IsNew(advice.String()) {
			tell(advice)
		}
	}
}
