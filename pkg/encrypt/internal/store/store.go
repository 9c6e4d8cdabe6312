// Package store is where the config is kept: in copies that we edit, or by a supervisor that we ask.
// It also gets each copy's server to load it.
package store

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/agefile"
	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/nodepod"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/cluster"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/location"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/progress"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/staticpod"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/supervisor"
)

// Auto, as the only location, finds every copy of the config from the cluster.
const Auto = "auto"

// Options say where the EncryptionConfiguration is kept.
type Options struct {
	// Locations is Auto alone, or has for each copy a path, or a node://, ssh://, secret://, command://, k3s://
	// or rke2:// address.
	Locations []string
	// Join has the file on each node that is about to join, which Enable gives the config.
	Join []string
	// Cluster holds the Secret of a secret:// location.
	Cluster   *rest.Config
	BackupDir string
	// BackupRecipients are age public keys to encrypt backups to, and Identities the files that open them.
	BackupRecipients, Identities []string
	// ReadCommand and WriteCommand reach a command:// location, through the shell.
	ReadCommand, WriteCommand string
	SSHSudo                   bool
	SupervisorTokenFile       string
	// NodeImage has a shell, for the Pods that reach node:// locations. Without one, the node's own is used.
	NodeImage string
	// NodeNamespace is where those Pods run: kube-system, unless it is given.
	NodeNamespace string
	// AllowManaged permits editing a file that another system is known to render.
	AllowManaged bool
}

// UsesNodes reports whether the locations may start Pods on the cluster's nodes.
func (o Options) UsesNodes() bool {
	return slices.ContainsFunc(o.Locations, func(l string) bool { return l == Auto || strings.HasPrefix(l, "node://") })
}

// Store has no copies and no supervisor if the run has no config.
type Store struct {
	options  Options
	servers  cluster.Options
	goal     rotation.Goal
	reporter *progress.Reporter
	// cluster is nil without the API.
	cluster *cluster.Cluster

	// auto is set if the cluster itself told where the config is.
	auto       bool
	copies     []*configCopy
	joining    []*configCopy
	supervisor *supervisor.Config
	// supervisorAt is the supervisor's address.
	supervisorAt string
	// pods is nil unless nodes may be reached. staticPods is what we do to the API servers ourselves.
	pods       *nodepod.Pods
	staticPods staticpod.Plan

	identities agefile.Identities
	given      agefile.Recipients
	recipients backups.Recipients
	keyCopy    keyCopy
}

// Open finds the locations, and reads none of them. api may be nil, and need not be connected.
func Open(
	ctx context.Context, options Options, servers cluster.Options, goal rotation.Goal,
	api *cluster.Cluster, reporter *progress.Reporter,
) (s *Store, err error) {
	s = &Store{options: options, servers: servers, goal: goal, cluster: api, reporter: reporter}
	if s.given, err = agefile.ParseRecipients("--backup-recipient", options.BackupRecipients); err != nil {
		return nil, err
	}
	if s.identities, err = agefile.ReadIdentities("--identity", options.Identities); err != nil {
		return nil, err
	}
	if err := s.findLocations(ctx); err != nil {
		return nil, err
	}
	for _, address := range s.options.Locations {
		if err := s.add(address); err != nil {
			return nil, err
		}
	}
	for _, address := range options.Join {
		if err := s.addJoining(address); err != nil {
			return nil, err
		}
	}
	s.planStaticPods(ctx)
	return s, nil
}

// findLocations replaces Auto with the locations that it stands for, and makes ready to reach nodes.
func (s *Store) findLocations(ctx context.Context) (err error) {
	options := &s.options
	s.auto = slices.Contains(options.Locations, Auto)
	switch {
	case s.auto && len(options.Locations) > 1:
		return errors.New("give --encryption-config auto alone: it finds every copy")
	case !options.UsesNodes() && options.NodeImage+options.NodeNamespace != "":
		return errors.New("--node-image and --node-namespace are for --encryption-config auto or node://")
	case !options.UsesNodes():
		return nil
	case s.cluster == nil:
		return WithoutAPI(errors.New("no cluster is configured"))
	}
	s.pods, err = nodepod.New(s.cluster.Config, nodepod.Options{
		Namespace: options.NodeNamespace, Image: options.NodeImage, Patience: s.goal.WaitTimeout,
		Warn: func(warning problem.Advice) { s.reporter.Warn(warning) },
	})
	if err != nil {
		return err
	}
	s.reporter.Start("Looking for the config")
	defer s.reporter.Pause()
	distribution := s.cluster.ObserveDistribution(ctx)
	if !s.auto {
		return nil
	}
	finding, err := distribution.Find()
	options.Locations = nil
	switch command := s.goal.Command; {
	case err != nil && command == rotation.Recover && !problem.IsRefusal(err):
		return WithoutAPI(err)
	case err != nil:
		return err
	case finding.Supervisor != "":
		address, err := supervisor.Locate(ctx, s.cluster.Clients, s.cluster.Config.Host)
		options.Locations = []string{address.String()}
		return err
	case !finding.Unconfigured || command == rotation.Enable:
		for _, found := range finding.Copies {
			options.Locations = append(options.Locations, found.Address())
		}
	case command == rotation.Recover:
		return problem.Refusef("no API server has --encryption-provider-config, " +
			"so they cannot tell where the config is").
			With(distribution.LostFlag()).
			Hintf("or give the file as --encryption-config node://NODE/PATH, once for each node")
	case command != "":
		return distribution.RefuseUnencrypted()
	}
	return nil
}

// WithoutAPI adds how to name a config that cannot be reached through the cluster.
func WithoutAPI(err error) error {
	return problem.Failf("%w", err).
		Hintf("without the API, give --encryption-config as a path on this machine, or as ssh://HOST/PATH")
}

func (s *Store) add(address string) error {
	o := s.options
	at, supervised, err := supervisor.ParseAddress(address)
	switch {
	case err != nil, slices.ContainsFunc(s.copies, func(c *configCopy) bool { return c.String() == address }):
		return err
	case supervised:
		return s.addSupervisor(at)
	}
	options := location.Options{
		BackupDir: o.BackupDir, SSHSudo: o.SSHSudo, NodePods: s.pods, Hosting: cluster.ForControl(o.Cluster),
		Commands: location.Commands{Read: o.ReadCommand, Write: o.WriteCommand},
	}
	if s.cluster != nil {
		options.Encrypted = cluster.ForControl(s.cluster.Config)
	}
	l, err := location.Parse(address, options)
	if err == nil {
		s.copies = append(s.copies, &configCopy{Location: l, Traits: location.TraitsOf(l)})
	}
	return err
}

// KeptBy ends a backup that is not needed: the program keeps the keys in its datastore, and so in each snapshot.
type KeptBy struct{ Program string }

func (k KeptBy) Error() string { return k.Program + " keeps the keys in its datastore" }

func (s *Store) addSupervisor(at supervisor.Address) error {
	switch command := s.goal.Command; {
	case len(s.options.Locations) > 1:
		return errors.New("give a k3s:// or rke2:// location alone: one server passes the config on to the others")
	case command == rotation.Backup:
		return KeptBy{Program: string(at.Program)}
	case s.given != nil:
		return errors.New("--backup-recipient is of no use under k3s or RKE2, which do not hand out their keys")
	case s.cluster == nil, command != "" && !s.goal.Rotates():
		return problem.Refusef("k3s and RKE2 do not hand out their keys, and keep them in their own snapshots").
			Hintf("to restore one, use their --cluster-reset-restore-path with the server token of its time")
	case s.options.BackupDir != "":
		s.reporter.Warnf("--backup-dir stays empty: %s does not hand out its keys", at.Program)
	}
	s.supervisorAt, s.supervisor = at.String(), supervisor.NewConfig(at, supervisor.Run{
		Goal: s.goal, Cluster: s.cluster.Config, Clients: s.cluster.Clients, TokenFile: s.options.SupervisorTokenFile,
		Ignore: s.servers.Ignore, CanRestart: s.servers.ReloadCommand != "",
		Now: s.cluster.Now, Journal: s.cluster.Journal, Survey: s.cluster.Survey, Progress: s.reporter.Count,
	})
	return nil
}

// Close removes the run's Pods.
func (s *Store) Close(ctx context.Context) {
	if s.pods == nil {
		return
	}
	if err := s.pods.Close(ctx); err != nil {
		s.reporter.Warnf("%v", err)
	}
}

// HasConfig is false if no location was given or found.
func (s *Store) HasConfig() bool { return len(s.options.Locations) > 0 }

// Supervisor is the address of the k3s or RKE2 server that keeps the config, if one does.
func (s *Store) Supervisor() string { return s.supervisorAt }

// Identities open encrypted backups.
func (s *Store) Identities() agefile.Identities { return s.identities }

// Traits say what the locations mean for a run.
func (s *Store) Traits() rotation.Traits {
	t := rotation.Traits{
		Supervised: s.supervisor != nil,
		SharedCopy: len(s.copies) > 0 &&
			!slices.ContainsFunc(s.copies, func(c *configCopy) bool { return !c.Shared }),
		CanReload:           s.servers.ReloadCommand != "" || s.staticPods.CanReload(),
		FoundThroughServers: s.auto || s.staticPods.CoversAll(),
		EditsManifests:      s.staticPods.Configures() || s.staticPods.Records(),
		SharedFolder:        s.options.BackupDir != "",
	}
	if s.cluster != nil {
		t.Address = s.cluster.Config.Host
	}
	return t
}

// HostingPods lists the Pods beside the config's Secret. It is nil unless the control plane is hosted.
func (s *Store) HostingPods() apiservers.HostingPods {
	if !s.Traits().SharedCopy {
		return nil
	}
	return func(ctx context.Context) (names []string) {
		namespace, _, _ := strings.Cut(s.copies[0].Path(), "/")
		hosting, err := kube.New(cluster.ForControl(s.options.Cluster))
		if err != nil {
			return nil
		}
		pods, err := hosting.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("pods")).Namespace(namespace).
			List(ctx, metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"})
		for i := 0; err == nil && i < len(pods.Items); i++ {
			names = append(names, pods.Items[i].Name)
		}
		return names
	}
}

// Editor says what an edit leads to.
func (s *Store) Editor(goal rotation.Goal) rotation.Editor {
	if s.supervisor != nil {
		return s.supervisor.Predict
	}
	asJSON := slices.ContainsFunc(s.copies, func(c *configCopy) bool { return strings.HasSuffix(c.String(), ".json") })
	return rotation.FileEditor(goal, asJSON, func(layout config.Layout) config.Mint {
		mint := config.NewMint(s.cluster.Now(), layout)
		if slices.ContainsFunc(s.copies, func(c *configCopy) bool { return c.observed().KeepsKeysAsText() }) {
			return mint.With("", config.TextSecret())
		}
		return mint
	})
}

// Observe fills in the copies. Unless told to reread, it may return what it read last.
func (s *Store) Observe(ctx context.Context, reread bool, into *rotation.Observation) error {
	if s.supervisor == nil {
		return s.observeCopies(ctx, reread, into)
	}
	err := s.supervisor.Observe(ctx, reread, into)
	if err == nil && s.goal.Edits() {
		into.Uneditable = s.supervisor.CheckEditable()
	}
	return err
}

// Write gives the copies a changed config. objects is how many the supervisor will go through.
func (s *Store) Write(
	ctx context.Context, facts rotation.Facts, w rotation.Write,
) (outcome rotation.Outcome, err error) {
	renew := func() error { return s.cluster.Renew(ctx, w.Journal, facts.Restores) }
	if w.Change.Edit.Kind == rotation.PromoteFirstKey {
		if err := s.RecordForKubeadm(ctx); err != nil {
			return outcome, err
		}
	}
	if s.supervisor == nil {
		return s.writeCopies(ctx, facts, w.Change, renew)
	}
	secrets := 0
	if rewrite := facts.Run.Rewrite; rewrite != nil {
		secrets = rewrite.Listed
	}
	if outcome.Written, err = s.supervisor.Apply(ctx, w.Change, secrets, renew); err == nil {
		for _, warning := range s.supervisor.LeftOver() {
			s.reporter.Warnf("%s", warning)
		}
	}
	return outcome, err
}
