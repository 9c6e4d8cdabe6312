// Package prune removes Secrets that a rule shows to have lost their purpose.
// NewPlan gives each Secret a verdict; Plan.Apply acts on them.
package prune

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/rules"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/survey"
)

// Rule is the name of an orphan rule, such as "hypershift".
type Rule = rules.Name

// Names that stand for several rules.
const (
	AllRules     Rule = "all"
	DefaultRules Rule = "default"
)

// Rules returns the name of every rule.
func Rules() []Rule {
	names := make([]Rule, len(rules.All))
	for i, rule := range rules.All {
		names[i] = rule.Name
	}
	return names
}

// The defaults of Options.
const (
	DefaultHelmHistory = 10
	DefaultMinAge      = time.Hour
	// DefaultGrace is a day short of a week, so that a weekly job deletes on its next run.
	DefaultGrace    = 6 * 24 * time.Hour
	DefaultPageSize = kube.DefaultPageSize
)

// Off turns off Options.MinAge, Grace or PageSize, whose zero stands for the default.
const Off = -1

// Progress is told what is under way. It is called from several goroutines.
type Progress = survey.Progress

// Options say which Secrets to judge, and how. Each field that is left zero takes its default.
type Options struct {
	// Namespace and Selector narrow the Secrets that are judged, never the search for
	// references. Empty ones allow all.
	Namespace string
	Selector  string
	// Explain narrows them to one name, and fills in Item.References.
	Explain string
	// Names narrows them too. Each is NAME or NAMESPACE/NAME, and must exist.
	Names []string
	// Reviewed narrows them to those that it changes, and allows no other action on them.
	Reviewed *Reviewed

	// Rules, if nil, are DefaultRules.
	Rules []Rule
	// RulesFiles hold the user's own rules and keeps, which are all on.
	RulesFiles []string
	// OrphanGrace makes the rules that rest on an object's absence mark first, and delete this much later.
	OrphanGrace time.Duration
	// AuditLogs are read to their end, once. A Secret that they show to be read by name is in use.
	AuditLogs []AuditLog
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
	// Unmark removes the selected Secrets' marks, and does nothing else.
	Unmark bool

	// MaxDelete is the most deletions that a plan may have. Nil, or a negative one, is no limit.
	MaxDelete *int
	// Limit, unless zero, leaves all but so many of the oldest deletions to a later run.
	Limit int
	// Backup is a new file, or a folder for one, for what is deleted. It is encrypted
	// to the age public keys in BackupRecipients.
	Backup           string
	BackupRecipients []string

	// DryRun asks for no permission to write, and makes a plan that cannot be applied.
	DryRun bool
	// PageSize is the most objects in one response.
	PageSize int64
	// Progress may be nil.
	Progress Progress
}

func (o Options) withDefaults() Options {
	o.HelmHistory = cmp.Or(o.HelmHistory, DefaultHelmHistory)
	o.MinAge, o.Grace = cmp.Or(o.MinAge, DefaultMinAge), cmp.Or(o.Grace, DefaultGrace)
	if o.Rules == nil {
		o.Rules = []Rule{DefaultRules}
	}
	if o.Progress == nil {
		o.Progress = func(string, int, int) {}
	}
	return o
}

// Reviewed is an earlier plan. The JSON that the command prints decodes into it.
type Reviewed struct {
	Cluster types.UID `json:"cluster"`
	Items   []Item    `json:"items"`
}
