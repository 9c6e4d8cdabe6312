// Package kops compares a kOps cluster's CA as Terraform declares it, as the state
// store has it and as the running cluster uses it.
package kops

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/encryptionconfig"
	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

// Options name at least one of a store and a Terraform document.
type Options struct {
	// StateDir is a local copy of one cluster's folder in the state store.
	StateDir string
	// Terraform is the output of terraform show -json, for a plan or a state.
	Terraform *manifest.File
	// ClusterName chooses among several kops_cluster resources.
	ClusterName   string
	ExpiresWithin time.Duration
}

// comparison holds the sides that the user gave; the others are nil.
type comparison struct {
	keycheck.Checker
	stored *keyset
	live   *liveCA
}

// Check returns what it checked. With nil clients, no live cluster is compared.
func Check(
	ctx context.Context, checker keycheck.Checker, clients *kube.Clients, o Options,
) (checked []string, err error) {
	c, name := comparison{Checker: checker}, o.ClusterName
	var state *store
	if o.StateDir != "" {
		state, err = readStore(o.StateDir)
		if err != nil {
			return nil, err
		}
		if name != "" && state.name() != "" && name != state.name() {
			return nil, problem.Failf("%s is the store of cluster %s, not %s", o.StateDir, state.name(), name)
		}
		name, c.stored = cmp.Or(name, state.name()), state.keysets[clusterCA]
	}
	var compared, others []resource
	var unreadable error
	if o.Terraform != nil {
		others, unreadable = readTerraform(*o.Terraform)
	}
	switch {
	case o.Terraform != nil && unreadable == nil:
		compared, others, err = selectResources(others, name, state != nil || clients != nil)
		if err != nil {
			return nil, fmt.Errorf("%s %w", o.Terraform.Name, err)
		}
	case state == nil:
		return nil, unreadable
	case state.onlyUnreadable() != nil:
		return nil, errors.Join(state.onlyUnreadable(), unreadable)
	case unreadable != nil:
		c.Unreadable(o.Terraform.Name, unreadable)
	}
	if clients != nil {
		c.live, err = readLiveCA(ctx, clients)
		if err != nil {
			return nil, err
		}
	}
	if state != nil {
		findings := c.Record(func() { err = c.checkStore(state) })
		if err != nil {
			return nil, err
		}
		if len(state.keysets) == 0 && len(compared) == 0 && !finding.HasError(findings) {
			c.Errorf(finding.NothingChecked, state.place("pki"), "there is no key in this copy, so none was checked").
				Fixf("copy the cluster's whole folder; a new cluster has keys only after its first update")
			return []string{}, nil
		}
		checked = append(checked, o.StateDir)
	}
	check := func(against comparison, resources []resource) {
		for _, r := range resources {
			against.checkResource(r, finding.Place{Object: r.address, File: o.Terraform.Name})
			checked = append(checked, r.address)
		}
	}
	check(c, compared)
	if o.ClusterName == "" {
		// The store picked its own cluster, but the apply changes the others too.
		check(comparison{Checker: checker}, others)
	}
	return checked, nil
}

// selectResources parts those that may be the named cluster from the others. Without a name,
// there must be a single one if it is to be compared with one cluster.
func selectResources(all []resource, name string, single bool) (named, others []resource, err error) {
	for _, r := range all {
		if name == "" || r.name == name || r.undecided {
			named = append(named, r)
		} else {
			others = append(others, r)
		}
	}
	switch {
	case len(all) == 0:
		return nil, nil, errors.New("has no kops_cluster resource")
	case len(named) == 0:
		return nil, nil, fmt.Errorf("has no kops_cluster named %s", name)
	case len(named) > 1 && single && name == "":
		return nil, nil, problem.Failf("has %d kops_cluster resources", len(named)).
			Hintf("choose the one to compare with --cluster-name")
	}
	return named, others, nil
}

func (c comparison) checkStore(s *store) error {
	for _, file := range slices.Sorted(maps.Keys(s.unreadable)) {
		c.Unreadable(file, s.unreadable[file]).
			Fixf("copy it again; if the bucket's is damaged too, restore an earlier version")
	}
	if config := s.place("config"); !s.config.Exists() && s.unreadable[config.File] == nil {
		c.Errorf(finding.FileMissing, config,
			"the copy is cut short: it lacks the cluster's spec, which says what keys and secrets it needs").
			Fixf("copy the cluster's whole folder")
	}
	if s.updated && s.has("instancegroup") && len(s.nodeup) == 0 {
		c.Errorf(finding.FileMissing, s.place("igconfig"),
			"the copy is cut short: it lacks the instance groups' configs, which say what nodes trust").
			Fixf("copy the cluster's whole folder")
	}
	for _, name := range slices.Sorted(maps.Keys(s.keysets)) {
		s.keysets[name].check(c.Checker, name)
	}
	expected := slices.Concat(slices.Collect(maps.Keys(s.named)), s.lacking)
	if c.live != nil || s.updated || len(expected)+len(s.keysets)+len(s.leftovers) > 0 {
		expected = append(expected, clusterCA)
	}
	if c.live != nil || s.updated {
		expected = append(expected, s.defaultKeysets()...)
	}
	switch {
	case len(s.keysets) == 0 && s.relocated("keyStore", "pki"):
		c.Unverifiedf(finding.KopsStoreElsewhere, s.place("pki"),
			"spec.keyStore keeps the keys elsewhere, so they were not checked").
			Fix = copyAdvice(s.config.Text("spec", "keyStore"), s.place("pki").File)
		expected = nil
	case len(expected) == 0:
		c.Infof(finding.WillBeGenerated, s.place("pki"), "the store has no keys yet; kops update will generate them")
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(expected))) {
		if s.keysets[name] == nil {
			c.Errorf(finding.KopsKeyset, s.place("pki", "private", name, "keyset.yaml"),
				"keyset %s is missing from a store that is in use; kOps reads only this file, and kops update would "+
					"generate a key that no node trusts", name).
				Fixf("make sure that the copy is whole; if it is, " + fixRestore)
		}
	}
	if len(s.leftovers) > 0 {
		c.Uncheckedf(s.place("pki", "private"),
			"these keysets are left from an older kOps, and were not checked: %s", strings.Join(s.leftovers, ", "))
	}
	c.compareStoredWithLive()
	s.checkNodeup(c.Checker)
	return s.checkSecrets(c.Checker)
}

func (c comparison) storedCA() *x509.Certificate {
	if c.stored == nil || c.stored.primary == nil {
		return nil
	}
	return c.stored.primary.certificate
}

func (c comparison) compareStoredWithLive() {
	if c.live == nil || c.storedCA() == nil {
		return
	}
	inUse := func(p *keypair) bool { return c.live.uses(p.certificate) }
	candidates := slices.Concat([]*keypair{c.stored.primary}, c.stored.trusted(), c.stored.pairs)
	switch i := slices.IndexFunc(candidates, inUse); {
	case i < 0:
		c.Errorf(finding.KopsDrifted, c.stored.place,
			"the live cluster's CA (%s) is not in the store, whose primary is %s; new nodes will not be able to join",
			c.live, keycheck.Describe(c.storedCA())).
			Fixf("if --context names the right cluster, restore the keyset from an earlier version in the bucket " +
				"before any node is replaced")
	case candidates[i].distrusted:
		c.Errorf(finding.KopsDrifted, c.stored.place,
			"the live cluster still runs on key %s, which the store distrusts", candidates[i].id).
			Fixf("trust it again, and roll the cluster before you distrust it").
			Run(c.stored.command("trust", candidates[i].id))
	case i == 0:
		c.Infof(finding.KopsLive, c.stored.place,
			"the live cluster runs on the stored primary (%s)", keycheck.Describe(c.storedCA()))
	default:
		c.Infof(finding.KopsRotating, c.stored.place,
			"the live cluster runs on key %s, which is trusted but is not the primary", candidates[i].id).
			Run(c.stored.store.rollOut())
	}
}

// nodeupConfig is what the last kops update wrote for one instance group.
type nodeupConfig struct {
	manifest.Value
	place finding.Place
}

func (s *store) readNodeupConfigs() error {
	paths, err := fs.Glob(os.DirFS(s.dir), "igconfig/*/*/nodeupconfig.yaml")
	if err != nil {
		return err
	}
	for _, path := range paths {
		document, err := s.document(path)
		if err != nil {
			return err
		}
		if document.Exists() && document.Get("CAs").IsEmpty() && document.Get("KeypairIDs").IsEmpty() {
			s.unreadable[s.place(path).File] = problem.Failf("it names no CA and no key, so it is cut short")
		}
		s.nodeup = append(s.nodeup, nodeupConfig{document, s.place(path)})
		for _, field := range []string{"KeypairIDs", "CAs"} {
			for name := range document.Fields(field) {
				s.named[name] = true
			}
		}
	}
	return nil
}

// checkNodeup compares the keysets with what nodes trust, and with the ids that they ask for when they boot.
func (s *store) checkNodeup(checker keycheck.Checker) {
	for _, config := range s.nodeup {
		promotedEarly := map[string]bool{}
		for name, bundle := range config.Fields("CAs") {
			promotedEarly[name] = s.checkTrust(checker, name,
				&keycheck.Item{Place: config.place, Name: "the bundle for " + name, Data: []byte(bundle.Text())})
		}
		for name, id := range config.Fields("KeypairIDs") {
			switch keys := s.keysets[name]; {
			case keys == nil || keys.primary == nil || keys.primary.id == id.Text():
			case !slices.ContainsFunc(keys.pairs, func(p *keypair) bool { return p.id == id.Text() }):
				checker.Errorf(finding.KopsKeyset, config.place,
					"these nodes ask for key %s of %s, which the keyset no longer has, so a new one cannot boot",
					id.Text(), name).
					Fixf("%s; only if that key was dropped on purpose", fixRestore).Run(s.rollOut())
			case !promotedEarly[name]:
				checker.Warnf(finding.KopsUpdatePending, config.place,
					"these nodes get key %s of %s, but its primary is %s", id.Text(), name, keys.primary.id).
					Run(s.rollOut())
			}
		}
	}
}

// checkTrust reports whether the primary was promoted before these nodes were given it to trust.
func (s *store) checkTrust(checker keycheck.Checker, name string, bundle *keycheck.Item) (promotedEarly bool) {
	keys := s.keysets[name]
	if keys == nil || keys.primary == nil || keys.primary.certificate == nil {
		return false // The keyset has a finding of its own.
	}
	trusted := checker.Certificates(bundle)
	if trusted == nil || trusted.HasKeyOf(keys.primary.certificate) {
		return false
	}
	i := slices.IndexFunc(keys.pairs, func(p *keypair) bool {
		return p.certificate != nil && trusted.HasKeyOf(p.certificate)
	})
	if i < 0 {
		checker.Errorf(finding.KopsKeyset, bundle.Place,
			"these nodes trust a CA (%s) that keyset %s no longer has", keycheck.Describe(trusted[0]), name).
			Fixf("%s; only if the CA was replaced on purpose", fixRestore).Run(s.rollOut())
		return false
	}
	back := keys.command("promote", keys.pairs[i].id)
	if keys.pairs[i].distrusted {
		back = keys.command("trust", keys.pairs[i].id).And(back)
	}
	checker.Warnf(finding.KopsUpdatePending, bundle.Place,
		"these nodes do not trust key %s of %s, which is its primary", keys.primary.id, name).
		Fixf("before you promote %s again, go back to the key that they trust, and hand out both", keys.primary.id).
		Run(back.And(s.rollOut()))
	return true
}

// checkSecrets checks the two secrets that have a format.
func (s *store) checkSecrets(checker keycheck.Checker) error {
	if s.relocated("secretStore", "secrets") {
		checker.Unverifiedf(finding.KopsStoreElsewhere, s.place("secrets"),
			"spec.secretStore keeps the secrets elsewhere, so only those in this copy were checked").
			Fix = copyAdvice(s.config.Text("spec", "secretStore"), s.place("secrets").File)
	}
	data, _, err := s.secret(checker, "dockerconfig")
	if err != nil {
		return err
	}
	if data != nil && !json.Valid(data) {
		checker.Errorf(finding.KopsSecret, s.place("secrets", "dockerconfig"), "it does not hold JSON").
			Run(s.kops("create", "secret", "dockerconfig", "-f", "config.json", "--force"))
	}
	data, exists, err := s.secret(checker, "encryptionconfig")
	if err != nil {
		return err
	}
	place, enabled := s.place("secrets", "encryptionconfig"), s.config.Text("spec", "encryptionConfig") == "true"
	fix := problem.Advise("with a FILE that keeps every key that Secrets were stored with",
		s.kops("create", "secret", "encryptionconfig", "-f", "FILE", "--force"))
	if data == nil {
		if enabled && !exists && !s.relocated("secretStore", "secrets") {
			checker.Errorf(finding.KopsSecret, place,
				"spec.encryptionConfig is true but there is no such secret, so kops update fails").Fix = fix
		}
		return nil
	}
	if _, err := encryptionconfig.Decode(data); err != nil {
		checker.Errorf(finding.KopsSecret, place, "it is not a valid EncryptionConfiguration: %v", err).Fix = fix
	} else if !enabled && s.config.Exists() {
		checker.Warnf(finding.KopsSecret, place,
			"it is not used, and Secrets are not encrypted with it: spec.encryptionConfig is not true").
			Fixf("set spec.encryptionConfig to true").Run(s.kops("edit", "cluster"))
	}
	return nil
}

// secret returns no data for one that is absent, or that it has reported.
func (s *store) secret(checker keycheck.Checker, name string) (data []byte, exists bool, err error) {
	file, err := s.read("secrets", name)
	if file == nil || err != nil {
		return nil, false, err
	}
	var stored struct{ Data []byte }
	if json.Unmarshal(file.Data, &stored) != nil || stored.Data == nil {
		checker.Errorf(finding.KopsSecret, s.place("secrets", name), `it is not in kOps's form, {"Data":"<base64>"}`).
			Run(s.kops("create", "secret", name, "-f", "FILE", "--force"))
	}
	return stored.Data, true, nil
}
