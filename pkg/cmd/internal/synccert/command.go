// Package synccert is the command sync-cert.
package synccert

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/agefile"
	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
)

type job struct {
	options                     serving.Options
	certs                       []string
	key, passphraseFile, caFile string
	from                        string
	identities                  []string
	wait, check, allNamespaces  bool
	probe, strict, rollback     bool
}

// Command is the command sync-cert.
func Command() *cli.Command {
	f := &job{}
	c := &cli.Command{
		Use:   "sync-cert [NAME]",
		Short: "Get a renewed TLS certificate served, and prove it by handshake",
		Long: `Take the certificate of a TLS Secret through three stages, and report each.

  stored       With --cert or --from, check the certificate and write it to the Secret.
               With neither, leave the Secret as it is.
  programmed   Find the Ingresses, Gateways, Routes, webhooks and workloads that use the
               Secret, and make GKE's load balancers sync, as they do not watch Secrets.
  served       Shake hands with every address and every Pod, until all present it.
               If that shows that the write broke an endpoint, put the old certificate back.

Exit 0 means that everything that was probed serves the certificate. If nothing was, or
something could not be checked, the last line says "Not verified", and --strict exits 1.`,
		Example: `  # Renew a Secret, and wait until the new certificate is served
  kubectl secrets sync-cert web-tls --cert fullchain.pem --key privkey.pem

  # The Secret is renewed already, but the load balancer serves the old certificate
  kubectl secrets sync-cert web-tls

  # Renew from PKCS#12, with the copies in other namespaces and the Pods that hold it
  kubectl secrets sync-cert web-tls --cert web.pfx --passphrase-file pass.txt --update-copies --restart

  # Keep what is replaced, and roll back to it
  kubectl secrets sync-cert web-tls --cert fullchain.pem --key privkey.pem --backup old.age --backup-recipient age1...
  kubectl secrets sync-cert web-tls --cert old.age --identity key.txt

  # Audit every TLS Secret in the cluster
  kubectl secrets sync-cert --check -A`,
		TakesArgs: true,
		CompleteArgs: func(ctx context.Context, env *cli.Env, typed string) []string {
			if len(env.Args) > 0 {
				return nil
			}
			return cli.SecretNames(ctx, env, typed)
		},
		Contexts: cli.ReadsEach, Check: f.validate, Job: f,
	}
	const (
		input    cli.Heading = "The new certificate"
		reach    cli.Heading = "What else is changed"
		backup   cli.Heading = "Backup"
		proof    cli.Heading = "The handshakes"
		checking cli.Heading = "With --check"
	)
	o := &f.options
	flags := c.Flags(cli.Everyday)
	flags.StringArrayVar(
		&f.certs,
		"cert",
		nil,
		"Certificate `FILE` in PEM, DER, PKCS#7 or PKCS#12, a saved Secret, or - for stdin; repeat it for intermediates",
	)
	flags.StringVar(&f.key, "key", "", "Private key `FILE`, unless it is in --cert or is the Secret's present key")
	flags = c.Flags(cli.Everyday, cli.ManyClusters)
	flags.BoolVar(&f.check, "check", false, "Write nothing and do not wait; without NAME, audit every TLS Secret")
	flags.BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "With --check, audit the whole cluster")
	flags.BoolVar(&f.strict, "strict", false, "Exit 1 unless the result is verified")
	c.DryRunFlag(cli.Everyday, &o.DryRun)
	c.OutputFlag(cli.Everyday)

	flags = c.Flags(input)
	flags.StringVar(&f.passphraseFile, "passphrase-file", "",
		"`FILE` whose first line decrypts the key or the PKCS#12 file")
	flags.StringVar(&f.from, "from", "", "Take the certificate and key from the Secret `NAMESPACE/NAME`")
	flags.BoolVar(&o.Create, "create", false, "Create the Secret if it does not exist")
	flags.BoolVar(&o.AllowHostLoss, "allow-host-loss", false,
		"Accept a certificate that lacks a host which a consumer serves")
	c.Flags(input, cli.Carried).StringVar(&f.caFile, "ca-file", "",
		"`FILE` with the private root that the chain must lead to")
	c.Flags(input, cli.Carried, cli.ManyClusters).BoolVar(&o.AllowUnusable, "allow-unusable", false,
		"Accept a served certificate without a SAN or serverAuth, or with an RSA key under 2048 bits")

	flags = c.Flags(reach)
	flags.BoolVar(&o.UpdateCopies, "update-copies", false,
		"Also renew the other Secrets that hold the old certificate and its key")
	flags.BoolVar(&o.UpdateCABundles, "update-ca-bundles", false,
		"First add the new root to the caBundle of webhooks, APIServices and CRDs that would not trust it")
	flags.BoolVar(&o.Restart, "restart", false,
		"Roll the workloads that hold the Secret in env or a subPath, once for each certificate")
	flags.BoolVar(&o.RestartStale, "restart-stale", false,
		"Roll the workloads whose Pods go on serving the old certificate")
	flags.BoolVar(&f.rollback, "rollback", true,
		"Put the previous certificate back if an endpoint that worked keeps refusing handshakes")
	c.YesFlag(reach, "Do not ask before renewing copies that are known only by their issuer and names")

	flags = c.Flags(backup)
	flags.StringVar(&o.Backup, "backup", "",
		"First write the Secrets that will be replaced to this new `FILE`, encrypted with age")
	flags.StringArrayVar(&o.BackupRecipients, "backup-recipient", nil,
		"An age public `KEY` that can open the backup; repeatable")
	flags.StringArrayVar(&f.identities, "identity", nil,
		"An age key `FILE` that opens a backup given as --cert; repeatable")

	c.Flags(proof, cli.Carried).StringArrayVar(&o.Addresses, "address", nil,
		"Probe `HOST:PORT` instead of the consumers' addresses, or for the certificate's names; repeatable")
	c.Flags(proof).BoolVar(&f.wait, "wait", true, "Wait until the certificate is served")
	c.Flags(proof, cli.Carried).DurationVar(&o.WaitTimeout, "wait-timeout", 20*time.Minute,
		"How long to wait; 0 is without limit")

	flags = c.Flags(checking, cli.ManyClusters)
	flags.DurationVar(&o.MinValidity, "min-validity", 0,
		"Fail on a certificate that expires within this time, such as 14d")
	flags.StringVarP(&o.Selector, "selector", "l", "", "Audit only the Secrets that match this label `SELECTOR`")
	flags.BoolVar(&f.probe, "probe", true, "Shake hands; false judges only what is stored")
	for _, flag := range []string{"from", "address", "wait-timeout", "min-validity", "selector", "backup-recipient"} {
		c.Complete(flag, cli.Words[string]())
	}
	return c
}

func (f *job) validate(env *cli.Env) error {
	args, given := env.Args, env.Given
	writing := given("cert", "key", "from", "passphrase-file", "identity", "create", "allow-host-loss", "update-copies",
		"restart", "restart-stale", "update-ca-bundles", "backup", "backup-recipient", "rollback")
	needsInput := given("passphrase-file", "identity", "create")
	needsCheck := given("min-validity", "selector", "probe")
	switch {
	case env.Many && !f.check:
		return errors.New("sync-cert takes --contexts and --all-contexts only with --check")
	case len(args) > 1:
		return fmt.Errorf("takes one Secret's name, but got %d arguments", len(args))
	case len(args) == 0 && !f.check:
		return errors.New("name a Secret, or pass --check to audit them all")
	case len(args) == 1 && f.allNamespaces:
		return errors.New("a Secret's name cannot be used with --all-namespaces")
	case f.check && writing != "":
		return fmt.Errorf("--check looks at what is stored, and cannot be used with %s; --dry-run previews a change",
			writing)
	case !f.check && needsCheck != "":
		return fmt.Errorf("%s needs --check", needsCheck)
	case len(args) == 1 && given("selector") != "":
		return errors.New("a Secret's name cannot be used with --selector")
	case !f.probe && given("address") != "":
		return errors.New("--address cannot be used with --probe=false")
	case !f.wait && f.options.RestartStale:
		return errors.New("--restart-stale has to see what Pods serve, and cannot be used with --wait=false")
	case !f.wait && f.rollback && given("rollback") != "":
		return errors.New("--rollback has to see what is served, and cannot be used with --wait=false")
	case given("from") != "" && given("cert", "key") != "":
		return errors.New("--from cannot be used with --cert or --key")
	case given("key") != "" && given("cert") == "":
		return errors.New("--key needs --cert")
	case needsInput != "" && given("cert", "from") == "":
		return fmt.Errorf("%s needs --cert or --from", needsInput)
	case f.options.WaitTimeout < 0 || f.options.MinValidity < 0:
		return errors.New("a duration cannot be negative")
	}
	if len(args) == 1 {
		// As kubectl prints it with -o name.
		f.options.Secret.Name = strings.TrimPrefix(args[0], "secret/")
	}
	if given("from") != "" {
		namespace, name, _ := strings.Cut(f.from, "/")
		f.options.From = types.NamespacedName{Namespace: namespace, Name: name}
		if namespace == "" || name == "" {
			return fmt.Errorf("--from must be NAMESPACE/NAME, not %q", f.from)
		}
	}
	for _, address := range f.options.Addresses {
		host, port, _ := net.SplitHostPort(address)
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || host == "" {
			return fmt.Errorf("--address must be HOST:PORT, such as 203.0.113.7:443, not %q", address)
		}
	}
	return nil
}

// Plan is the whole of --check. A renewal shows each stage as it ends, and asks by itself.
func (f *job) Plan(ctx context.Context, env *cli.Env) (cli.Plan, error) {
	f = new(*f) // readFiles fills in the options.
	if !f.check && !f.options.DryRun {
		return cli.Plan{Apply: func(ctx context.Context) (cli.Result, error) { return f.run(ctx, env) }}, nil
	}
	result, err := f.run(ctx, env)
	return cli.Plan{Result: result}, err
}

func (f *job) run(ctx context.Context, env *cli.Env) (cli.Result, error) {
	if err := f.readFiles(ctx, env); err != nil {
		return cli.Result{}, err
	}
	config, err := env.Cluster()
	if err != nil {
		return cli.Result{}, err
	}
	o := f.options
	if !f.allNamespaces {
		o.Secret.Namespace, err = env.Namespace()
		if err != nil {
			return cli.Result{}, err
		}
	}
	v := &view{env: env, flags: f}
	o.Observer, o.SkipWait, o.SkipProbe, o.SkipRollback = v.observer(), !f.wait, !f.probe, !f.rollback
	o.ConfirmCopies = func(copies []serving.Secret) error {
		v.olderCopies(copies)
		secrets := words.Count(len(copies), "Secret")
		return env.Confirm(ctx, "Send the new certificate and its private key to "+secrets+"?")
	}

	work := serving.Sync
	if f.check {
		work = serving.Check
	}
	report, err := work(ctx, config, o)
	// After a broken endpoint, the same command must not just be run again.
	isBreakage := func(f serving.Finding) bool { return f.Cause == serving.BrokeEndpoint }
	if errors.Is(err, context.Canceled) && slices.ContainsFunc(report.Findings, isBreakage) {
		err = problem.Failf("%w", report.Err()).Then("to see what is served now",
			problem.Plugin("sync-cert", o.Secret.Name, "-n", o.Secret.Namespace, "--check"))
	}
	isWorthShowing := len(report.Secrets) > 0 && (env.Format != "" || ctx.Err() != nil && v.probing)
	if err != nil && !isWorthShowing {
		return cli.Result{}, err
	}
	tally := report.Tally()
	return cli.Result{
		Value: &report, Print: func() error { return v.result(report) },
		Close: func() error {
			if err := report.Err(); err != nil {
				return err
			}
			v.conclude(report)
			if f.strict && !report.Verified {
				return cli.ErrFindings
			}
			return nil
		},
		Summary: fmt.Sprintf("%d Secrets, %d hosts, %d not current",
			len(report.Secrets), tally.Hosts+tally.Pods, tally.Failing),
		NeedsALook: len(report.Warnings) > 0 || !report.Verified,
	}, err
}

func (f *job) readFiles(ctx context.Context, env *cli.Env) error {
	read := func(path string) (file serving.File, err error) {
		file.Name, file.Data, err = env.Read(ctx, path)
		return file, err
	}
	identities, err := agefile.ReadIdentities("--identity", f.identities)
	if err != nil {
		return err
	}
	paths := slices.Clone(f.certs)
	if f.key != "" && !slices.Contains(paths, f.key) {
		paths = append(paths, f.key)
	}
	for _, path := range paths {
		file, err := read(path)
		if err == nil && agefile.IsEncrypted(file.Data) {
			file.Data, err = openSealed(file, identities)
		}
		if err != nil {
			return err
		}
		f.options.Files = append(f.options.Files, file)
	}
	if f.caFile != "" {
		f.options.Roots, err = read(f.caFile)
		if err != nil {
			return err
		}
	}
	if f.passphraseFile == "" {
		return nil
	}
	file, err := read(f.passphraseFile)
	if err != nil {
		return err
	}
	text, err := files.Text(file.Data)
	line, _, _ := bytes.Cut(text, []byte("\n"))
	f.options.Passphrase = bytes.TrimSuffix(line, []byte("\r"))
	return err
}

func openSealed(file serving.File, identities agefile.Identities) ([]byte, error) {
	if len(identities) == 0 {
		return nil, problem.Failf("%s is encrypted with age", file.Name).
			Hintf("pass the file with your age key as --identity")
	}
	data, err := identities.Decrypt(file.Data)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be opened with --identity: %w", file.Name, err)
	}
	return data, nil
}
