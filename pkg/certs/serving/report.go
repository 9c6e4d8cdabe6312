package serving

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/bundle"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/probe"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/workload"
)

// Report is the result of Sync or Check.
type Report struct {
	// DryRun is set if the report is a plan, and nothing in it was done.
	DryRun bool `json:"dryRun"`
	// Secrets start with the named one.
	Secrets  []Secret `json:"secrets"`
	Warnings []string `json:"warnings"`
	// Verified is set if the report is OK, a handshake showed the certificate, and nothing
	// was left unchecked. Unverified says what was.
	Verified   bool     `json:"verified"`
	Unverified []string `json:"unverified"`
	// Backup is the file that holds what was replaced.
	Backup string `json:"backup,omitempty"`
	// Findings are all that is wrong, unchecked or worth a warning, each with its cause and advice.
	Findings []Finding `json:"findings"`
}

// OK reports whether no Secret has a problem, and every consumer that was probed is current.
func (r Report) OK() bool {
	return !slices.ContainsFunc(r.Secrets, func(s Secret) bool { return !s.OK() })
}

// OK is Report.OK for one Secret.
func (s Secret) OK() bool {
	return len(s.Problems) == 0 && !slices.ContainsFunc(s.Consumers, func(c Consumer) bool { return c.State.Fails() })
}

// Err returns the refusal that ends a run which is not OK, with the first few pieces of advice.
func (r Report) Err() error {
	problems := filter(r.Findings, func(f Finding) bool { return f.Severity == Problem })
	if len(problems) == 0 {
		return nil
	}
	first := problems[max(0, slices.IndexFunc(problems, func(f Finding) bool { return f.Cause == BrokeEndpoint }))]
	refusal := problem.Refusef("Secret %s has a problem: %s", first.Secret, first.Text)
	if bad := filter(r.Secrets, func(s Secret) bool { return !s.OK() }); len(bad) > 1 && first.Cause != BrokeEndpoint {
		refusal = problem.Refusef("%d Secrets have a problem", len(bad))
	}
	if tally := r.Tally(); tally.Failing > 0 {
		broke := unless(first.Cause != BrokeEndpoint, first.Text+"; ")
		refusal = problem.Refusef("%sthe stored certificate is not served for %d of %s", broke, tally.Failing, tally)
	}
	steps := collect(problems, func(f Finding) []problem.Advice { return []problem.Advice{f.Advice, f.Then} })
	advice := problem.Distinct(slices.DeleteFunc(slices.Concat(steps...), problem.Advice.IsZero))
	return refusal.With(advice[:min(len(advice), 6)]...)
}

// Tally counts a report's consumers, and those among them that fail.
type Tally struct{ Hosts, Pods, Failing int }

// Tally counts the consumers of every Secret.
func (r Report) Tally() (tally Tally) {
	for _, s := range r.Secrets {
		pods := len(filter(s.Consumers, func(c Consumer) bool { return c.Kind == KindPod }))
		tally.Pods, tally.Hosts = tally.Pods+pods, tally.Hosts+len(s.Consumers)-pods
		tally.Failing += len(filter(s.Consumers, func(c Consumer) bool { return c.State.Fails() }))
	}
	return tally
}

func (t Tally) String() string {
	hosts, pods := words.Count(t.Hosts, "host"), words.Count(t.Pods, "Pod")
	switch {
	case t.Pods == 0:
		return hosts
	case t.Hosts == 0:
		return pods
	}
	return hosts + " and " + pods
}

// Secret is one Secret and everything that uses it.
type Secret struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Changed   bool   `json:"changed"`
	Created   bool   `json:"created"`
	// RolledBack is set if the run put Certificate back, because Previous broke an endpoint.
	RolledBack bool `json:"rolledBack,omitempty"`
	// WrittenAt is the latest time at which Certificate can have been stored, if the Secret tells.
	WrittenAt time.Time `json:"writtenAt,omitzero"`
	// MirroredBy names the controller that is left to renew this copy.
	MirroredBy string `json:"mirroredBy,omitempty"`
	// Certificate is the one to be served, and Previous the one that it replaces.
	Certificate *Certificate `json:"certificate,omitempty"`
	Previous    *Certificate `json:"previous,omitempty"`
	// NewRoot is set if Previous does not lead to the root of Certificate.
	NewRoot bool `json:"newRoot,omitempty"`
	// Problems are the faults that no endpoint shows, such as those of what is stored.
	Problems  []string   `json:"problems"`
	Consumers []Consumer `json:"consumers"`
	Workloads []Workload `json:"workloads"`
	CABundles []CABundle `json:"caBundles"`
}

// CABundle is what the API server verifies a server of the Secret by.
type CABundle struct {
	// Kind and Name are of a webhook configuration, an APIService or a CRD.
	Kind string `json:"kind"`
	Name string `json:"name"`
	Host string `json:"host"`
	// Updated is set if the run added the new root.
	Updated bool `json:"updated"`
}

// Certificate describes a leaf.
type Certificate struct {
	Subject   string    `json:"subject"`
	Names     []string  `json:"names"`
	Issuer    string    `json:"issuer"`
	Serial    string    `json:"serial"`
	NotBefore time.Time `json:"notBefore"`
	NotAfter  time.Time `json:"notAfter"`
	Key       string    `json:"key"`
	// Fingerprint is the SHA-256, in hex.
	Fingerprint string `json:"fingerprint"`
	// Intermediates counts the certificates that follow the leaf.
	Intermediates int `json:"intermediates"`
	// Usages are among "serverAuth" and "clientAuth".
	Usages []string `json:"usages"`
	URIs   []string `json:"uris"`
}

// The kinds of Consumer that are no object with hosts. KindAddress stands for Options.Addresses.
const (
	KindPod     = "Pod"
	KindAddress = "Address"
)

// Consumer is one host of an object such as an Ingress, or a Pod.
type Consumer struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Listener  string `json:"listener,omitempty"`
	Host      string `json:"host"`
	// State is the worst of the endpoints'.
	State State `json:"state"`
	// Programmed is what ingress-gce's status says. No other controller tells.
	Programmed *bool `json:"programmed,omitempty"`
	// Nudged is set if the controller was asked to sync.
	Nudged    bool       `json:"nudged"`
	Endpoints []Endpoint `json:"endpoints"`
	// Obstacle says why Options.RestartStale would not replace a stale Pod, and what would.
	Obstacle string `json:"obstacle,omitempty"`
}

// Endpoint is what one address last showed for a host.
type Endpoint struct {
	Address string       `json:"address"`
	State   State        `json:"state"`
	Served  *Certificate `json:"served,omitempty"`
	// HeldBy are the other Secrets, as NAMESPACE/NAME, that hold a wrongly served certificate.
	HeldBy []string `json:"heldBy"`
	Reason string   `json:"reason,omitempty"`
	// Fault says why no certificate was shown: "no-connection", "no-answer", "not-tls", "closed",
	// "refused" or "forbidden".
	Fault probe.Fault `json:"fault,omitempty"`
	// StaleSeconds is the time since Secret.WrittenAt, for an endpoint that is Stale.
	StaleSeconds int64 `json:"staleSeconds,omitempty"`
}

// State compares what is served with what is stored.
type State string

const (
	// Unchecked is the state after a dry run, without waiting, or where no address is known.
	Unchecked State = "unchecked"
	// Current is the stored leaf with its intermediates.
	Current State = "current"
	// Stale is an earlier certificate for the same names, or the leaf with another chain.
	Stale State = "stale"
	// Default is the controller's fallback certificate.
	Default State = "default"
	// Other is any other certificate.
	Other State = "other"
	// Unreachable is no certificate at all.
	Unreachable State = "unreachable"
)

// Fails reports whether the endpoint was probed, and does not serve the certificate.
func (s State) Fails() bool { return s != Current && s != Unchecked }

// Workload holds the certificate or its key in its Pods.
type Workload struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Uses are among "api", "env", "subPath" and "volume".
	Uses   []workload.Use `json:"uses"`
	Action Action         `json:"action"`
	Reason string         `json:"reason"`
	// RolledOut says whether its Pods were replaced, if the run waited for that.
	RolledOut *bool `json:"rolledOut,omitempty"`
}

// Action is what became of a workload.
type Action string

const (
	// Restarted was rolled by this run.
	Restarted Action = "restarted"
	// NeedsRestart may still hold an earlier certificate.
	NeedsRestart Action = "needs-restart"
	// NoAction gets the certificate by other means, or was rolled for it before.
	NoAction Action = "none"
)

func describe(chain []*x509.Certificate) *Certificate {
	if len(chain) == 0 {
		return nil
	}
	leaf := chain[0]
	return &Certificate{
		Subject: bundle.Name(leaf.Subject), Names: allNames(leaf), Issuer: bundle.Name(leaf.Issuer),
		Serial: bundle.Serial(leaf), NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter,
		Key: material.DescribeKey(leaf.PublicKey), Fingerprint: material.Fingerprint(leaf),
		Intermediates: len(chain) - 1, Usages: bundle.Usages(leaf), URIs: texts(leaf.URIs),
	}
}
