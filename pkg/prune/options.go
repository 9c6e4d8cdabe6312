// Package prune removes Secrets whose purpose is gone, and keeps every one that it cannot
// show to be so. NewPlan gives each Secret a verdict; Plan.Apply acts on them.
package prune

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/rules"
)

// Rule is the name of an orphan rule, such as "hypershift".
type Rule string

// Names that stand for several rules.
const (
	AllRules     Rule = "all"
	DefaultRules Rule = "default"
)

// Rules returns the name of every rule.
func Rules() []Rule {
	names := make([]Rule, len(rules.All))
	for i, rule := range rules.All {
		names[i] = Rule(rule.Name)
	}
	return names
}

// Options say which Secrets to judge, and how. Start from DefaultOptions.
type Options struct {
	// Namespace and Selector narrow the Secrets that are judged, never the search for
	// references. Empty ones allow all.
	Namespace string
	Selector  string
	// Explain narrows them to one name, and fills in Item.References.
	Explain string

	Rules []Rule
	// HelmHistory is how many of a release's newest revisions the helm rule keeps.
	HelmHistory int
	MinAge      time.Duration
	// Keep has glob patterns for NAME or NAMESPACE/NAME.
	Keep []string
	// IgnoreResources may be unreadable without making Secrets unknown. Each is RESOURCE.GROUP
	// or *.GROUP. They are still searched when they can be.
	IgnoreResources []string

	// IncludeUnreferenced marks unreferenced Secrets, and deletes those marked Grace ago.
	IncludeUnreferenced bool
	Grace               time.Duration

	// MaxDelete is the most deletions that a plan may have. A negative one is no limit.
	MaxDelete int
	// Backup is a new file for what is deleted, encrypted to the age public keys in BackupRecipients.
	Backup           string
	BackupRecipients []string

	// DryRun asks for no permission to write, and makes a plan that cannot be applied.
	DryRun bool
	// PageSize is the most objects in one response; 0 turns paging off.
	PageSize int64
	// Progress may be nil. It is called from several goroutines.
	Progress func(activity string, done, total int)
}

// DefaultOptions returns the command's defaults, for all namespaces.
func DefaultOptions() Options {
	return Options{
		Rules: []Rule{DefaultRules}, HelmHistory: 10, MinAge: time.Hour,
		// A day short of a week, so that a weekly job deletes on its next run.
		Grace:     6 * 24 * time.Hour,
		MaxDelete: -1, PageSize: 500,
	}
}

// policy is Options, checked and parsed.
type policy struct {
	Options
	selector labels.Selector
	rules    []rules.Rule
}

func newPolicy(o Options) (policy, error) {
	switch {
	case o.MinAge < 0 || o.Grace < 0 || o.PageSize < 0:
		return policy{}, problem.Failf("--min-age, --grace and --chunk-size cannot be negative")
	case o.HelmHistory < 1:
		return policy{}, problem.Failf("--helm-history must be at least 1")
	}
	selector, err := labels.Parse(o.Selector)
	if err != nil {
		return policy{}, fmt.Errorf("--selector: %w", err)
	}
	for _, pattern := range o.Keep {
		if !validPattern(pattern) {
			return policy{}, problem.Failf("--keep %q can match no Secret", pattern).
				Hintf("give NAME or NAMESPACE/NAME in lower case, with *, ? and [a-z] as in a shell")
		}
	}
	known := append(Rules(), DefaultRules, AllRules)
	for _, name := range o.Rules {
		if !slices.Contains(known, name) {
			return policy{}, problem.Failf("there is no rule %q", name).Hintf("--rules takes any of %v", known)
		}
	}
	p := policy{Options: o, selector: selector}
	for _, rule := range rules.All {
		if slices.Contains(o.Rules, Rule(rule.Name)) || slices.Contains(o.Rules, AllRules) || rule.ByDefault && slices.Contains(o.Rules, DefaultRules) {
			p.rules = append(p.rules, rule)
		}
	}
	if p.Progress == nil {
		p.Progress = func(string, int, int) {}
	}
	return p, nil
}

// validPattern turns away regular expressions and the like, which would silently keep nothing.
func validPattern(pattern string) bool {
	_, err := path.Match(pattern, "")
	parts := strings.Split(pattern, "/")
	return err == nil && len(parts) <= 2 && !slices.Contains(parts, "") && patternCharacters.MatchString(pattern)
}

var patternCharacters = regexp.MustCompile(`^(?:[a-z0-9./*?-]|\[\^?[a-z0-9.-]+\])+$`)

func (p policy) selects(s *inventory.Secret) bool {
	return cmp.Or(p.Namespace, s.Namespace) == s.Namespace && cmp.Or(p.Explain, s.Name) == s.Name && p.selector.Matches(labels.Set(s.Labels))
}
