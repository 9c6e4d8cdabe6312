package bootstrap

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
)

func (f *job) result(env *cli.Env, report bootstrap.Report) cli.Result {
	env.Aim(&report)
	warnings, unverified := report.Count(bootstrap.SeverityWarning), report.Count(bootstrap.SeverityUnverified)
	result := cli.Result{
		Summary: fmt.Sprintf("%d checked, %d errors, %d warnings, %d unverified",
			len(report.Checked), report.Count(bootstrap.SeverityError), warnings, unverified),
		NeedsALook: warnings+unverified+len(report.Ignored) > 0 || len(report.Checked) == 0,
	}
	switch {
	case f.emitSecrets:
		result.Print = func() error {
			printReport(env.Notef, report)
			return emit(env, report.Secrets)
		}
	case env.Format == formatSARIF:
		result.Print = func() error { return env.JSON(sarifOf(report, f.firstInput(), env.Version)) }
	default:
		result.Value, result.Print = report, func() error {
			printReport(env.Linef, report)
			return nil
		}
	}
	result.Close = func() error {
		if f.isKubeadm() && len(f.kubeadmConfigs) == 0 {
			env.Notef("Certificates were checked for the names that the node's own files show; --kubeadm-config " +
				"adds the rest.")
		}
		if report.CheckedNothing() {
			return problem.Failf("nothing was checked")
		}
		if f.gate.fails(report) {
			return cli.ErrFindings
		}
		return nil
	}
	return result
}

func printReport(linef func(format string, args ...any), report bootstrap.Report) {
	for _, f := range report.Findings {
		switch {
		case f.Line > 0 && f.File == f.Object:
			linef("%s [%s] %s:%d", f.Severity, f.ID, f.File, f.Line)
		case f.Line > 0:
			linef("%s [%s] %s (%s:%d)", f.Severity, f.ID, f.Object, f.File, f.Line)
		case f.File != "" && f.File != f.Object:
			linef("%s [%s] %s (%s)", f.Severity, f.ID, f.Object, f.File)
		default:
			linef("%s [%s] %s", f.Severity, f.ID, f.Object)
		}
		linef("  %s", f.Message)
		if !f.Fix.IsZero() {
			linef("  fix: %s", f.Fix)
		}
		if !f.Then.IsZero() {
			linef("  then: %s", f.Then)
		}
		linef("")
	}
	subject := words.Count(len(report.Checked), "object")
	if len(report.Checked) == 0 {
		subject = "nothing"
	} else if len(report.Checked) <= 3 {
		subject = words.List(report.Checked)
	}
	ignored := ""
	if len(report.Ignored) > 0 {
		ignored = fmt.Sprintf(", %d ignored", len(report.Ignored))
	}
	linef("Checked %s: %s, %s, %d unverified%s.", subject,
		words.Count(report.Count(bootstrap.SeverityError), "error"),
		words.Count(report.Count(bootstrap.SeverityWarning),
			"warning"), report.Count(bootstrap.SeverityUnverified), ignored)
}

// emit writes the Secrets for kubectl create -f -, or nothing.
func emit(env *cli.Env, secrets []corev1.Secret) error {
	if len(secrets) == 0 {
		env.Notef("No Secret was emitted.")
		return nil
	}
	if env.Format == cli.JSON {
		return env.JSON(corev1.SecretList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, Items: secrets})
	}
	for _, secret := range secrets {
		fmt.Fprintln(env.Out, "---")
		if err := env.YAML(secret); err != nil {
			return err
		}
	}
	return nil
}
