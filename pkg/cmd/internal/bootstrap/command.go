// Package bootstrap is the command check-bootstrap.
package bootstrap

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/encryption"
)

type job struct {
	filenames                     []string
	kustomize                     string
	recursive, local              bool
	allNamespaces                 bool
	clusterName                   string
	emitSecrets, probeEtcd        bool
	etcdCACert, etcdCert, etcdKey string
	pkiDirs                       []string
	nodes                         bool
	nodeImage, nodeNamespace      string
	kubeadmConfigs                []string
	kopsState, terraform          string
	expiresWithin                 time.Duration
	gate                          gate
}

// Command is the command check-bootstrap.
func Command() *cli.Command {
	f := &job{}
	c := &cli.Command{
		Use:   "check-bootstrap [CLUSTER...]",
		Short: "Find bad key material before a cluster fails to come up",
		Long: `Check the certificates, keys and Secrets that a cluster is bootstrapped from, in one of:

  Cluster API   manifests (-f, -k), or the live Clusters of a management cluster
  kubeadm       every control-plane node (--nodes), or PKI folders (--pki-dir)
  kOps          a copy of the state store (--kops-state), a Terraform plan or state (--terraform)

It only reads. Each finding says what is wrong and how to fix it. What cannot be known from
the input is "unverified". Errors exit 1; --fail-on makes warnings or the unverified do so too.

Cluster API's controllers do not watch Secrets, and their backoff lasts up to 17 minutes. So
the fix for a Secret ends by annotating the control plane, which wakes them.`,
		Example: `  # Check manifests against the management cluster's Secrets, or on their own
  kubectl secrets check-bootstrap -f cluster.yaml
  kubectl secrets check-bootstrap -f cluster.yaml --local

  # Create the Secrets that external etcd needs
  kubectl secrets check-bootstrap -f cluster.yaml --emit-secrets --etcd-cacert ca.crt | kubectl create -f -

  # Check every live Cluster
  kubectl secrets check-bootstrap -A

  # Gate a pull request on what kustomize builds
  kubectl secrets check-bootstrap -k clusters/prod --local --fail-on warning -o sarif

  # Check the control-plane nodes of a running kubeadm cluster
  kubectl secrets check-bootstrap --nodes

  # Check a kubeadm node, or copies of several nodes' folders against each other
  kubectl secrets check-bootstrap --pki-dir /etc/kubernetes/pki --kubeadm-config kubeadm.yaml
  kubectl secrets check-bootstrap --pki-dir cp1/pki --pki-dir cp2/pki

  # See what a Terraform plan does to a kOps cluster's CA
  terraform show -json tfplan | kubectl secrets check-bootstrap --terraform - --kops-state ./store`,
		TakesArgs: true, CompleteArgs: cli.ObjectNames(schema.GroupResource{Group: "cluster.x-k8s.io",
			Resource: "clusters"}),
		Contexts: cli.ReadsEach, Check: f.validate, Job: f,
	}
	const (
		gating     cli.Heading = "What fails the check"
		clusterAPI cli.Heading = "Cluster API"
		others     cli.Heading = "kubeadm and kOps"
	)
	flags := c.Flags(cli.Everyday)
	flags.StringSliceVarP(&f.filenames, "filename", "f", nil,
		"Cluster API manifests: a `FILE`, a folder, or - for standard input")
	flags.BoolVar(&f.local, "local", false, "Check the manifests alone, without a management cluster")
	flags.StringArrayVar(&f.pkiDirs, "pki-dir", nil,
		"kubeadm's PKI `FOLDER`, such as /etc/kubernetes/pki; repeat it to compare nodes")
	c.Flags(cli.Everyday, cli.ManyClusters).BoolVarP(&f.allNamespaces, "all-namespaces", "A", false,
		"Check the live Clusters of every namespace")
	c.Flags(cli.Everyday, cli.ManyClusters).BoolVar(&f.nodes, "nodes", false,
		"Check every control-plane node of a kubeadm cluster, through Pods that only read")
	c.OutputFlag(cli.Everyday, formatSARIF)

	c.Flags(gating, cli.ManyClusters).DurationVar(&f.expiresWithin, "expires-within", 720*time.Hour,
		"Warn of certificates that expire within this time")
	f.gate.addFlags(c, gating)

	c.Flags(clusterAPI, cli.Once).StringVarP(&f.kustomize, "kustomize", "k", "",
		"Check what kustomize builds from this `FOLDER`")
	flags = c.Flags(clusterAPI)
	flags.BoolVarP(&f.recursive, "recursive", "R", false, "Read the subfolders of -f too")
	flags.BoolVar(&f.emitSecrets, "emit-secrets", false, "Write the missing Secrets, keys included, to standard output")
	c.Flags(clusterAPI, cli.ManyClusters).BoolVar(&f.probeEtcd, "probe-etcd", false,
		"Connect to each external etcd endpoint with the cluster's material")
	flags = c.Flags(clusterAPI, cli.Once)
	flags.StringVar(&f.clusterName, "cluster-name", "",
		"The `NAME` of the Cluster for manifests that have none, or of the kops_cluster to check")
	flags.StringVar(&f.etcdCACert, "etcd-cacert", "", "`FILE` with etcd's CA certificate, for a missing Secret")
	flags.StringVar(&f.etcdCert, "etcd-cert", "",
		"`FILE` with the API server's etcd client certificate, for a missing Secret")
	flags.StringVar(&f.etcdKey, "etcd-key", "", "`FILE` with the key of --etcd-cert")

	c.YesFlag(others, "Start the Pods of --nodes without asking")
	encryption.NodeFlags(c, others, &f.nodeImage, &f.nodeNamespace)
	c.Flags(others).StringArrayVar(&f.kubeadmConfigs, "kubeadm-config", nil,
		"kubeadm's config `FILE`, for all the --pki-dir folders or once for each")
	flags = c.Flags(others, cli.Once)
	flags.StringVar(&f.kopsState, "kops-state", "", "Local copy of one cluster's `FOLDER` in the kOps state store")
	flags.StringVar(&f.terraform, "terraform", "",
		"`FILE` from 'terraform show -json' for a plan or a state, or - for standard input")
	for _, folder := range []string{"kustomize", "pki-dir", "kops-state"} {
		c.Complete(folder, nil)
	}
	return c
}

func (f *job) Plan(ctx context.Context, env *cli.Env) (cli.Plan, error) {
	report, err := f.run(ctx, env, env.Args)
	if err != nil {
		return cli.Plan{}, err
	}
	return cli.Plan{Result: f.result(env, report.Ignore(converted[bootstrap.ID](f.gate.ignore)...))}, nil
}

func (f *job) isKubeadm() bool { return len(f.pkiDirs) > 0 }

func (f *job) hasManifests() bool { return len(f.filenames) > 0 || f.kustomize != "" }

func (f *job) isKops() bool { return f.kopsState+f.terraform != "" }

// validate refuses any flag that would be ignored: a check that is not run must not look passed.
func (f *job) validate(env *cli.Env) error {
	clusters, etcdFile := env.Args, env.Given("etcd-cacert", "etcd-cert", "etcd-key")
	clusterAPI := env.Has("filename", "kustomize", "recursive", "all-namespaces", "emit-secrets", "probe-etcd") ||
		etcdFile != ""
	live := len(clusters) > 0 || f.allNamespaces
	switch {
	case f.nodes && (clusterAPI || live || f.isKubeadm() || f.isKops() || f.local):
		return problem.Failf("--nodes checks the cluster of the kubeconfig, and takes no other input")
	case !f.nodes && env.Has("node-image", "node-namespace"):
		return problem.Failf("%s goes with --nodes", env.Given("node-image", "node-namespace"))
	case f.isKubeadm() && f.isKops() || (f.isKubeadm() || f.isKops()) && (clusterAPI || len(clusters) > 0):
		return problem.Failf("Cluster API, --pki-dir and kOps are checked one at a time, each with its own flags")
	case len(f.kubeadmConfigs) > 0 && !f.isKubeadm():
		return problem.Failf("--kubeadm-config goes with --pki-dir")
	case f.kustomize != "" && (len(f.filenames) > 0 || f.recursive):
		return problem.Failf("-k takes neither -f nor -R")
	case f.emitSecrets && env.Format == formatSARIF:
		return problem.Failf("--emit-secrets writes Secrets, which have no form in SARIF")
	case live && f.hasManifests():
		return problem.Failf("-f and -k check the clusters in the manifests, so they take neither names nor -A")
	case len(clusters) > 0 && f.allNamespaces:
		return problem.Failf("a Cluster is named within one namespace, so -A takes no names")
	case f.local && !f.hasManifests() && !f.isKubeadm() && !f.isKops():
		return problem.Failf("--local needs manifests").Hintf("name them with -f")
	case f.clusterName != "" && !f.hasManifests() && !f.isKops():
		return problem.Failf("--cluster-name goes with -f or kOps").Hintf("name a live Cluster as an argument")
	case f.clusterName != "" && len(validation.IsDNS1123Subdomain(f.clusterName)) > 0:
		return problem.Failf("--cluster-name %q is not a valid name for a cluster", f.clusterName)
	case etcdFile != "" && !f.emitSecrets && !f.probeEtcd:
		return problem.Failf("%s is used only by --emit-secrets and --probe-etcd", etcdFile)
	case f.expiresWithin < 0:
		return problem.Failf("--expires-within is negative")
	}
	return f.gate.validate(env)
}

func (f *job) run(ctx context.Context, env *cli.Env, clusters []string) (report bootstrap.Report, err error) {
	var config *rest.Config
	// The current context may be any cluster, so kOps's is compared only when it is named.
	if !f.local && !f.isKubeadm() && (!f.isKops() || env.Has("context")) {
		config, err = env.Cluster()
		if err != nil {
			if f.hasManifests() {
				err = problem.Failf("%w", err).Hintf("or pass --local to check the manifests alone")
			}
			return report, err
		}
	} else if f.isKops() && env.Has("kubeconfig", "context", "cluster", "server", "user") {
		env.Warnf("the store is not compared with a running cluster; that takes --context, without --local")
	}
	in := &input{env: env}
	switch {
	case f.nodes:
		return bootstrap.CheckLiveNodes(ctx, config, bootstrap.LiveNodesOptions{
			NodeImage: f.nodeImage, NodeNamespace: f.nodeNamespace, ExpiresWithin: f.expiresWithin,
			Confirm: func(nodes []string) error { return askAboutPods(ctx, env, nodes) },
		})
	case f.isKubeadm():
		options := bootstrap.NodesOptions{Dirs: f.pkiDirs, KubeadmConfigs: in.files(ctx, f.kubeadmConfigs),
			ExpiresWithin: f.expiresWithin}
		if in.err != nil {
			return report, in.err
		}
		return bootstrap.CheckNodes(options)
	case f.isKops():
		options := bootstrap.KopsOptions{StateDir: f.kopsState, Terraform: in.file(ctx, f.terraform),
			ClusterName: f.clusterName, ExpiresWithin: f.expiresWithin}
		if in.err != nil {
			return report, in.err
		}
		return bootstrap.CheckKops(ctx, config, options)
	}
	options := bootstrap.ClusterAPIOptions{
		Manifests: append(in.manifests(ctx, f.filenames, f.recursive), in.kustomization(f.kustomize)...),
		Clusters:  clusters, AllNamespaces: f.allNamespaces,
		ClusterName: f.clusterName, EmitSecrets: f.emitSecrets, ProbeEtcd: f.probeEtcd, ExpiresWithin: f.expiresWithin,
		EtcdCACert: in.file(ctx, f.etcdCACert), EtcdCert: in.file(ctx, f.etcdCert), EtcdKey: in.file(ctx, f.etcdKey),
	}
	if in.err != nil {
		return report, in.err
	}
	options.Namespace, err = env.Namespace()
	if err != nil {
		if !f.local {
			return report, err
		}
		options.Namespace = env.Value("namespace") // --local needs no kubeconfig.
	}
	if config != nil || f.probeEtcd {
		env.Progress("Checking", 0, 0)
	}
	return bootstrap.CheckClusterAPI(ctx, config, options)
}

func askAboutPods(ctx context.Context, env *cli.Env, nodes []string) error {
	err := env.Confirm(ctx, "Start short-lived Pods on "+words.List(nodes)+", to read their certificates?")
	if errors.Is(err, cli.ErrCannotAsk) {
		return problem.Failf("--nodes starts Pods on the nodes, and %w", cli.ErrCannotAsk).
			Then("allow the Pods, which only read", problem.Again("--yes"))
	}
	if err == nil {
		env.Progress("Reading the nodes", 0, 0)
	}
	return err
}

// failLevels are the values of --fail-on. Each also fails on those before it.
var failLevels = []bootstrap.Severity{bootstrap.SeverityError, bootstrap.SeverityWarning, bootstrap.SeverityUnverified}

// gate decides which findings fail the command.
type gate struct {
	failOn string
	strict bool
	ignore []string
}

func (g *gate) addFlags(c *cli.Command, heading cli.Heading) {
	flags := c.Flags(heading, cli.ManyClusters)
	flags.StringVar(&g.failOn, "fail-on", string(bootstrap.SeverityError),
		"Exit 1 on findings of this `SEVERITY` or worse: error, warning or unverified")
	flags.BoolVar(&g.strict, "strict", false, "Exit 1 on warnings too, as --fail-on warning does")
	flags.StringSliceVar(&g.ignore, "ignore", nil, "Leave out the findings with this `ID`, and only count them")
	c.Complete("fail-on", cli.Words(failLevels...))
	c.Complete("ignore", cli.Words(bootstrap.IDs()...))
}

func converted[To, From ~string](values []From) []To {
	all := make([]To, len(values))
	for i, value := range values {
		all[i] = To(value)
	}
	return all
}

func (g *gate) validate(env *cli.Env) error {
	for _, id := range g.ignore {
		if !slices.Contains(bootstrap.IDs(), bootstrap.ID(id)) {
			return problem.Failf("--ignore %q is not the id of a finding", id).
				Then("they are listed in", problem.Help("bootstrap-findings"))
		}
	}
	switch severity := bootstrap.Severity(g.failOn); {
	case !slices.Contains(failLevels, severity):
		return problem.Failf("--fail-on must be error, warning or unverified")
	case g.strict && severity == bootstrap.SeverityError && env.Has("fail-on"):
		return problem.Failf("--strict fails on warnings, and --fail-on error does not")
	}
	return nil
}

func (g *gate) fails(report bootstrap.Report) bool {
	failing := failLevels[:slices.Index(failLevels, bootstrap.Severity(g.failOn))+1]
	return slices.ContainsFunc(report.Findings, func(f bootstrap.Finding) bool {
		return slices.Contains(failing, f.Severity) || g.strict && f.Severity == bootstrap.SeverityWarning
	})
}
