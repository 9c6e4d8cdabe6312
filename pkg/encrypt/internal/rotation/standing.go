package rotation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// State is how a server stands against the config, or else against the others.
type State string

// All but Current hold up a rotation.
const (
	Unreachable = State(apiservers.Unreachable)
	Down        = State(apiservers.Down)

	Current State = "current"
	Differs State = "differs"
	Unknown State = "unknown"
)

// Evidence is how a server's state is known.
type Evidence string

// From the surest to the least sure.
const (
	ByHash       Evidence = "hash"
	ByProbe      Evidence = "probe"
	ByTime       Evidence = "time"
	ByCounters   Evidence = "counters"
	ByAssumption Evidence = "assumed"
)

// Verdict is one server's standing. What is unknown is empty.
type Verdict struct {
	Name       string      `json:"name"`
	State      State       `json:"state"`
	ConfigHash config.Hash `json:"configHash"`
	WriteKey   string      `json:"writeKey"`
	Evidence   Evidence    `json:"evidence"`
	Detail     string      `json:"detail,omitempty"`
	// CertificateExpires is the end of the certificate that it serves.
	CertificateExpires time.Time `json:"certificateExpires,omitzero"`
}

// Standing is every server's.
type Standing struct {
	// Verdicts are in the order of the survey's servers.
	Verdicts []Verdict
	// Doubt is why there may be more servers.
	Doubt        error
	RestartOrder []string
}

// StandingOf holds the servers against the config or, without one, against each other.
func StandingOf(g Goal, f Facts) Standing {
	at, _ := Locate(g, f)
	return situation{goal: g, Facts: f, at: at}.judgeServers()
}

func (s situation) judgeServers() Standing {
	st := Standing{Doubt: s.Servers.Doubt}
	probes := s.probes()
	for _, server := range s.Servers.Servers {
		verdict := Verdict{Name: server.Name, State: State(server.Presence), Detail: server.Absence}
		if server.Presence == apiservers.Reached {
			var probed *apiservers.Probed
			if len(probes) > 0 {
				probed, probes = &probes[0], probes[1:]
			}
			if s.hasConfig() {
				verdict = s.verdictOn(server, probed)
			} else {
				verdict = verdictWithoutConfig(server, probed, len(s.Servers.Servers))
			}
		}
		verdict.CertificateExpires = server.CertificateExpires
		st.Verdicts = append(st.Verdicts, verdict)
	}
	if !s.hasConfig() {
		markOutliers(st.Verdicts)
	}
	for _, c := range s.Copies {
		if c.NeedsRestart && !s.previousWillDo() {
			st.RestartOrder = append(st.RestartOrder, c.Host)
		}
	}
	return st
}

// probes are in the order of the servers that are reached. They hold until a server changes.
func (s situation) probes() []apiservers.Probed {
	p := s.Run.Probes
	if p == nil || s.Servers.ChangeSince(p.Servers) != "" {
		return nil
	}
	var results []apiservers.Probed
	for _, server := range s.Servers.Reached() {
		results = append(
			results,
			p.Results[slices.IndexFunc(p.Servers.Reached(), func(then apiservers.Server) bool { return then.SameProcess(server.Facts) })],
		)
	}
	return results
}

// previousWillDo is for a rewrite after a retirement: with the old keys or without, servers write alike.
func (s situation) previousWillDo() bool {
	return s.step.rewrite && s.Journal.To == s.at.Hash && s.Journal.Stage == config.StageFinished
}

func (s situation) allReportHashes() bool {
	return !slices.ContainsFunc(s.Servers.Reached(),
		func(server apiservers.Server) bool { return !server.ReportsHash() })
}

// accepted has the config, and after an interrupted run its edited form too. In a recovery the copies may differ.
func (s situation) accepted() []Version {
	if s.at.Unfinished != nil || s.goal.diagnoses() {
		return s.versions()
	}
	return []Version{s.at.Version}
}

func (s situation) verdictOn(server apiservers.Server, probed *apiservers.Probed) Verdict {
	verdict := Verdict{Name: server.Name, State: Current, ConfigHash: server.Hash}
	switch {
	case server.ReportsHash():
		verdict.Evidence = ByHash
		// A mark makes no difference, unless it is the one that we are waiting to see loaded.
		awaitsMark := s.Journal.Marked && s.Journal.To == s.at.Hash
		loaded := func(v Version) bool { return server.Hash == v.Hash || server.Hash == v.Unmarked && !awaitsMark }
		if i := slices.IndexFunc(s.accepted(), loaded); i >= 0 {
			verdict.WriteKey = s.accepted()[i].Layout.Writer().Name
		} else if !s.previousWillDo() || server.Hash != s.Journal.From {
			verdict.State, verdict.Detail = Differs, s.hashDifference(server)
		}
	// No one can vouch for an edit that this run has only just made.
	case s.goal.AssumeLoaded && s.Run.Edits == nil:
		verdict.Evidence = ByAssumption
	case s.previousWillDo():
	case !s.loadedInTime(server):
		verdict.State, verdict.Evidence = Differs, ByTime
		verdict.Detail = "it has not started or reloaded since the config was written" + s.reloadTrouble(server)
	case s.needsOwnCopy() && s.lacksOwnCopy(server):
		verdict.State, verdict.Detail = Unknown, s.whyUnknown(server)
	case s.needsOwnCopy() && !s.ours() && s.Copies[0].Written.IsZero():
		verdict.State = Unknown
		verdict.Detail = "before 1.34 it takes the time of the config's writing, which this location does not have"
	default:
		verdict.Evidence = ByTime
	}
	if key, only := onlyWriter(server); only && verdict.WriteKey == "" {
		verdict.WriteKey, verdict.Evidence = key.Name, cmp.Or(verdict.Evidence, ByCounters)
	}
	if probed != nil {
		s.addProbe(&verdict, *probed)
	}
	return verdict
}

func (s situation) addProbe(verdict *Verdict, probed apiservers.Probed) {
	if probed.Err != nil {
		verdict.State, verdict.Evidence, verdict.Detail = Differs, ByProbe, probed.Err.Error()
		return
	}
	if verdict.Evidence != ByHash && verdict.State == Current {
		verdict.Evidence = ByProbe
	}
	verdict.WriteKey = firstOrPlaintext(probed.Writers).Name
	for _, accepted := range s.accepted() {
		if writesAs(accepted.Layout, probed.Writers) {
			verdict.WriteKey = firstOrPlaintext(accepted.Layout.KeysOf(config.Secrets)).Name
			return
		}
	}
	verdict.State, verdict.Evidence = Differs, ByProbe
	verdict.Detail = "it runs without an encryption config for Secrets"
	if len(probed.Writers) > 0 {
		verdict.Detail = fmt.Sprintf("it writes with %s, but the config says %s", verdict.WriteKey,
			s.at.Layout.Writer().Name)
	}
}

// onlyWriter returns the one key that a server which has never reloaded writes Secrets with.
func onlyWriter(server apiservers.Server) (config.Key, bool) {
	keys := server.WritersSince(apiservers.Facts{}, config.Secrets.Resource)
	return firstOrPlaintext(keys), len(keys) == 1 && server.Reloaded.IsZero()
}

// firstOrPlaintext returns the key that writes, given a resource's keys.
func firstOrPlaintext(keys []config.Key) config.Key {
	if len(keys) == 0 {
		return config.Plaintext
	}
	return keys[0]
}

// strayWriter returns a key among those written with that no entry of the layout writes with.
func strayWriter(layout config.Layout, written []config.Key) (config.Key, bool) {
	for _, key := range written {
		if key != config.Plaintext && !apiservers.Includes(layout.Writers(), key) {
			return key, true
		}
	}
	return config.Key{}, false
}

// writesAs reports whether the keys that rose during a probe are the layout's. Those of
// other resources may be among them.
func writesAs(layout config.Layout, rose []config.Key) bool {
	if _, found := strayWriter(layout, rose); found {
		return false
	}
	keys := layout.KeysOf(config.Secrets)
	return keys == nil ||
		slices.ContainsFunc(rose, func(key config.Key) bool { return apiservers.Includes(keys[:1], key) })
}

func (st Standing) current() int {
	return len(filter(st.Verdicts, func(v Verdict) bool { return v.State == Current }))
}

func (st Standing) agreed() bool {
	return st.Doubt == nil && st.RestartOrder == nil && st.current() == len(st.Verdicts)
}

// onlyUnknown is true if waiting cannot help: all is well as far as it can be seen.
func (st Standing) onlyUnknown() bool {
	return st.Doubt == nil && st.RestartOrder == nil &&
		all(st.Verdicts, func(v Verdict) bool { return v.State == Current || v.State == Unknown })
}

func (st Standing) someDiffers() bool {
	return slices.ContainsFunc(st.Verdicts, func(v Verdict) bool { return v.State == Differs })
}
