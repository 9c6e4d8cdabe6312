package serving

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
)

// Finding is one thing that is wrong, unchecked or worth a warning.
type Finding struct {
	Severity Severity `json:"severity"`
	Cause    Cause    `json:"cause"`
	// Secret is NAMESPACE/NAME, or empty if the finding is not about exactly one.
	Secret string         `json:"secret,omitempty"`
	Text   string         `json:"text"`
	Advice problem.Advice `json:"advice,omitzero"`
	// Then is the step after Advice, if that takes two.
	Then problem.Advice `json:"then,omitzero"`

	// Findings with the same pattern are told in one sentence, which lists their subjects.
	pattern, subject string
}

// Severity is what a finding does to a run.
type Severity string

// A Problem makes a report not OK, and a Gap makes it not verified.
const (
	Problem Severity = "problem"
	Gap     Severity = "unchecked"
	Warning Severity = "warning"
)

// Cause is the kind of a finding.
type Cause string

// The causes.
const (
	Expired        Cause = "expired" // Or not yet valid.
	Expiring       Cause = "expiring"
	Unloadable     Cause = "unloadable" // The Secret is missing, or a server cannot read it.
	Unusable       Cause = "unusable"   // Clients reject the certificate, whoever signed it.
	Untrusted      Cause = "untrusted"  // The chain or a caBundle is at fault.
	HostNotCovered Cause = "host-not-covered"
	NotServed      Cause = "not-served"
	BrokeEndpoint  Cause = "broke-endpoint"
	RenewalFailed  Cause = "renewal-failed" // Or stuck.
	RenewalPending Cause = "renewal-pending"
	RenewalUnknown Cause = "renewal-unknown"
	NotRolledOut   Cause = "not-rolled-out"
	OtherWriter    Cause = "other-writer"
	OldCopy        Cause = "old-copy"   // Another Secret, key or process may keep the old certificate.
	Difference     Cause = "difference" // The input is not like what it replaces, or not all used.
	Misconfigured  Cause = "misconfigured"
	Unprobed       Cause = "unprobed"
	Unlisted       Cause = "unlisted"
	NotUnderstood  Cause = "not-understood"
)

type findings []Finding

// add notes a finding once, and returns it so that it can be given advice.
func (all *findings) add(severity Severity, cause Cause, format string, args ...any) *Finding {
	text := fmt.Sprintf(format, args...)
	i := slices.IndexFunc(*all, func(f Finding) bool { return f.Text == text })
	if i < 0 {
		i, *all = len(*all), append(slices.Clip(*all), Finding{Severity: severity, Cause: cause, Text: text})
	}
	return &(*all)[i]
}

const subjectMark = "\x00"

// addFor is add for a finding that many subjects may share. The first argument is the subject.
func (all *findings) addFor(severity Severity, cause Cause, format string, args ...any) {
	f := all.add(severity, cause, format, args...)
	f.subject, f.pattern = fmt.Sprint(args[0]), fmt.Sprintf(format, append([]any{subjectMark}, args[1:]...)...)
}

func (all findings) has(severity Severity) bool {
	return slices.ContainsFunc(all, func(f Finding) bool { return f.Severity == severity })
}

// merged makes one finding of those that share a pattern, or that are the same warning or gap.
func (all findings) merged() findings {
	merged, index, subjects := findings{}, map[string]int{}, map[string]sets.Set[string]{}
	for _, f := range all {
		key := cmp.Or(f.pattern, f.Text)
		i, seen := index[key]
		if !seen || f.Severity == Problem {
			i, merged = len(merged), append(merged, f)
			index[key], subjects[key] = i, sets.New[string]()
		} else if merged[i].Secret != f.Secret {
			merged[i].Secret = ""
		}
		subjects[key].Insert(f.subject)
	}
	for i, f := range merged {
		if f.pattern != "" {
			merged[i].Text = strings.Replace(f.pattern, subjectMark, abridged(sets.List(subjects[f.pattern])), 1)
		}
	}
	return merged
}

func (all findings) texts(severity Severity) []string {
	of := filter(all, func(f Finding) bool { return f.Severity == severity })
	return collect(of, func(f Finding) string { return f.Text })
}

func abridged(names []string) string { return strings.Join(words.Lines(names, 5), ", ") }

func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

// collect never returns nil, which would be null in JSON.
func collect[T, R any](items []T, convert func(T) R) []R {
	results := make([]R, len(items))
	for i, item := range items {
		results[i] = convert(item)
	}
	return results
}

func texts[T fmt.Stringer](items []T) []string { return collect(items, T.String) }

func without(names, others []string) []string {
	return filter(names, func(name string) bool { return !slices.Contains(others, name) })
}
