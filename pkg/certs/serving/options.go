// Package serving takes a certificate through three stages: stored in a Secret,
// programmed into the load balancers that use it, and served to clients. Sync does that
// and proves the last by handshakes; Check only looks.
//
// A run is a line of values. observe gives an inventory, newPlan and guard decide, store and
// program write, look returns what handshakes showed, and verdict makes the report of that.
// Only the methods of session do any I/O.
package serving

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/agefile"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/bundle"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
)

// File is an input in any format: PEM, DER, PKCS#7, PKCS#12, or a Secret in YAML or JSON.
type File struct {
	// Name is how errors refer to it.
	Name string
	Data []byte
}

// Options are those of Sync and Check. With neither Files nor From, the Secret is left as it is.
type Options struct {
	// Secret is in "default" if it has no namespace. For Check, one without a name stands for
	// every TLS Secret in its namespace, and without a namespace too for all in the cluster.
	Secret types.NamespacedName

	// Files hold the certificate, its intermediates and its key. If they hold no key, the
	// Secret's own is kept.
	Files      []File
	Passphrase []byte
	// From is a Secret to take the certificate and key from, instead of Files.
	From types.NamespacedName
	// Roots, if it has data, holds the private roots that the chain must lead to. An audit of
	// many Secrets takes them beside the system's.
	Roots File

	Create        bool
	AllowHostLoss bool
	UpdateCopies  bool
	Restart       bool
	DryRun        bool
	// RestartStale rolls the workloads whose Pods are seen to go on serving an old certificate.
	RestartStale bool
	// AllowUnusable accepts a certificate without a SAN or serverAuth, or with a short RSA key.
	AllowUnusable bool
	// UpdateCABundles adds the new root to the caBundles that would not trust the certificate.
	UpdateCABundles bool
	// SkipRollback leaves a certificate in place although it broke an endpoint.
	SkipRollback bool

	// ConfirmCopies is asked, before any write, about copies that UpdateCopies knows only by
	// their issuer and names. An error stops the run, and so does a nil function.
	ConfirmCopies func([]Secret) error
	// Backup is a new file for the Secrets that are replaced, encrypted to BackupRecipients,
	// which are age public keys.
	Backup           string
	BackupRecipients []string

	// Addresses, as HOST:PORT, replace those of every consumer but Pods. If no consumer has
	// hosts, they are probed for the certificate's names.
	Addresses []string
	// SkipWait ends the run before any handshake.
	SkipWait bool
	// WaitTimeout of zero waits without limit.
	WaitTimeout time.Duration

	// Selector narrows an audit to the Secrets with these labels.
	Selector string
	// SkipProbe has Check judge only what is stored.
	SkipProbe bool
	// MinValidity has Check make a problem of a certificate that expires sooner.
	MinValidity time.Duration

	Observer Observer

	check bool
}

// CheckOptions are Options without those that write or wait.
type CheckOptions = Options

func (o Options) hasInput() bool { return len(o.Files) > 0 || o.From.Name != "" }
func (o Options) isAudit() bool  { return o.Secret.Name == "" }
func (o Options) waits() bool    { return !o.check && !o.DryRun && !o.SkipWait }
func (o Options) restarts() bool { return o.Restart || o.RestartStale }

// scope is the namespace of every Secret that a run may cover, or "" for all.
func (o Options) scope() string {
	if o.UpdateCopies {
		return ""
	}
	return o.Secret.Namespace
}

// Observer follows a run. Any of its functions may be nil, and no two run at once.
type Observer struct {
	// Stored is called when the Secrets are written, and Programmed when their consumers
	// have been told, each with the report so far. A renewal by someone else during the
	// wait starts the run, and these calls, again.
	Stored, Programmed func(Report)
	// Warning is called once with each warning, as soon as it is known.
	Warning func(problem.Advice)
	// Probing is called with the number of consumers' hosts that are settled, and of all.
	Probing func(done, total int)
	// Waiting is called with what Sync waits for, whenever that may have changed.
	Waiting func(what string)
}

// input is what the user's files hold. It is read before the cluster is.
type input struct {
	bundle.Contents
	roots []*x509.Certificate
	// saved is the Secret that a file held.
	saved *store.Secret
	// restores are the Secrets of a backup of ours. A rollback changes no others.
	restores   []types.NamespacedName
	recipients agefile.Recipients
}

func readInput(o Options) (in input, err error) {
	switch _, err := labels.Parse(o.Selector); {
	case err != nil:
		return in, problem.Failf("--selector: %w", err)
	case o.check && (o.hasInput() || o.restarts() || o.UpdateCopies || o.UpdateCABundles || o.Backup != ""):
		return in, problem.Failf("a check writes nothing")
	case !o.check && o.isAudit():
		return in, problem.Failf("no Secret is named")
	case o.RestartStale && o.SkipWait:
		return in, problem.Failf("stale Pods cannot be found without waiting")
	case len(o.Files) > 0 && o.From.Name != "":
		return in, problem.Failf("the certificate comes from files or from a Secret, not both")
	case (o.Backup == "") != (len(o.BackupRecipients) == 0):
		return in, problem.Failf("--backup and --backup-recipient go together").
			Hintf("a backup is always encrypted; age-keygen makes a key")
	}
	for _, file := range o.Files {
		if err := in.read(file, o); err != nil {
			return in, err
		}
	}
	if o.Roots.Name != "" || o.Roots.Data != nil {
		var roots bundle.Contents
		err := add(&roots, o.Roots, nil)
		if in.roots = roots.Certificates; err != nil || len(in.roots) == 0 {
			return in, cmp.Or[error](err, problem.Failf("%s holds no certificate", o.Roots.Name))
		}
	}
	in.recipients, err = agefile.ParseRecipients("--backup-recipient", o.BackupRecipients)
	return in, err
}

func (in *input) read(file File, o Options) error {
	if !store.IsSaved(file.Data) {
		return add(&in.Contents, file, o.Passphrase)
	}
	saved, err := store.ParseSaved(file.Data, o.Secret)
	if err != nil {
		return problem.Failf("%s %w", file.Name, err)
	}
	in.restores = saved.BackedUp
	return in.take(saved.Secret, "the Secret in "+file.Name, o.Passphrase)
}

func (in *input) take(secret store.Secret, name string, passphrase []byte) error {
	in.saved = &secret
	err := add(&in.Contents, File{secret.CertKey + " of " + name, secret.Data[secret.CertKey]}, passphrase)
	if err != nil || secret.PublicOnly {
		return err
	}
	return add(&in.Contents, File{Name: secret.KeyKey + " of " + name, Data: secret.Data[secret.KeyKey]}, passphrase)
}

func add(contents *bundle.Contents, file File, passphrase []byte) error {
	err := contents.Add(file.Data, passphrase)
	switch {
	case errors.Is(err, bundle.ErrNoPassphrase):
		return problem.Failf("%s %w", file.Name, err).
			Hintf("pass --passphrase-file, with the passphrase on its first line")
	case errors.Is(err, bundle.ErrWrongPassphrase) && len(bytes.TrimSpace(passphrase)) < len(passphrase):
		return problem.Failf("%s %w", file.Name, err).
			Hintf("the passphrase starts or ends with white space, which counts")
	case err != nil:
		return problem.Failf("%s %w", file.Name, err)
	}
	return nil
}

// assemble makes of the input what will be stored in the named Secret.
func (in input) assemble(named store.Secret, now time.Time) (bundle.Bundle, error) {
	// The chain that is replaced can supply a root, but says nothing of another CA's certificate.
	issuers := filter(named.Chain, func(ca *x509.Certificate) bool {
		signed := func(c *x509.Certificate) bool { return bundle.IssuedBy(chain{ca}, c) }
		return slices.ContainsFunc(in.Certificates, signed)
	})
	trust := bundle.Trust{Only: in.roots, Also: slices.Concat(named.Authorities, issuers)}
	if in.saved != nil {
		// What a Secret held is judged as the audit would judge it there.
		trust.UnknownRoot, trust.Also = true, append(trust.Also, authorities(*in.saved)...)
	}
	if len(in.Keys) == 0 {
		key, err := named.Key()
		matches := func(c *x509.Certificate) bool { return material.Matches(key, c) }
		if err != nil || !slices.ContainsFunc(in.Certificates, matches) {
			return bundle.Bundle{}, problem.Refusef(
				"the input holds no private key, and the key in Secret %s does not match the certificate", named.Ref()).
				Hintf("pass the certificate's key with --key")
		}
		in.Keys = append(in.Keys, key)
	}
	return in.Assemble(trust, now)
}

// authorities returns the roots that a Secret vouches for: in ca.crt, or after its leaf.
func authorities(secret store.Secret) []*x509.Certificate {
	return slices.Concat(secret.Authorities, secret.Chain)
}
