// Package extract is the command extract.
package extract

import (
	"cmp"
	"context"
	"errors"
	"runtime/debug"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/encryption"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt"
)

type job struct {
	*encryption.Flags
	own                 encrypt.ExtractOptions
	allNamespaces, emit bool
}

// Command is the command extract.
func Command() *cli.Command {
	c := &cli.Command{
		Use:   "extract [NAME...] --etcd-snapshot FILE",
		Short: "List the Secrets in an etcd snapshot, or get them back",
		Long: `List the Secrets in an etcd snapshot, without their values. It needs no cluster and changes nothing.

With --emit-secrets it prints them, values and all, for "kubectl create". A deleted Secret that is
still in the snapshot's history is listed too, and is printed only if you name it.

The keys come from the snapshot itself if "backup" was run on its cluster: give --identity.
Otherwise give the config of its time. It exits 1 if a Secret is missing, or no key opens it.`,
		Example: `  # What does this snapshot hold? This needs no key
  kubectl secrets extract --etcd-snapshot snapshot.db -A

  # Bring back one Secret
  kubectl secrets extract db -n shop --etcd-snapshot snapshot.db --identity age.key --emit-secrets |
    kubectl create -f -`,
		TakesArgs: true,
	}
	j := &job{Flags: encryption.NewFlags(c, "default none")}
	c.Job, c.Check = j, j.checkFlags
	flags := c.Flags(cli.Everyday)
	flags.StringVar(&j.own.Snapshot, "etcd-snapshot", "", "The `FILE` that etcdctl snapshot save wrote (required)")
	flags.BoolVarP(&j.allNamespaces, "all-namespaces", "A", false, "Look in every namespace")
	flags.BoolVar(&j.emit, "emit-secrets", false, "Print the Secrets with their values, for kubectl create")
	j.AddIdentity(cli.Everyday)
	c.Flags(encryption.Backups).StringArrayVar(&j.own.From, "from", nil,
		"The `PATH` of a file or folder with more keys; once for each")
	c.Flags(encryption.Etcd).StringVar(&j.Options.Etcd.Prefix, "etcd-prefix", j.Options.Etcd.Prefix,
		"The API server's `PREFIX` in etcd")
	j.AddReach()
	return c
}

func (j *job) checkFlags(env *cli.Env) error {
	switch {
	case j.own.Snapshot == "":
		return errors.New("--etcd-snapshot is required")
	case j.allNamespaces && env.Has("namespace"):
		return errors.New("give --namespace or --all-namespaces, not both")
	}
	return nil
}

func (j *job) Plan(ctx context.Context, env *cli.Env) (cli.Plan, error) {
	options, err := j.Complete(env, true)
	if err != nil {
		return cli.Plan{}, err
	}
	// The list of names is most of the heap, and the collector would let the heap grow to twice that.
	debug.SetGCPercent(40)
	own := j.own
	own.Names = env.Args
	if !j.allNamespaces {
		// A kubeconfig that is missing or broken must not stand between a user and a snapshot.
		namespace, _ := env.Namespace()
		own.Namespace = cmp.Or(env.Value("namespace"), namespace, metav1.NamespaceDefault)
	}
	emitted := &manifests{env: env}
	if j.emit {
		own.Emit = emitted.add
	}
	// Only a config that is reached through the cluster needs it, and that then says so.
	cluster, _ := env.Cluster()
	result, err := encrypt.Extract(ctx, cluster, options, own)
	show := func() error { return printListing(env, result, own.Namespace) }
	if j.emit {
		show = func() error {
			describeEmitted(env, result, len(own.Names) > 0)
			return emitted.close()
		}
	}
	return cli.Plan{Result: cli.Result{Print: show}}, err
}

func describeEmitted(env *cli.Env, result *encrypt.Extraction, named bool) {
	deleted := 0
	for _, secret := range result.Secrets {
		if secret.Deleted {
			deleted++
		}
	}
	if result.Emitted > 0 {
		env.Notef("Printed %s.", words.Count(result.Emitted, "Secret"))
	}
	switch {
	case deleted > 0 && named:
		env.Notef("%s had been deleted before the snapshot was taken.", words.Count(deleted, "Secret"))
	case deleted > 0:
		env.Notef("Left out %s; name one to have it printed.", words.Count(deleted, "deleted Secret"))
	}
}
