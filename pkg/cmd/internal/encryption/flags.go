package encryption

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/fleet"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt"
)

// The headings that the commands on encryption share.
const (
	NewKey  cli.Heading = "The new key"
	Rewrite cli.Heading = "The rewrite"
	Backups cli.Heading = "Backups of the config"
	Reach   cli.Heading = "Reaching the config"
	Servers cli.Heading = "The API servers"
	Etcd    cli.Heading = "Reading etcd directly"
)

// Flags are those that the commands on encryption choose from.
type Flags struct {
	// Options holds the flags' values. A job runs with the copy that Complete returns.
	Options encrypt.Options

	command       *cli.Command
	configContext string
	keyFile       string
}

// NewFlags defines --encryption-config, --yes and -o. Without is what happens when no location is given.
func NewFlags(c *cli.Command, without string) *Flags {
	f := &Flags{Options: encrypt.DefaultOptions(), command: c}
	c.Flags(cli.Everyday, cli.Carried, cli.ManyClusters).
		StringArrayVar(&f.Options.Config.Locations, "encryption-config", nil,
			"The `LOCATION` of the API servers' config, once for each copy: a path, node://NODE/PATH, ssh://HOST/PATH, "+
				"secret://NAMESPACE/NAME/KEY, command://NAME, k3s://HOST or rke2://HOST. "+
				"auto finds them all, and may start Pods on the nodes ("+without+")")
	c.YesFlag(cli.Everyday, "Do not ask")
	c.OutputFlag(cli.Everyday)
	return f
}

// AddReach defines the flags that say how to get at the config and the API servers.
func (f *Flags) AddReach() {
	c, o := f.command, &f.Options
	NodeFlags(c, Reach, &o.Config.NodeImage, &o.Config.NodeNamespace)
	flags := c.Flags(Reach, cli.Carried)
	flags.BoolVar(&o.Config.SSHSudo, "ssh-sudo", false, "Use sudo on ssh:// hosts")
	flags.StringVar(&f.configContext, "config-context", "",
		"The `CONTEXT` of the cluster that holds a secret:// config")
	c.Complete("config-context", cli.ContextNames)
	flags.StringVar(&o.Config.SupervisorTokenFile, "supervisor-token-file", "",
		"`FILE` with the k3s or RKE2 server token (default $K3S_TOKEN or $RKE2_TOKEN)")
	flags = c.Flags(Reach, cli.Withheld)
	flags.StringVar(&o.Config.ReadCommand, "read-command", "", "A shell `COMMAND` that prints a command:// config")
	flags.StringVar(&o.Config.WriteCommand, "write-command", "",
		"A shell `COMMAND` that stores a command:// config from its standard input")
	c.Flags(Backups, cli.Carried).StringVar(&o.Config.BackupDir, "backup-dir", "",
		"The `FOLDER` for backups, on the host of each copy (default beside it)")
	flags = c.Flags(Servers, cli.Carried)
	flags.StringArrayVar(&o.Servers.URLs, "apiserver", nil,
		"The `URL` of an API server that cannot be found; once for each")
	flags.StringArrayVar(&o.Servers.Ignore, "ignore-apiserver", nil,
		"The `NAME` of an API server that is gone for good")
}

// NodeFlags defines the flags for the Pods that reach nodes.
func NodeFlags(c *cli.Command, heading cli.Heading, image, namespace *string) {
	flags := c.Flags(heading, cli.Carried, cli.ManyClusters)
	flags.StringVar(image, "node-image", "",
		"An `IMAGE` with a shell for the Pods that reach nodes (default the node's own shell, with no pull)")
	flags.StringVar(namespace, "node-namespace", "",
		"The `NAMESPACE` of the Pods that reach nodes (default kube-system)")
}

// AddWrite defines the flags of a command that edits the config.
func (f *Flags) AddWrite() {
	c, o := f.command, &f.Options
	c.DryRunFlag(cli.Everyday, &o.DryRun)
	c.Flags(Servers, cli.Withheld, cli.ManyClusters).StringVar(&o.Servers.ReloadCommand, "reload-command", "",
		"A shell `COMMAND` to run for each copy that is not loaded, with $KUBECTL_SECRETS_HOST and $KUBECTL_SECRETS_CONFIG set")
	c.Flags(Servers, cli.Carried).BoolVar(&o.Servers.Wait, "wait", o.Servers.Wait,
		"Wait until every API server has loaded the config")
	c.Flags(Servers, cli.Carried, cli.ManyClusters).
		DurationVar(&o.Servers.WaitTimeout, "wait-timeout", o.Servers.WaitTimeout,
			"How long each wait, and an outage of the API, may last; 0 is without limit")
	f.AddAssumeLoaded()
	c.Flags(Backups, cli.Carried, cli.ManyClusters).StringArrayVar(&o.Config.BackupRecipients, "backup-recipient", nil,
		"Encrypt the backups to this age public `KEY` from now on; once for each")
	c.Flags(Reach, cli.Carried).BoolVar(&o.Config.AllowManaged, "allow-managed-config", false,
		"Edit a config that a system such as Kubespray, Cluster API or kOps is known to render again")
}

// AddAssumeLoaded defines a flag that is not carried: the user's word is about the config as it is now.
func (f *Flags) AddAssumeLoaded() {
	f.command.Flags(Servers).BoolVar(&f.Options.Servers.AssumeLoaded, "assume-loaded", false,
		"Take your word that the API servers have loaded this very file, where nothing shows it")
}

// AddIdentity defines --identity.
func (f *Flags) AddIdentity(heading cli.Heading) {
	f.command.Flags(heading, cli.Carried).StringArrayVar(&f.Options.Config.Identities, "identity", nil,
		"`FILE` with the age key that opens encrypted backups; once for each")
}

// AddEtcd defines the flags that reach etcd.
func (f *Flags) AddEtcd() {
	flags, o := f.command.Flags(Etcd, cli.Carried), &f.Options.Etcd
	flags.StringSliceVar(&o.Endpoints, "etcd-endpoints", nil,
		"The `URLS` of etcd, to count objects by key and try the keys on them. Only recover may write there")
	flags.StringVar(&o.CACert, "etcd-cacert", "", "`FILE` with etcd's CA certificate")
	flags.StringVar(&o.Cert, "etcd-cert", "", "`FILE` with a client certificate for etcd")
	flags.StringVar(&o.Key, "etcd-key", "", "`FILE` with the key of --etcd-cert")
	flags.StringVar(&o.Prefix, "etcd-prefix", o.Prefix, "The API server's `PREFIX` in etcd")
}

func (f *Flags) addRewrite() {
	flags, o := f.command.Flags(Rewrite, cli.Carried, cli.ManyClusters), &f.Options.Pass
	flags.Float64Var(&o.QPS, "qps", 0, "The most objects to rewrite a second (default no limit)")
	flags.IntVar(&o.Concurrency, "concurrency", o.Concurrency,
		"The most requests in flight; below it, the rewrite adapts to the server")
	flags.IntVar(&o.ChunkSize, "chunk-size", o.ChunkSize, "Objects in each page of a list; 0 turns paging off")
}

func (f *Flags) addRetire() {
	c, o := f.command, &f.Options.Pass
	c.Flags(cli.Everyday, cli.Carried, cli.ManyClusters).BoolVar(&o.KeepOldKeys, "keep-old-keys", false,
		"Leave the old keys in the config")
	c.Flags(Rewrite, cli.Carried, cli.ManyClusters).BoolVar(&o.AllowUnserved, "allow-unserved-resources", false,
		"Retire keys without a count in etcd, although it may hold objects that no list shows or no server reads")
}

func (f *Flags) addNewKey(defaultProvider string) {
	f.addProvider(NewKey, cli.Carried,
		"The new key's `PROVIDER`: aescbc, aesgcm or secretbox (default "+defaultProvider+")")
	flags := f.command.Flags(NewKey, cli.Carried)
	flags.StringVar(&f.keyFile, "key-file", "", "`FILE` with the new key, raw or in base64 (default a random key)")
	flags.StringVar(&f.Options.NewKey.Name, "key-name", "",
		"The `NAME` of the new key (default one that holds the time)")
}

func (f *Flags) addProvider(heading cli.Heading, traits cli.Trait, usage string) {
	f.command.Flags(heading, traits, cli.ManyClusters).StringVar((*string)(&f.Options.Provider), "provider", "", usage)
	f.command.Complete("provider", cli.Words("aescbc", "aesgcm", "secretbox"))
}

// DefaultToAuto has the config found unless a location is given.
func (f *Flags) DefaultToAuto(env *cli.Env) error {
	if f.Options.Config.Locations == nil {
		f.Options.Config.Locations = []string{encrypt.Auto}
		env.Imply("encryption-config", encrypt.Auto)
	}
	return cmp.Or(refuseNamespace(env), f.CheckLocations(env))
}

// CheckLocations refuses a location that is one cluster's, if there are many.
func (f *Flags) CheckLocations(env *cli.Env) error {
	for _, location := range f.Options.Config.Locations {
		if env.Many && location != encrypt.Auto {
			return fleet.ForOneCluster("the location " + location).
				Hintf("--encryption-config auto finds the config of each cluster")
		}
	}
	return nil
}

// refuseNamespace is the Check of a command that cannot be narrowed.
func refuseNamespace(env *cli.Env) error {
	if env.Has("namespace") {
		return errors.New("a key is for the whole cluster: only reencrypt takes --namespace")
	}
	return nil
}

// Complete returns the options with what flags alone cannot give. A job that only reads asks
// about nothing but Pods on nodes.
func (f *Flags) Complete(env *cli.Env, onlyReads bool) (o encrypt.Options, err error) {
	o = f.Options
	o.Version, o.Observer, o.Confirm = env.Version, Observer(env), env.Confirm
	o.Servers.ReloadOutput, o.Servers.ReloadContext = env.ErrOut, env.Value("context")
	if onlyReads {
		o.Confirm = askAboutPods(env)
	}
	if f.keyFile != "" {
		data, err := files.Read(f.keyFile)
		if err != nil {
			return o, fmt.Errorf("--key-file: %w", err)
		}
		o.NewKey.Data = append([]byte{}, data...) // Nil would mean a random key.
	}
	if f.configContext != "" {
		o.Config.Cluster, err = env.OtherCluster(f.configContext)
	}
	return o, err
}

// Connect is Complete with the cluster.
func (f *Flags) Connect(env *cli.Env, onlyReads bool) (*rest.Config, encrypt.Options, error) {
	options, err := f.Complete(env, onlyReads)
	if err != nil {
		return nil, options, err
	}
	cluster, err := env.Cluster()
	return cluster, options, err
}

// askAboutPods is Options.Confirm for a job that only reads.
func askAboutPods(env *cli.Env) func(context.Context, string) error {
	return func(ctx context.Context, question string) error {
		err := env.Confirm(ctx, question)
		if errors.Is(err, cli.ErrCannotAsk) {
			return problem.Failf("reading the config takes Pods on the nodes, and %w", cli.ErrCannotAsk).
				Hintf("pass --yes to allow the Pods; the config is still only read")
		}
		return err
	}
}

// Observer shows a run's progress, notes and warnings.
func Observer(env *cli.Env) encrypt.Observer {
	return encrypt.Observer{
		Progress: func(activity string, done, total int) {
			if activity == "" {
				env.EndProgress()
			} else {
				env.Progress(activity, done, total)
			}
		},
		Note: func(note problem.Advice) { env.Notef("%s", env.Say(note)) },
		Warn: env.Warn,
	}
}
