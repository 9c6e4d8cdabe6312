// Package finding is what every check reports.
package finding

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/pick"
)

// Severity says whether a finding fails the check.
type Severity string

const (
	Error      Severity = "error"
	Warning    Severity = "warning"
	Unverified Severity = "unverified"
	Info       Severity = "info"
)

var worstFirst = []Severity{Error, Warning, Unverified, Info}

// Place is an object, and where the input has it.
type Place struct {
	Object string `json:"object"`
	File   string `json:"file,omitempty"`
	Line   int    `json:"line,omitempty"`
}

// InFile returns the place of a whole file.
func InFile(file string) Place { return Place{Object: file, File: file} }

// Finding is one thing that is wrong, unknown or worth knowing. It never holds key material.
type Finding struct {
	ID       ID       `json:"id"`
	Severity Severity `json:"severity"`
	Place
	Message string `json:"message"`
	// Fix is empty when there is nothing to do.
	Fix problem.Advice `json:"fix"`
	// Then is what is left to do after the fix's command.
	Then problem.Advice `json:"then,omitzero"`
}

// Fixf sets the sentence of the fix.
func (f *Finding) Fixf(format string, args ...any) *Finding {
	f.Fix = problem.Sayf(format, args...)
	return f
}

// Run sets the command of the fix.
func (f *Finding) Run(command problem.Command) *Finding {
	f.Fix.Command = command
	return f
}

// Certificate is one that a check has read, whether or not it is sound.
type Certificate struct {
	Place
	// Name is the file, or the key of the Secret.
	Name      string    `json:"name"`
	Subject   string    `json:"subject"`
	Issuer    string    `json:"issuer"`
	IsCA      bool      `json:"isCA"`
	NotBefore time.Time `json:"notBefore"`
	NotAfter  time.Time `json:"notAfter"`
	SHA256    string    `json:"sha256"`
}

// List collects findings and certificates.
type List struct {
	findings     []*Finding
	certificates []Certificate
}

// Addf reports a finding.
func (l *List) Addf(severity Severity, id ID, place Place, format string, args ...any) *Finding {
	f := &Finding{ID: id, Severity: severity, Place: place, Message: fmt.Sprintf(format, args...)}
	l.findings = append(l.findings, f)
	return f
}

// AddCertificate lists a certificate.
func (l *List) AddCertificate(c Certificate) { l.certificates = append(l.certificates, c) }

// Record returns what check reports, for a caller that knows a better fix or severity.
func (l *List) Record(check func()) []*Finding {
	before := len(l.findings)
	check()
	return slices.Clone(l.findings[before:])
}

// Again runs a second check of the same material. It keeps only the kinds of finding that the first lacks at a place.
func (l *List) Again(first []*Finding, check func()) {
	before := len(l.findings)
	fresh := slices.DeleteFunc(l.Record(check), func(f *Finding) bool {
		return slices.ContainsFunc(first, func(old *Finding) bool {
			return old.ID == f.ID && old.Place == f.Place && (old.Severity == f.Severity || old.Severity == Error)
		})
	})
	l.findings = append(l.findings[:before], fresh...)
}

// Escalate makes errors of the findings of one kind, and returns those.
func Escalate(id ID, findings []*Finding) []*Finding {
	ofKind := pick.Where(findings, func(f *Finding) bool { return f.ID == id })
	for _, f := range ofKind {
		f.Severity = Error
	}
	return ofKind
}

// HasError reports whether one of the findings is an error.
func HasError(findings []*Finding) bool {
	return slices.ContainsFunc(findings, func(f *Finding) bool { return f.Severity == Error })
}

// Sorted returns each finding once: the worst first, and otherwise as they were found.
func (l *List) Sorted() []Finding {
	type identity struct {
		id           ID
		place        Place
		message, fix string
	}
	sorted := []Finding{}
	for _, f := range l.findings {
		sorted = append(sorted, *f)
	}
	slices.SortStableFunc(sorted, func(a, b Finding) int {
		return cmp.Compare(slices.Index(worstFirst, a.Severity), slices.Index(worstFirst, b.Severity))
	})
	return distinct(sorted, func(f Finding) identity { return identity{f.ID, f.Place, f.Message, f.Fix.String()} })
}

// ListedCertificates returns each certificate once for each place that has it.
func (l *List) ListedCertificates() []Certificate {
	return distinct(l.certificates, func(c Certificate) Certificate { return c })
}

func distinct[T any, Key comparable](all []T, keyOf func(T) Key) []T {
	kept, seen := []T{}, map[Key]bool{}
	for _, element := range all {
		if key := keyOf(element); !seen[key] {
			kept, seen[key] = append(kept, element), true
		}
	}
	return kept
}
