// Package encrypt rotates a cluster's encryption-at-rest key.
//
// Prepare, Rotate and Reencrypt are the three steps, and RotateKeys runs them all. Each
// works out where things stand from the config and the cluster, asks the API servers what
// they loaded, and refuses what it cannot prove safe. Any of them can be killed and run again.
//
// Zero Options work, but do not wait for the servers; DefaultOptions are the command line's.
// Every step returns a Report, also when it fails.
package encrypt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/cluster"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/etcdcount"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/objects"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/progress"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/store"
)

// Auto, as the only location, finds every copy of the config from the cluster.
const Auto = store.Auto

// The parts of Options.
type (
	// ConfigOptions say where the EncryptionConfiguration is kept.
	ConfigOptions = store.Options
	// ServerOptions say how to find the API servers and get them to load a config.
	ServerOptions = cluster.Options
	// PassOptions tune the rewrite.
	PassOptions = objects.Options
	// EtcdOptions say how to reach etcd. The paths are of PEM files.
	EtcdOptions = etcdcount.Options
	// Observer hears how a command is going.
	Observer = progress.Observer
)

// Options are for all commands; each ignores those that do not concern it.
type Options struct {
	Config  ConfigOptions
	Servers ServerOptions
	Pass    PassOptions
	Etcd    EtcdOptions
	// Provider is the new key's for Prepare and Enable. For Rotate it tells apart keys of one name.
	Provider Provider
	// Key is the one that Rotate promotes in place of the prepared one.
	Key    string
	NewKey NewKeyOptions
	// MinKeyAge keeps RotateKeys from replacing a young key.
	MinKeyAge time.Duration
	DryRun    bool
	// Version is the calling program's, for the record.
	Version string
	// Confirm is asked before a Pod is started, before anything is deleted or decrypted, and before a config that
	// was found by itself is changed. Its error stops the run.
	Confirm  func(ctx context.Context, question string) error
	Observer Observer
}

// NewKeyOptions replace the generated name and the random bytes of a new key.
type NewKeyOptions struct {
	// Name is the one to end on. If the old key has it, RotateKeys goes through a generated one first.
	Name string
	// Data is the key, raw or in base64.
	Data []byte
}

// DefaultOptions are those of the command line.
func DefaultOptions() Options {
	return Options{
		Servers:   ServerOptions{Wait: true, WaitTimeout: 3 * time.Minute},
		Pass:      PassOptions{ChunkSize: 500, Concurrency: 128},
		Etcd:      EtcdOptions{Prefix: "/registry"},
		MinKeyAge: time.Hour,
	}
}

func (o Options) withDefaults() Options {
	const withoutLimit = 100 * 365 * 24 * time.Hour
	defaults := DefaultOptions()
	o.Pass.Concurrency = cmp.Or(o.Pass.Concurrency, defaults.Pass.Concurrency)
	o.Etcd.Prefix = cmp.Or(o.Etcd.Prefix, defaults.Etcd.Prefix)
	o.Servers.WaitTimeout = cmp.Or(o.Servers.WaitTimeout, withoutLimit)
	return o
}

// goal is the options as the decisions see them.
func (o Options) goal(command Command) (rotation.Goal, error) {
	secret, err := config.DecodeKey(o.NewKey.Data)
	return rotation.Goal{
		Command:        command,
		DryRun:         o.DryRun,
		Provider:       o.Provider,
		Promote:        o.Key,
		NewKeyName:     o.NewKey.Name,
		NewKeySecret:   secret,
		MinKeyAge:      o.MinKeyAge,
		ResourcesGiven: len(o.Pass.Resources) > 0,
		KeepOldKeys:    o.Pass.KeepOldKeys,
		Narrowed:       o.Pass.Namespace+o.Pass.Selector != "",
		RewriteAll:     o.Pass.RewriteAll,
		SkipReadBack:   o.Pass.SkipReadBack,
		HasEtcd:        len(o.Etcd.Endpoints) > 0,
		AllowUnserved:  o.Pass.AllowUnserved,
		AllowManaged:   o.Config.AllowManaged,
		AssumeLoaded:   o.Servers.AssumeLoaded,
		Wait:           o.Servers.Wait,
		WaitTimeout:    o.Servers.WaitTimeout,
	}, cmp.Or(o.validate(), err)
}

const (
	maxConcurrency = 4096
	maxChunkSize   = 100_000
)

func (o Options) validate() error {
	if _, err := labels.Parse(o.Pass.Selector); err != nil {
		return fmt.Errorf("--selector: %w", err)
	}
	for _, address := range o.Servers.URLs {
		if parsed, err := url.Parse(address); err != nil || parsed.Scheme != "https" || parsed.Host == "" {
			return fmt.Errorf("--apiserver %q is not of the form https://host:port", address)
		}
	}
	hasVault := slices.ContainsFunc(o.Config.Locations,
		func(l string) bool { return strings.HasPrefix(l, "command://") })
	switch {
	case o.Provider != "" && !o.Provider.IsLocal():
		return fmt.Errorf("--provider %q is not aescbc, aesgcm or secretbox", o.Provider)
	case o.NewKey.Name != "" && !config.ValidKeyName(o.NewKey.Name):
		// The name is left out, in case a key's bytes were passed for it.
		return errors.New("--key-name takes up to 63 letters, digits, dots, dashes and underscores, " +
			"and not identity, unknown or a generated name")
	case o.Config.ReadCommand+o.Config.WriteCommand != "" && !hasVault:
		return errors.New("--read-command and --write-command are for --encryption-config command://NAME")
	case o.Pass.Namespace != "" && validation.IsDNS1123Label(o.Pass.Namespace) != nil:
		return fmt.Errorf("%q is not the name of a namespace", o.Pass.Namespace)
	case o.Pass.Concurrency < 1 || o.Pass.Concurrency > maxConcurrency:
		return fmt.Errorf("--concurrency must be from 1 to %d", maxConcurrency)
	case o.Pass.ChunkSize < 0 || o.Pass.ChunkSize > maxChunkSize:
		return fmt.Errorf("--chunk-size must be from 0 to %d", maxChunkSize)
	case o.Pass.QPS < 0 || o.MinKeyAge < 0 || o.Servers.WaitTimeout < 0:
		return errors.New("--qps, --min-key-age and --wait-timeout cannot be negative")
	case len(o.Etcd.Endpoints) == 0 && o.Etcd.CACert+o.Etcd.Cert+o.Etcd.Key != "":
		return errors.New("etcd's credentials were given without --etcd-endpoints")
	}
	return nil
}
