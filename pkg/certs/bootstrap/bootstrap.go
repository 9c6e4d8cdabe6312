// Package bootstrap finds bad key material before a cluster fails to come up from it:
// in Cluster API's objects, a kubeadm PKI folder, or a kOps store and its Terraform plan.
// It only reads, so it refuses nothing: what is wrong with the cluster is a Finding, and an error
// means that the check could not run. Package pkg/problem gives an error's hints.
package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/capi"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/kops"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/kubeadm"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

type (
	// Finding is one thing that is wrong, unknown or worth knowing. It never holds key material.
	Finding = finding.Finding
	// Severity is one of the four constants.
	Severity = finding.Severity
	// ID names a kind of finding, such as "expired". An ID keeps its meaning.
	ID = finding.ID
	// File is an input that has been read.
	File = manifest.File
	// Certificate is one that a check has read, with its dates.
	Certificate = finding.Certificate
	// ClusterAPIOptions select the clusters that Manifests touch or, without any, live Clusters.
	ClusterAPIOptions = capi.Options
	// KopsOptions name at least one of a store and a Terraform document.
	KopsOptions = kops.Options
)

const (
	// SeverityError will keep the cluster from working.
	SeverityError = finding.Error
	// SeverityWarning may, or will later.
	SeverityWarning = finding.Warning
	// SeverityUnverified cannot be known from the input.
	SeverityUnverified = finding.Unverified
	// SeverityInfo is worth knowing.
	SeverityInfo = finding.Info
)

var (
	// ErrNoClusterAPI means that live Clusters were asked of a cluster that does not serve them.
	ErrNoClusterAPI = capi.ErrNotServed
	// ErrNotKubeadm means that nodes were asked of a cluster that kubeadm did not set up.
	ErrNotKubeadm = errors.New("this is not a kubeadm cluster")
)

// Report is the result of a check.
type Report struct {
	// Checked names the clusters, nodes, folders or Terraform resources.
	Checked []string `json:"checked"`
	// Findings has the worst first.
	Findings []Finding `json:"findings"`
	// Certificates has every certificate that was read, sound or not.
	Certificates []Certificate `json:"certificates"`
	// Ignored has the findings that Ignore left out.
	Ignored []Finding `json:"ignored,omitempty"`
	// Secrets are those that ClusterAPIOptions.EmitSecrets built. They hold keys.
	Secrets []corev1.Secret `json:"-"`
}

// Count returns the number of findings of a severity.
func (r Report) Count(severity Severity) (count int) {
	for _, f := range r.Findings {
		if f.Severity == severity {
			count++
		}
	}
	return count
}

// CheckedNothing reports whether the run found nothing to check, and that finding is not ignored.
func (r Report) CheckedNothing() bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool {
		return f.ID == finding.NothingChecked && f.Severity == SeverityError
	})
}

// IDs returns every ID that a check can report.
func IDs() []ID { return slices.Clone(finding.IDs) }

// Ignore returns the report with the findings of those IDs moved to Ignored.
func (r Report) Ignore(ids ...ID) Report {
	all := r.Findings
	r.Findings, r.Ignored = []Finding{}, slices.Clone(r.Ignored)
	for _, f := range all {
		if slices.Contains(ids, f.ID) {
			r.Ignored = append(r.Ignored, f)
		} else {
			r.Findings = append(r.Findings, f)
		}
	}
	return r
}

// CheckClusterAPI checks against the management cluster or, with a nil config, the manifests alone.
func CheckClusterAPI(ctx context.Context, config *rest.Config, o ClusterAPIOptions) (Report, error) {
	if config == nil && len(o.Manifests) == 0 {
		return Report{}, errors.New("there are neither manifests nor a cluster to check")
	}
	checker, clients, err := prepare(ctx, config, o.ExpiresWithin)
	if err != nil {
		return Report{}, err
	}
	o.Manifests, o.Namespace = named(o.Manifests...), cmp.Or(o.Namespace, metav1.NamespaceDefault)
	result, err := capi.Check(ctx, checker, clients, o)
	report := reportOf(checker, result.Checked)
	report.Secrets = result.Emitted
	return report, err
}

// NodesOptions name the PKI folders of one kubeadm cluster's nodes. The default is this machine's.
type NodesOptions struct {
	Dirs []string
	// KubeadmConfigs has no config, one for all the folders, or one for each in their order.
	KubeadmConfigs []File
	ExpiresWithin  time.Duration
}

// CheckNodes checks each folder with the kubeconfigs beside it, and that the nodes share their CAs.
func CheckNodes(o NodesOptions) (Report, error) {
	if len(o.Dirs) == 0 {
		o.Dirs = []string{kubeadm.DefaultDir}
	}
	checker := newChecker(o.ExpiresWithin)
	err := kubeadm.Check(checker, o.Dirs, named(o.KubeadmConfigs...))
	return reportOf(checker, o.Dirs), err
}

// CheckKops compares the declared and the stored CA and, unless config is nil, the live one.
func CheckKops(ctx context.Context, config *rest.Config, o KopsOptions) (Report, error) {
	if o.StateDir == "" && o.Terraform == nil {
		return Report{}, errors.New("there is neither a store nor a Terraform document to check")
	}
	checker, clients, err := prepare(ctx, config, o.ExpiresWithin)
	if err != nil {
		return Report{}, err
	}
	if o.Terraform != nil {
		o.Terraform = &named(*o.Terraform)[0]
	}
	checked, err := kops.Check(ctx, checker, clients, o)
	return reportOf(checker, checked), err
}

func reportOf(checker keycheck.Checker, checked []string) Report {
	return Report{Checked: checked, Findings: checker.Sorted(), Certificates: checker.ListedCertificates()}
}

// named gives findings something to call a file that the caller left unnamed.
func named(files ...File) []File {
	files = slices.Clone(files)
	for i := range files {
		files[i].Name = cmp.Or(files[i].Name, "<input>")
	}
	return files
}

func newChecker(margin time.Duration) keycheck.Checker {
	return keycheck.Checker{List: &finding.List{}, Now: time.Now(), Margin: margin}
}

// prepare takes the time from the cluster, if there is one.
func prepare(
	ctx context.Context, config *rest.Config, margin time.Duration,
) (checker keycheck.Checker, clients *kube.Clients, err error) {
	checker = newChecker(margin)
	if config == nil {
		return checker, nil, nil
	}
	clients, err = kube.New(config)
	if err != nil {
		return checker, nil, err
	}
	checker.Now, err = clients.Now(ctx)
	return checker, clients, err
}
