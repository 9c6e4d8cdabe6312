package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune"
)

// ID names a check. Monitors depend on it, so it keeps its meaning.
type ID string

// State is a check's verdict.
type State string

// The states.
const (
	OK        State = "ok"
	Warning   State = "warning"
	Problem   State = "problem"
	Unchecked State = "unchecked"
)

var worstFirst = []State{Problem, Warning, Unchecked, OK}

// Check is one line of the report.
type Check struct {
	ID      ID     `json:"id"`
	State   State  `json:"state"`
	Summary string `json:"summary"`
	// Next is empty if the state is OK.
	Next problem.Command `json:"next"`
	// Incomplete is set if any of it could not be checked, whatever the rest showed.
	Incomplete bool `json:"incomplete,omitempty"`
}

// finding is one thing that a check saw. The worst decides.
type finding struct {
	state State
	text  string
	next  problem.Command
}

type findings []finding

func one(state State, format string, args ...any) findings {
	return findings{{state: state, text: fmt.Sprintf(format, args...)}}
}

func each[T any](state State, texts []T) (all findings) {
	for _, text := range texts {
		all = append(all, one(state, "%v", text)...)
	}
	return all
}

func (all findings) then(next problem.Command) findings {
	for i := range all {
		all[i].next = next
	}
	return all
}

func couldNotRun(err error) findings {
	return one(Unchecked, "%s", strings.Join(problem.Lines(err), " ")).then(firstCommand(problem.AdviceOf(err)))
}

// check judges the facts. It finds nothing, and is left out, where it does not apply.
type check struct {
	id    ID
	judge func(facts) findings
	// details is the command that shows more. It is next, unless a finding knows a better one.
	details problem.Command
}

func (j *job) checks() []check {
	status, audit := problem.Plugin("status"), problem.Plugin("sync-cert", "--check", "-A")
	statusOfNodes := problem.Plugin("status", "--encryption-config", encrypt.Auto)
	if j.nodes {
		status = statusOfNodes
	}
	all := []check{
		{"encryption", enabled, status},
		{"plaintext", ifEncrypted(plaintext), problem.Plugin("status", "--count")},
		{"key-age", ifEncrypted(j.keyAge), status},
		{"rotation", ifEncrypted(rotation), status},
		{"api-servers", withStatus(servers), status},
		{"readable", withStatus(readable), problem.Plugin("status", "--count")},
		{"restart", withStatus(restart), status},
		{"snapshots", ifEncrypted(snapshots), status},
		{"cert-expiry", certificateExpiry, audit},
		{"cert-served", certificatesServed, audit},
		{"cert-renewal", certificateRenewal, audit},
		{"api-server-certs", serverCertificates, problem.Plugin("status", "-o", "yaml")},
		{"leaked-secrets", leaks, problem.Plugin("prune-orphans", "-A", "--rules", "all", "--dry-run")},
		{"cluster-api", clusterAPI, problem.Plugin("check-bootstrap", "-A")},
	}
	if j.nodes {
		all = append(all,
			check{"node-configs", nodeConfigs, statusOfNodes},
			check{"node-pki", nodePKI, problem.Plugin("check-bootstrap", "--nodes")})
	}
	return all
}

func (c check) sumUp(all findings) Check {
	slices.SortStableFunc(all, func(a, b finding) int {
		return slices.Index(worstFirst, a.state) - slices.Index(worstFirst, b.state)
	})
	worst, more := all[0], 0
	result := Check{ID: c.id, State: worst.state, Summary: strings.TrimSuffix(worst.text, ".")}
	for i, f := range all {
		result.Incomplete = result.Incomplete || f.state == Unchecked
		if i > 0 && f.state != OK {
			more++
		}
	}
	if more > 0 {
		result.Summary += fmt.Sprintf(" (and %d more)", more)
	}
	if result.Next = worst.next; worst.state != OK && worst.next.IsZero() {
		result.Next = c.details
	}
	return result
}

func withStatus(judge func(facts) findings) func(facts) findings {
	return func(seen facts) findings {
		if err := seen.status.err; err != nil {
			return one(Unchecked, "the status of encryption could not be read").
				then(firstCommand(problem.AdviceOf(err)))
		}
		return judge(seen)
	}
}

func ifEncrypted(judge func(facts) findings) func(facts) findings {
	return withStatus(func(seen facts) findings {
		if s := seen.status.value; s.Enabled != nil && !*s.Enabled {
			return nil
		}
		return judge(seen)
	})
}

// step advises a command that changes the key only where it finds the config by itself, and
// nothing else is wrong. Elsewhere, status says what to do.
func step(s *encrypt.Status, command encrypt.Command) problem.Command {
	switch {
	case command == "" || !s.Distribution.Auto || len(s.Alerts)+len(s.Warnings)+len(s.Advice) > 0 || s.Run != nil,
		s.ServersAgree == nil || !*s.ServersAgree:
		return problem.Command{}
	case command == encrypt.CommandReencrypt:
		return problem.Plugin("reencrypt", "--encryption-config", encrypt.Auto)
	}
	return problem.Plugin(string(command))
}

func isPlaintext(group encrypt.Stored) bool { return group.Provider == "identity" }

func enabled(seen facts) findings {
	if seen.status.err != nil {
		return couldNotRun(seen.status.err)
	}
	s, owner := seen.status.value, ""
	if s.Distribution.Procedure != "" {
		owner = "; the key belongs to " + s.Distribution.Name
	}
	switch {
	case s.Enabled != nil && !*s.Enabled:
		return one(Problem, "off: Secrets are stored as plaintext%s", owner).then(step(s, encrypt.CommandEnable))
	case s.Enabled != nil:
		key := s.ActiveKey
		if i := slices.IndexFunc(s.Keys,
			func(key encrypt.Key) bool { return key.Active && key.Provider != "" }); i >= 0 {
			key = fmt.Sprintf("%s (%s)", s.Keys[i].Name, s.Keys[i].Provider)
		}
		return one(OK, "on, with %s%s", key, owner)
	case owner != "":
		return one(Unchecked, "the API servers do not show it%s", owner)
	}
	// What is stored proves nothing: it stays encrypted when identity moves to the top of the config.
	return one(Unchecked, "no API server has shown which key it writes with").then(problem.Plugin("status", "--probe"))
}

func plaintext(seen facts) (all findings) {
	if seen.notCounted != nil {
		return couldNotRun(seen.notCounted)
	}
	s, total := seen.status.value, 0
	for _, group := range s.Stored {
		total += group.Count
		if isPlaintext(group) {
			all = append(all, one(Problem, "%s: %d stored as plaintext", group.Resource, group.Count)...)
		}
	}
	if s.Enabled != nil && len(s.Alerts) == 0 && s.Run == nil {
		all = all.then(problem.Plugin("reencrypt"))
	}
	if all = append(all, unreached(s)...); s.CountIsShort && !s.ServersUnasked {
		all = append(all, one(Unchecked, "not every Secret could be counted")...)
	}
	return append(all, one(OK, "none among %s", words.Count(total, "stored object"))...)
}

func (j *job) keyAge(seen facts) (all findings) {
	s, state, limit := seen.status.value, Warning, keyAgeWarning
	if j.maxKeyAge > 0 {
		state, limit = Problem, j.maxKeyAge
	}
	for _, key := range s.Keys {
		var rotate problem.Command
		if !key.Provider.IsKMS() {
			rotate = step(s, encrypt.CommandRotateKeys)
		}
		switch age := seen.now.Sub(key.Created); {
		case !key.Active || key.Provider == "identity":
		case key.Created.IsZero() && j.maxKeyAge > 0 && !key.Provider.IsKMS():
			// A key that was made by hand and never rotated is the one that the limit is meant to find.
			all = append(all, one(Problem, "%s may be over the limit: nothing shows when it was made", key.Name).
				then(rotate)...)
		case key.Created.IsZero() || age < -time.Hour:
			all = append(all, one(Unchecked, "nothing shows when %s was made", key.Name).then(rotate)...)
		case age > limit:
			all = append(all, one(state, "%s is %s old", key.Name, duration.HumanDuration(age)).then(rotate)...)
		default:
			all = append(all, one(OK, "the write key is %s old", duration.HumanDuration(max(age, 0)))...)
		}
	}
	if all == nil {
		return one(Unchecked, "the write key is unknown")
	}
	return all
}

// rotation also takes the alerts that no other check has, so that none is lost.
func rotation(seen facts) findings {
	s := seen.status.value
	taken := slices.Concat(s.Unreadable, s.CannotRestart, s.Unhealthy, s.StaleKeyCopy)
	others := slices.DeleteFunc(slices.Clone(s.Alerts),
		func(alert string) bool { return slices.Contains(taken, alert) })
	return append(each(Problem, others), stage(seen)...)
}

func stage(seen facts) findings {
	s := seen.status.value
	isOld := func(group encrypt.Stored) bool {
		return !isPlaintext(group) && s.ActiveKey != "" &&
			!slices.ContainsFunc(s.Keys, func(key encrypt.Key) bool { return key.Active && key.Name == group.Key })
	}
	switch old := slices.IndexFunc(s.Stored, isOld); {
	case s.Run != nil:
		return one(Warning, "%s is being run by %s", s.Run.Command,
			s.Run.Holder).then(problem.Plugin("status", "--watch"))
	case !slices.Contains([]encrypt.Stage{encrypt.StageUnknown, encrypt.StageStart, encrypt.StageFinished}, s.Stage):
		return one(Problem, "half done, at stage %s", s.Stage).then(step(s, s.Next))
	case old >= 0:
		return one(Problem, "half done: %d %s are still under %s", s.Stored[old].Count, s.Stored[old].Resource,
			s.Stored[old].Key).
			then(step(s, encrypt.CommandReencrypt))
	case s.Stage != encrypt.StageUnknown:
		return one(OK, "none is under way")
	case s.Distribution.Procedure != "":
		return one(Unchecked, "%s rotates the key, and does not show its stage", s.Distribution.Name)
	}
	return onlyTheConfigShows(seen, "the stage")
}

func onlyTheConfigShows(seen facts, what string) findings {
	unchecked := one(Unchecked, "only the config shows %s", what)
	if seen.status.value.Distribution.Auto && !seen.withNodes {
		return unchecked.then(problem.Plugin("doctor", "--nodes"))
	}
	return unchecked
}

func servers(seen facts) findings {
	s := seen.status.value
	all := each(Problem, s.Unhealthy)
	for _, server := range s.Servers {
		if server.State == encrypt.ServerDown {
			all = append(all, one(Warning, "%s is down, and may come back with another config", server.Name)...)
		}
	}
	switch {
	case s.ServersAgree == nil:
		return append(all, one(Unchecked, "not every server could be shown to have the same config")...)
	case !*s.ServersAgree && s.Run != nil:
		return append(all, one(Warning, "they differ, as they do during a rotation")...)
	case !*s.ServersAgree:
		return append(all, one(Problem, "they do not all have the same encryption config")...)
	case len(s.Servers) == 1:
		return append(all, one(OK, "only one was found, and it is ready")...)
	}
	return append(all, one(OK, "all %d are ready, and no difference was seen", len(s.Servers))...)
}

// firstCommand is empty if the advice names none.
func firstCommand(advice []problem.Advice) problem.Command {
	for _, a := range advice {
		if !a.Command.IsZero() {
			return a.Command
		}
	}
	return problem.Command{}
}

// unreached is the finding that a server's silence adds to a check, if any was silent.
func unreached(s *encrypt.Status) findings {
	if s == nil || s.ServersUnasked {
		return one(Unchecked, "not every API server could be asked")
	}
	return nil
}

func readable(seen facts) findings {
	s := seen.status.value
	all := each(Problem, s.Unreadable).then(firstCommand(s.Advice))
	if seen.notCounted != nil {
		all = append(all, couldNotRun(seen.notCounted)...)
	}
	return append(all, one(OK, "every Secret can be read")...)
}

func restart(seen facts) findings {
	s := seen.status.value
	all := slices.Concat(each(Problem, s.CannotRestart), unreached(s))
	if s.UpgradeUnchecked {
		all = append(all, one(Unchecked, "unknown whether an upgrade would keep the config")...)
	}
	for _, warning := range s.Warnings {
		// status has the other sentences, which say what to do.
		sentence, _, _ := strings.Cut(warning.Text, ". ")
		all = append(all, one(Warning, "%s", sentence)...)
	}
	if s.FilesUnseen {
		all = append(all, onlyTheConfigShows(seen, "whether a server could start again")...)
	}
	return append(all, one(OK, "no sign that a server could not start again")...)
}

func snapshots(seen facts) findings {
	s := seen.status.value
	writesWithKMS := slices.ContainsFunc(s.Keys,
		func(key encrypt.Key) bool { return key.Active && key.Provider.IsKMS() })
	switch {
	case s.StaleKeyCopy != nil && s.Distribution.Auto && len(s.Alerts) == len(s.StaleKeyCopy):
		return each(Problem, s.StaleKeyCopy).then(problem.Plugin("backup"))
	case s.StaleKeyCopy != nil:
		return each(Problem, s.StaleKeyCopy)
	case s.SnapshotsCarryKeys != nil && *s.SnapshotsCarryKeys:
		return one(OK, "etcd's snapshots carry their keys")
	case s.Distribution.Procedure != "" && !s.Distribution.Auto, s.SnapshotsCarryKeys == nil && writesWithKMS:
		return nil
	case s.SnapshotsCarryKeys == nil:
		return one(Unchecked, "unknown whether etcd's snapshots carry their keys")
	case s.Distribution.Auto && len(s.Alerts) == 0:
		return one(Warning,
			"etcd's snapshots do not carry their keys").then(problem.Plugin("backup", "--backup-recipient", "KEY"))
	}
	return one(Warning, "etcd's snapshots do not carry their keys").then(problem.Help("backups"))
}

func nodeConfigs(seen facts) findings {
	if seen.nodesNotRead != nil {
		return couldNotRun(seen.nodesNotRead)
	}
	if seen.status.value.CannotRestart != nil {
		return one(Unchecked, "not every node has a copy that could be read")
	}
	if files := seen.status.value.Distribution.Files; len(files) > 0 {
		return one(OK, "read %s for the checks above", words.Count(len(files), "copy|copies"))
	}
	return nil
}

var (
	expiryCauses  = []serving.Cause{serving.Expired, serving.Expiring}
	renewalCauses = []serving.Cause{serving.RenewalFailed, serving.RenewalPending, serving.RenewalUnknown}
	servingStates = map[serving.Severity]State{
		serving.Problem: Problem,
		serving.Warning: Warning,
		serving.Gap:     Unchecked,
	}
)

func certificates(seen facts, concerns func(serving.Cause) bool, ok string) (all findings) {
	report := seen.certificates.value
	if seen.certificates.err != nil {
		return couldNotRun(seen.certificates.err)
	}
	for _, f := range report.Findings {
		if !concerns(f.Cause) || f.Cause == serving.Unprobed && len(report.Secrets) == 0 {
			continue
		}
		found := finding{servingStates[f.Severity], f.Text, f.Advice.Command}
		if namespace, name, ok := strings.Cut(f.Secret, "/"); ok {
			if !strings.Contains(f.Text, f.Secret) {
				found.text = f.Secret + ": " + f.Text
			}
			if found.next.IsZero() {
				found.next = problem.Plugin("sync-cert", name, "-n", namespace, "--check")
			}
		}
		all = append(all, found)
	}
	if len(report.Secrets) == 0 {
		return append(all, one(OK, "there are no TLS Secrets")...)
	}
	return append(all, one(OK, ok, words.Count(len(report.Secrets), "TLS Secret"))...)
}

func certificateExpiry(seen facts) findings {
	all := certificates(seen, func(c serving.Cause) bool { return slices.Contains(expiryCauses, c) },
		"none of %s expires soon")
	for _, secret := range seen.certificates.value.Secrets {
		if secret.Certificate == nil {
			name := secret.Namespace + "/" + secret.Name
			all = append(all, one(Unchecked, "%s has no certificate that can be read", name)...)
		}
	}
	return all
}

func certificateRenewal(seen facts) findings {
	return certificates(seen, func(c serving.Cause) bool { return slices.Contains(renewalCauses, c) },
		"none has failed, of %s")
}

func certificatesServed(seen facts) findings {
	return certificates(seen, func(c serving.Cause) bool {
		return !slices.Contains(expiryCauses, c) && !slices.Contains(renewalCauses, c)
	}, "what uses %s serves what is stored")
}

// firstServerExpiry is zero if no server showed a certificate.
func (seen facts) firstServerExpiry() time.Time {
	first := seen.certificateExpires
	if seen.status.value == nil {
		return first
	}
	for _, server := range seen.status.value.Servers {
		if expires := server.CertificateExpires; !expires.IsZero() && (first.IsZero() || expires.Before(first)) {
			first = expires
		}
	}
	return first
}

func serverCertificates(seen facts) findings {
	expires := seen.firstServerExpiry()
	switch left, date := expires.Sub(seen.now), expires.UTC().Format(time.DateOnly); {
	case expires.IsZero():
		return one(Unchecked, "no API server showed a certificate")
	case left <= 0:
		// Nothing that goes through the API can work now.
		return one(Problem, "an API server's certificate expired on %s; on its node, see which others did", date).
			then(problem.Plugin("check-bootstrap", "--pki-dir", "/etc/kubernetes/pki"))
	case left < expiryWarning:
		soon := one(Warning, "an API server's certificate expires on %s", date)
		if s := seen.status.value; s != nil && s.Distribution.Name == "kubeadm" {
			return soon.then(problem.Plugin("check-bootstrap", "--nodes"))
		}
		return soon
	default:
		return append(unreached(seen.status.value), one(OK, "valid until %s", date)...)
	}
}

func leakedByRule(plan *prune.Plan) map[prune.Rule]int {
	leaked := map[prune.Rule]int{}
	for _, item := range plan.Items {
		if item.Verdict == prune.Orphan {
			leaked[item.Rule]++
		}
	}
	return leaked
}

func leaks(seen facts) (all findings) {
	if seen.leaks.err != nil {
		return couldNotRun(seen.leaks.err)
	}
	plan := seen.leaks.value
	leaked := leakedByRule(plan)
	var counts []string
	for _, rule := range slices.Sorted(maps.Keys(leaked)) {
		counts = append(counts, fmt.Sprintf("%d %s", leaked[rule], rule))
	}
	if counts != nil {
		all = one(Warning, "leaked, by rule: %s", strings.Join(counts, ", "))
	}
	if i := slices.IndexFunc(plan.Items, func(item prune.Item) bool { return item.Verdict == prune.Unknown }); i >= 0 {
		all = append(all, one(Unchecked, "some Secrets could not be judged: %s", plan.Items[i].Reason)...)
	}
	if slices.ContainsFunc(plan.Items, func(item prune.Item) bool { return item.Leftover }) {
		return append(all, one(OK, "no rule proves any, but prune-orphans lists likely leftovers")...)
	}
	return append(all, one(OK, "none among %s", words.Count(len(plan.Items), "Secret"))...)
}

var bootstrapStates = map[bootstrap.Severity]State{
	bootstrap.SeverityError: Problem, bootstrap.SeverityWarning: Warning, bootstrap.SeverityUnverified: Unchecked,
}

func keyMaterial(p part[bootstrap.Report], noun string) (all findings) {
	if p.err != nil {
		return couldNotRun(p.err)
	}
	for _, f := range p.value.Findings {
		all = append(all, one(cmp.Or(bootstrapStates[f.Severity], OK), "%s: %s", f.Object, f.Message)...)
	}
	return append(one(OK, "sound in %s", words.Count(len(p.value.Checked), noun)), all...)
}

func clusterAPI(seen facts) findings {
	if p := seen.clusterAPI; errors.Is(p.err, bootstrap.ErrNoClusterAPI) || p.err == nil && len(p.value.Checked) == 0 {
		return nil
	}
	return keyMaterial(seen.clusterAPI, "Cluster")
}

func nodePKI(seen facts) findings { return keyMaterial(seen.nodePKI, "node") }
