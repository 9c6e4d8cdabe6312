package synccert

import (
	"slices"
	"strconv"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving"
)

const maxHints = 6

// adviser words the next steps.
type adviser struct{ *job }

// syncCert returns a sync-cert command for the Secret.
func syncCert(namespace, name string, more ...string) problem.Command {
	return problem.Plugin("sync-cert", append([]string{name, "-n", namespace}, more...)...)
}

// rollback returns the command that undoes a run with --backup.
func (v adviser) rollback(report serving.Report) problem.Command {
	named, more := report.Secrets[0], []string{"--cert", report.Backup, "--identity", "KEYFILE"}
	if slices.ContainsFunc(report.Secrets[1:], func(s serving.Secret) bool { return s.Changed || s.MirroredBy != "" }) {
		more = append(more, "--update-copies")
	}
	isNewHost := func(c serving.Consumer) bool {
		_, parent, _ := strings.Cut(c.Host, ".")
		return c.Kind != "Pod" && c.Host != "" && !slices.Contains(named.Previous.Names, c.Host) && !slices.Contains(named.Previous.Names, "*."+parent)
	}
	if slices.ContainsFunc(report.Secrets, func(s serving.Secret) bool { return slices.ContainsFunc(s.Consumers, isNewHost) }) {
		more = append(more, "--allow-host-loss")
	}
	if v.options.Restart {
		more = append(more, "--restart")
	}
	if v.options.RestartStale {
		more = append(more, "--restart-stale")
	}
	if named.NewRoot {
		return syncCert(named.Namespace, named.Name, more...).Without("ca-file")
	}
	return syncCert(named.Namespace, named.Name, more...)
}

// verdict ends a run that is not OK.
func (v adviser) verdict(report serving.Report) error {
	var causes []string
	var hints []problem.Advice
	if tally := tallyConsumers(report); tally.failing > 0 {
		causes = append(causes, "the stored certificate is not served for "+tally.describeFailing())
	}
	for _, s := range report.Secrets {
		for _, text := range s.Problems {
			causes = append(causes, "Secret "+s.Namespace+"/"+s.Name+" has a problem: "+text)
		}
		for _, c := range s.Consumers {
			for _, e := range c.Endpoints {
				if hint := v.hint(s, c, e); !hint.IsZero() && len(hints) < maxHints {
					hints = problem.Distinct(append(hints, hint))
				}
			}
		}
	}
	return problem.Refusef("%s", causes[0]).With(hints...)
}

func (v adviser) hint(s serving.Secret, c serving.Consumer, e serving.Endpoint) problem.Advice {
	own := s.Namespace + "/" + s.Name
	switch {
	case e.State == serving.Current || e.State == serving.Unchecked || len(s.Problems) > 0:
		return problem.Advice{}
	case c.Obstacle != "":
		return problem.Advice{Text: "Pod " + c.Namespace + "/" + c.Name + " keeps the old certificate, and " + c.Obstacle}
	case c.Kind == "Pod" && e.State == serving.Stale:
		return problem.Advise("to restart what keeps the old certificate", syncCert(s.Namespace, s.Name, "--restart-stale"))
	case c.Kind == "Pod" && renews(e.Served, s.Certificate):
		return problem.Advice{Text: "Pod " + c.Namespace + "/" + c.Name + " serves a newer certificate than the Secret holds; restart it only if you rolled back on purpose"}
	case c.Kind == "Pod":
		return problem.Advice{Text: "see the log of Pod " + c.Namespace + "/" + c.Name}
	case e.State == serving.Unreachable:
		return problem.Advice{Text: "if a consumer's address cannot be reached from here, pass one that can with --address"}
	case len(e.HeldBy) > 0 && renews(e.Served, s.Certificate) && !renews(s.Certificate, e.Served):
		return problem.Advise("Secret "+e.HeldBy[0]+" has a newer certificate; to store that here", syncCert(s.Namespace, s.Name, "--from", e.HeldBy[0]))
	case v.check && c.Programmed != nil && !*c.Programmed:
		return problem.Advise("to make ingress-gce sync", syncCert(s.Namespace, s.Name))
	case e.State == serving.Stale && len(e.HeldBy) > 0 && renews(s.Certificate, e.Served):
		namespace, name, _ := strings.Cut(e.HeldBy[0], "/")
		return problem.Advise("if "+e.HeldBy[0]+" is a copy, renew it", syncCert(namespace, name, "--from", own))
	case e.State == serving.Default:
		return problem.Advice{Text: "a controller serves its default certificate when it cannot load the Secret or match the host; see its log"}
	case c.Kind == "Address" && e.State == serving.Stale && len(s.Workloads) > 0:
		return problem.Advise("if the server does not reload by itself", syncCert(s.Namespace, s.Name, "--restart-stale"))
	case !v.check:
		return problem.Advice{Text: "the Secret is stored; run the same command again to go on waiting"}
	}
	return problem.Advice{}
}

// renews reports whether it is safe to advise writing one certificate over another: it was
// not issued earlier, has the same type of key, and lacks no name.
func renews(renewed, old *serving.Certificate) bool {
	if renewed == nil || old == nil {
		return false
	}
	keyType := func(c *serving.Certificate) string { return strings.Fields(c.Key)[0] }
	isLater := renewed.NotBefore.After(old.NotBefore) || renewed.NotBefore.Equal(old.NotBefore) && !renewed.NotAfter.Before(old.NotAfter)
	return isLater && keyType(renewed) == keyType(old) &&
		!slices.ContainsFunc(old.Names, func(name string) bool { return !slices.Contains(renewed.Names, name) })
}

// consumerTally counts the consumers, and those that were found to be current or not.
type consumerTally struct{ hosts, pods, current, failing int }

func tallyConsumers(report serving.Report) (tally consumerTally) {
	for _, s := range report.Secrets {
		for _, c := range s.Consumers {
			if c.Kind == "Pod" {
				tally.pods++
			} else {
				tally.hosts++
			}
			if c.State == serving.Current {
				tally.current++
			} else if c.State != serving.Unchecked {
				tally.failing++
			}
		}
	}
	return tally
}

func (t consumerTally) String() string {
	switch {
	case t.pods == 0:
		return words.Count(t.hosts, "host")
	case t.hosts == 0:
		return words.Count(t.pods, "Pod")
	}
	return words.Count(t.hosts, "host") + " and " + words.Count(t.pods, "Pod")
}

func (t consumerTally) describeFailing() string { return strconv.Itoa(t.failing) + " of " + t.String() }
