// Package doctor is the command doctor. It runs the read-only part of the other commands side by
// side, and sums up what they find.
package doctor

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune"
)

const (
	formatPrometheus cli.Format = "prometheus"
	// A key or certificate gets a warning past these.
	keyAgeWarning = 90 * 24 * time.Hour
	expiryWarning = 30 * 24 * time.Hour
)

type job struct {
	nodes, strict bool
	nodeImage     string
	maxKeyAge     time.Duration
}

// Command is the command doctor.
func Command() *cli.Command {
	j := &job{}
	c := &cli.Command{
		Use:   "doctor",
		Short: "Check encryption, certificates and leaked Secrets, and say what to do next",
		Long: `Run every check that only reads, on the whole cluster. Each gets one line, and trouble gets the
command to run next. A problem exits 1. A check that could not run is "unchecked", never "ok".

It needs no flag and writes nothing. Only --nodes starts Pods.`,
		Example: `  # Is all well?
  kubectl secrets doctor

  # The config and the PKI on each control-plane node too
  kubectl secrets doctor --nodes

  # Evidence for an auditor
  kubectl secrets doctor -o json

  # Metrics of every cluster
  kubectl secrets doctor --all-contexts -o prometheus`,
		Contexts: cli.ReadsEach, Check: j.check, Job: j,
	}
	flags := c.Flags(cli.Everyday, cli.ManyClusters)
	flags.BoolVar(&j.strict, "strict", false, "Exit 1 also if something could not be checked")
	flags.DurationVar(&j.maxKeyAge, "max-key-age", 0,
		"Make an older write key a problem (default a warning after 90d)")
	flags.BoolVar(&j.nodes, "nodes", false,
		"Also read the config and the PKI on each control-plane node, through short-lived Pods")
	c.Flags(cli.Everyday, cli.Carried, cli.ManyClusters).StringVar(&j.nodeImage, "node-image", "",
		"An `IMAGE` with a shell for the Pods that reach nodes (default the node's own shell, with no pull)")
	c.YesFlag(cli.Everyday, "Do not ask")
	c.OutputFlag(cli.Everyday, formatPrometheus)
	return c
}

func (j *job) check(env *cli.Env) error {
	switch {
	case env.Has("namespace"):
		return errors.New("doctor checks the whole cluster, so it takes no --namespace")
	case j.nodeImage != "" && !j.nodes:
		return errors.New("--node-image goes with --nodes")
	case env.Has("max-key-age") && j.maxKeyAge <= 0:
		return errors.New("--max-key-age must be positive")
	}
	return nil
}

// Plan returns a report even if the cluster is out of reach, so that a monitor has something to read.
func (j *job) Plan(ctx context.Context, env *cli.Env) (cli.Plan, error) {
	cluster, err := env.Cluster()
	if err == nil && j.nodes {
		err = env.Confirm(ctx, "Start short-lived Pods on the control-plane nodes of "+cluster.Host+"? They only read.")
		if errors.Is(err, cli.ErrCannotAsk) {
			err = problem.Failf("--nodes starts Pods, and %w", cli.ErrCannotAsk).
				Then("to allow them", problem.Again("--yes"))
		}
	}
	seen := facts{now: time.Now().UTC().Truncate(time.Second), withNodes: j.nodes}
	if err == nil {
		env.Progress("Checking", 0, 0)
		err = j.observe(ctx, cluster, &seen)
	}
	r := j.report(seen, err)
	r.Version, r.Context = env.Version, env.Value("context")
	if cluster != nil {
		r.Cluster = cluster.Host
	}
	return cli.Plan{Result: cli.Result{
		Value: r, Summary: r.tally(), NeedsALook: r.count(OK) < len(r.Checks),
		Print: func() error {
			if env.Format == formatPrometheus {
				return printMetrics(env.Out, []*Report{r})
			}
			if err == nil || r.count(Problem) > 0 {
				r.print(env)
			}
			return nil
		},
		Close: func() error { return r.verdict(j.strict) },
	}}, err
}

// part is what one of the other commands returned.
type part[T any] struct {
	value T
	err   error
}

func (p *part[T]) set(value T, err error) { p.value, p.err = value, err }

// facts are all that the checks are made from.
type facts struct {
	now       time.Time
	withNodes bool
	// serverVersion and certificateExpires are those of the kubeconfig's address.
	serverVersion      string
	certificateExpires time.Time

	status  part[*encrypt.Status]
	history part[*encrypt.History]
	// notCounted and nodesNotRead are why status had to do without either.
	notCounted, nodesNotRead error

	certificates        part[serving.Report]
	leaks               part[*prune.Plan]
	clusterAPI, nodePKI part[bootstrap.Report]
}

// observe fails only if the cluster cannot be asked at all.
func (j *job) observe(ctx context.Context, cluster *rest.Config, seen *facts) error {
	clients, err := kube.New(cluster)
	if err == nil {
		err = seen.contact(ctx, clients)
	}
	if err != nil {
		return err
	}
	var parts sync.WaitGroup
	parts.Go(func() { seen.history.set(encrypt.ReadHistory(ctx, cluster, encrypt.Observer{})) })
	parts.Go(func() { seen.certificates.set(serving.Check(ctx, cluster, serving.CheckOptions{})) })
	parts.Go(func() {
		seen.leaks.set(prune.NewPlan(ctx, cluster, prune.Options{DryRun: true, Rules: []prune.Rule{prune.AllRules}}))
	})
	parts.Go(func() {
		options := bootstrap.ClusterAPIOptions{AllNamespaces: true, ExpiresWithin: expiryWarning}
		seen.clusterAPI.set(bootstrap.CheckClusterAPI(ctx, cluster, options))
	})
	if j.nodes {
		parts.Go(func() {
			seen.nodePKI.set(bootstrap.CheckLiveNodes(ctx, cluster, bootstrap.LiveNodesOptions{
				NodeImage: j.nodeImage, ExpiresWithin: expiryWarning, Confirm: func([]string) error { return nil },
			}))
		})
	}
	// Before 1.34 a paged list is read from etcd. The others' lists would then be counted as stored objects.
	if v, err := version.ParseGeneric(seen.serverVersion); err != nil || v.LessThan(version.MajorMinor(1, 34)) {
		parts.Wait()
	}
	j.readStatus(ctx, cluster, clients, seen)
	parts.Wait()
	return ctx.Err()
}

// contact shows that the cluster answers to these credentials, and notes its certificate even if that is refused.
func (seen *facts) contact(ctx context.Context, clients *kube.Clients) error {
	address := clients.Core.RESTClient().Get().AbsPath("/version").URL()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return err
	}
	response, err := clients.HTTP.Do(request)
	if refused, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		seen.certificateExpires = refused.UnverifiedCertificates[0].NotAfter
	}
	if err != nil {
		return fmt.Errorf("cannot connect to the API server: %w", err)
	}
	defer response.Body.Close()
	if response.TLS != nil {
		seen.certificateExpires = response.TLS.PeerCertificates[0].NotAfter
	}
	var info struct{ GitVersion string }
	_ = json.NewDecoder(response.Body).Decode(&info) // The version may stay unknown.
	seen.serverVersion = info.GitVersion
	// Anyone may get /version.
	if err := clients.Core.RESTClient().Get().AbsPath("/api").Do(ctx).Error(); err != nil {
		return fmt.Errorf("asking the API server: %w", err)
	}
	return nil
}

// readStatus does without the nodes, and then without the count, where it cannot have them.
func (j *job) readStatus(ctx context.Context, cluster *rest.Config, clients *kube.Clients, seen *facts) {
	secrets := schema.GroupResource{Resource: "secrets"}
	seen.notCounted = clients.Require(ctx,
		kube.Permission{Verb: "list", Resource: secrets}, kube.Permission{Verb: "get", Resource: secrets})
	read := func(config encrypt.ConfigOptions) error {
		own := encrypt.StatusOptions{CountIfAllowed: seen.notCounted == nil}
		options := encrypt.DefaultOptions()
		options.Config, options.Confirm = config, func(context.Context, string) error { return nil }
		seen.status.set(encrypt.ReadStatus(ctx, cluster, options, own))
		return seen.status.err
	}
	if j.nodes {
		seen.nodesNotRead = read(encrypt.ConfigOptions{Locations: []string{encrypt.Auto}, NodeImage: j.nodeImage})
		if seen.nodesNotRead == nil {
			return
		}
	}
	if err := read(encrypt.ConfigOptions{}); err != nil && seen.notCounted == nil {
		seen.notCounted = err
		_ = read(encrypt.ConfigOptions{}) // seen.status has the error.
	}
}
