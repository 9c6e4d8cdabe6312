package cmd

import (
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving"
)

const syncCertMaxHints = 6

// syncCertVerdict ends a run that is not OK with the next steps.
func syncCertVerdict(report serving.Report, check bool) error {
	if report.OK() {
		return nil
	}
	hosts, failing := syncCertTally(report)
	verdict := problem.Refusef("the stored certificate is not served for %d of %s", failing, syncCertCount(hosts, "host"))
	if failing == 0 {
		i := slices.IndexFunc(report.Secrets, func(s serving.Secret) bool { return len(s.Problems) > 0 })
		s := report.Secrets[i]
		verdict = problem.Refusef("Secret %s/%s has a problem: %s", s.Namespace, s.Name, s.Problems[0])
	}
	var hints []string
	for _, s := range report.Secrets {
		for _, c := range s.Consumers {
			for _, e := range c.Endpoints {
				if hint := syncCertHint(s, c, e, check); hint != "" && len(hints) < syncCertMaxHints && !slices.Contains(hints, hint) {
					hints = append(hints, hint)
					verdict = verdict.Hintf("%s", hint)
				}
			}
		}
	}
	return verdict
}

func syncCertHint(s serving.Secret, c serving.Consumer, e serving.Endpoint, check bool) string {
	switch {
	case e.State == serving.Current || len(s.Problems) > 0:
		return ""
	case e.State == serving.Unreachable:
		return "if a consumer's address cannot be reached from here, pass one that can with --address"
	case check && c.Programmed != nil && !*c.Programmed:
		return "to make ingress-gce sync: " + displayName + " sync-cert " + shell.Join(s.Name, "-n", s.Namespace)
	case e.State == serving.Stale && len(e.HeldBy) > 0:
		namespace, name, _ := strings.Cut(e.HeldBy[0], "/")
		return "if " + e.HeldBy[0] + " is a copy, renew it: " + displayName + " sync-cert " + shell.Join(name, "-n", namespace, "--from", s.Namespace+"/"+s.Name)
	case e.State == serving.Default:
		return "a controller serves its default certificate when it cannot load the Secret or match the host; see its log"
	case !check:
		return "the Secret is stored; run the same command again to go on waiting"
	}
	return ""
}

// syncCertTally counts the consumers' hosts, and those that were found not to be current.
func syncCertTally(report serving.Report) (hosts, failing int) {
	for _, s := range report.Secrets {
		for _, c := range s.Consumers {
			if hosts++; c.State != serving.Current && c.State != serving.Unchecked {
				failing++
			}
		}
	}
	return hosts, failing
}
