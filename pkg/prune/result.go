package prune

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/rules"
)

// Verdict is what is known about a Secret.
type Verdict string

// A Secret gets the first verdict that fits.
const (
	// InUse means that something names it, or an audit log shows a read.
	InUse Verdict = "in-use"
	// Unknown means that something that could name it, or that a rule needs, could not be read.
	Unknown Verdict = "unknown"
	// Protected means opted out, too young, owned, or used by convention.
	Protected Verdict = "protected"
	// Orphan means that a rule has evidence that its purpose is gone.
	Orphan Verdict = "orphan"
	// Unreferenced means that nothing names it, and no more.
	Unreferenced Verdict = "unreferenced"
)

// Action is what a plan does with a Secret.
type Action string

// Keep and Report change nothing.
const (
	Keep   Action = "keep"
	Report Action = "report"
	Delete Action = "delete"
	// Expire gives a HyperShift token the time after which it may be deleted.
	Expire Action = "expire"
	// Mark starts a Secret's grace period, and Unmark ends it.
	Mark   Action = "mark"
	Unmark Action = "unmark"
)

// Writes reports whether the action changes the cluster.
func (a Action) Writes() bool { return a != Keep && a != Report }

// Outcome is what became of an action.
type Outcome string

const (
	// Done means that the API server confirmed the action.
	Done Outcome = "done"
	// Gone means that someone else deleted the Secret first.
	Gone Outcome = "gone"
	// Spared means that judging again found a reason to keep the Secret.
	Spared Outcome = "spared"
	// Failed means that the action is still to be done.
	Failed Outcome = "failed"
)

// Item is one Secret.
type Item struct {
	Namespace string  `json:"namespace"`
	Name      string  `json:"name"`
	Verdict   Verdict `json:"verdict"`
	Action    Action  `json:"action"`
	Reason    string  `json:"reason"`
	// Rule is the rule that decided, if one did.
	Rule Rule `json:"rule,omitempty"`
	// Overrules is the user's rule that would delete this Secret, although it is kept.
	Overrules Rule `json:"overrules,omitempty"`
	// Leftover is set when the Secret looks leaked, but no rule that is on proves it. It is never swept.
	Leftover bool `json:"leftover,omitempty"`
	// References is filled in for Options.Explain.
	References []Reference `json:"references,omitzero"`
	// Outcome is set by Apply, on items whose action writes. Error says why it is Failed.
	Outcome Outcome `json:"outcome,omitempty"`
	Error   string  `json:"error,omitempty"`

	UID     types.UID         `json:"uid"`
	Type    corev1.SecretType `json:"type"`
	Created time.Time         `json:"created"`
	// Age is Created as kubectl shows it, by the API server's clock.
	Age string `json:"age"`
	// WrittenBy is the field manager that last wrote the values, if the server recorded one.
	WrittenBy string `json:"writtenBy,omitempty"`

	// doomed is set when the Secret will be removed once a grace has passed.
	doomed     bool
	suggestion *SuggestedRule
}

// Reference is a place where an object names a Secret.
type Reference = inventory.Use

// SuggestedRule is an entry for a rules file.
type SuggestedRule = rules.Suggestion

// Gap is a resource that could not be searched for references.
type Gap struct {
	// Resource is spelt as Options.IgnoreResources takes it.
	Resource string `json:"resource"`
	Reason   string `json:"reason"`
	Ignored  bool   `json:"ignored"`
}
