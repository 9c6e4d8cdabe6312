package doctor

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/term"
	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/fleet"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune"
)

// Report is the checks, with the evidence for them. What could not be read is null.
type Report struct {
	Time time.Time `json:"time"`
	// Version is the plugin's. Context is set if the user named one.
	Version       string `json:"version"`
	Context       string `json:"context,omitempty"`
	Cluster       string `json:"cluster"`
	ClusterUID    string `json:"clusterUid"`
	ServerVersion string `json:"serverVersion"`

	Checks []Check `json:"checks"`

	Keys    []encrypt.Key      `json:"keys"`
	Stored  []encrypt.Stored   `json:"stored"`
	Servers []encrypt.Server   `json:"servers"`
	History []encrypt.PastRun  `json:"history"`
	Leaked  map[prune.Rule]int `json:"leaked"`
	// FirstExpiry has the earliest end of a certificate, for each place that has one.
	FirstExpiry map[Place]time.Time `json:"firstExpiry"`
	// Error is why the cluster could not be asked.
	Error string `json:"error,omitempty"`

	// blind is set if the cluster answered, but showed neither its encryption nor its Secrets.
	blind bool
}

// Place is where certificates were read: api-servers, secrets, cluster-api or nodes.
type Place string

// report is pure. err is why nothing could be read.
func (j *job) report(seen facts, err error) *Report {
	r := &Report{Time: seen.now, ServerVersion: seen.serverVersion, FirstExpiry: firstExpiry(seen)}
	for _, c := range j.checks() {
		all := one(Unchecked, "the cluster could not be asked")
		if err == nil || c.id == "api-server-certs" && !seen.certificateExpires.IsZero() {
			all = c.judge(seen)
		}
		if all != nil {
			r.Checks = append(r.Checks, c.sumUp(all))
		}
	}
	if err != nil {
		r.Error = err.Error()
		return r
	}
	r.blind = seen.status.err != nil && seen.certificates.err != nil && seen.leaks.err != nil
	if s := seen.status.value; seen.status.err == nil {
		r.ClusterUID, r.Keys, r.Servers = s.ClusterUID, s.Keys, s.Servers
		if seen.notCounted == nil {
			r.Stored = append([]encrypt.Stored{}, s.Stored...)
		}
	}
	if seen.history.err == nil {
		r.History = seen.history.value.Runs
	}
	if seen.leaks.err == nil {
		r.Leaked = leakedByRule(seen.leaks.value)
	}
	return r
}

func firstExpiry(seen facts) map[Place]time.Time {
	first := map[Place]time.Time{}
	note := func(place Place, expires time.Time) {
		if earlier, known := first[place]; !expires.IsZero() && (!known || expires.Before(earlier)) {
			first[place] = expires.UTC()
		}
	}
	note("api-servers", seen.firstServerExpiry())
	for _, secret := range seen.certificates.value.Secrets {
		if secret.Certificate != nil {
			note("secrets", secret.Certificate.NotAfter)
		}
	}
	for _, certificate := range seen.clusterAPI.value.Certificates {
		note("cluster-api", certificate.NotAfter)
	}
	for _, certificate := range seen.nodePKI.value.Certificates {
		note("nodes", certificate.NotAfter)
	}
	return first
}

func (r *Report) count(state State) (count int) {
	for _, c := range r.Checks {
		if c.State == state {
			count++
		}
	}
	return count
}

func (r *Report) tally() string {
	return fmt.Sprintf("%s, %s, %d unchecked, %d ok", words.Count(r.count(Problem), "problem"),
		words.Count(r.count(Warning), "warning"), r.count(Unchecked), r.count(OK))
}

func (r *Report) verdict(strict bool) error {
	var incomplete []ID
	for _, c := range r.Checks {
		if c.Incomplete {
			incomplete = append(incomplete, c.ID)
		}
	}
	switch {
	case r.count(Problem) > 0:
		return cli.ErrFindings
	case r.blind:
		return problem.Failf("neither the encryption nor the Secrets could be checked").
			Then("for the role that doctor needs, see", problem.Help("rbac"))
	case strict && incomplete != nil:
		return problem.Refusef("--strict was given, and not all was checked in %s", words.List(incomplete))
	}
	return nil
}

func (r *Report) print(env *cli.Env) {
	for _, c := range r.Checks {
		if r.Error != "" && c.State == Unchecked {
			continue
		}
		env.Linef("%-9s  %-16s  %s", c.State, c.ID, c.Summary)
		if c.State != OK {
			env.Linef("%-9s  next: %s", "", c.Next)
		}
	}
	env.Linef("")
	env.Linef("%s.", r.tally())
}

// PrintMany prints the metrics of all clusters as one document.
func (*job) PrintMany(env *cli.Env, entries []fleet.Entry) error {
	var reports []*Report
	for _, entry := range entries {
		if r, ok := entry.Result.(*Report); ok {
			reports = append(reports, r)
		}
	}
	return printMetrics(env.Out, reports)
}

// sample writes one value. Its labels are names and values in turn.
type sample func(value int64, labels ...string)

var metrics = []struct {
	name, help string
	samples    func(*Report, sample)
}{
	{"doctor_timestamp_seconds", "When doctor ran.", func(r *Report, add sample) { add(r.Time.Unix()) }},
	{"doctor_reached", "1 if the cluster could be asked.", func(r *Report, add sample) { add(bit(r.Error == "")) }},
	{"check", "1 for the state that a check is in, and 0 for the others.", func(r *Report, add sample) {
		for _, c := range r.Checks {
			for _, state := range worstFirst {
				add(bit(c.State == state), "check", string(c.ID), "state", string(state))
			}
		}
	}},
	{"stored_objects", "Objects in etcd, by key.", func(r *Report, add sample) {
		for _, s := range r.Stored {
			add(int64(s.Count), "resource", s.Resource, "provider", string(s.Provider), "key", s.Key, "key_id", s.KeyID)
		}
	}},
	{"write_key_created_timestamp_seconds", "When the write key was made.", func(r *Report, add sample) {
		for _, key := range r.Keys {
			if key.Active && !key.Created.IsZero() {
				add(key.Created.Unix(), "provider", string(key.Provider), "key", key.Name)
			}
		}
	}},
	{
		"certificate_expiry_timestamp_seconds",
		"When the first certificate in a place expires.",
		func(r *Report, add sample) {
			for _, place := range slices.Sorted(maps.Keys(r.FirstExpiry)) {
				add(r.FirstExpiry[place].Unix(), "place", string(place))
			}
		},
	},
	{"leaked", "Leaked Secrets, by rule.", func(r *Report, add sample) {
		for _, rule := range slices.Sorted(maps.Keys(r.Leaked)) {
			add(int64(r.Leaked[rule]), "rule", string(rule))
		}
	}},
}

func bit(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

// printMetrics writes Prometheus's text format, without the timestamps that a textfile collector refuses.
func printMetrics(w io.Writer, reports []*Report) error {
	var text strings.Builder
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace
	for _, metric := range metrics {
		name := "kubectl_secrets_" + metric.name
		fmt.Fprintf(&text, "# HELP %s %s\n# TYPE %[1]s gauge\n", name, metric.help)
		for _, r := range reports {
			metric.samples(r, func(value int64, labels ...string) {
				var pairs []string
				for label := range slices.Chunk(append([]string{"context", r.Context, "server", r.Cluster}, labels...), 2) {
					if label[1] != "" {
						pairs = append(pairs, label[0]+`="`+quote(term.Escape(label[1]))+`"`)
					}
				}
				fmt.Fprintf(&text, "%s{%s} %d\n", name, strings.Join(pairs, ","), value)
			})
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}
