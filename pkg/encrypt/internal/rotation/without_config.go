package rotation

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// Without a config, the servers are held against each other, and the write key is learnt from their counters.

var unknownKey = config.Key{Name: "unknown"}

func layoutFor(resources []schema.GroupResource, writer config.Key) config.Layout {
	return config.Layout{{Resources: resources, Keys: []config.Key{writer}}}
}

// layout is the config's, or else what the rewrite revealed of it.
func (s situation) layout() config.Layout {
	if s.hasConfig() {
		return s.at.Layout
	}
	if written := s.writtenWith(); len(written) == 1 {
		return layoutFor(s.resources(), written[0])
	}
	return layoutFor(s.resources(), unknownKey)
}

// resources are those to rewrite: what the user named or else Secrets, with all that the servers show to be encrypted.
func (s situation) resources() []schema.GroupResource {
	resources := slices.Clone(s.goal.Resources)
	if census := s.Run.Census; census != nil && census.MayPatchAll {
		for _, g := range census.Groups {
			if isKey(g.Key) && !g.Shared && !slices.Contains(resources, g.Resource) {
				resources = append(resources, g.Resource)
			}
		}
	}
	return resources
}

// LayoutToRead covers what the config names or, without one, Secrets and whatever the servers' counters show
// to be encrypted.
func (f Facts) LayoutToRead(at Position) config.Layout {
	if at.Layout != nil {
		return EverythingNamed(at.Layout)
	}
	resources := []schema.GroupResource{config.Secrets}
	for _, server := range f.Servers.Reached() {
		for _, name := range server.EncryptedResources() {
			if resource := schema.ParseGroupResource(name); !slices.Contains(resources, resource) {
				resources = append(resources, resource)
			}
		}
	}
	return layoutFor(resources, unknownKey)
}

// ChoosesObjects is true where the user chose what to write: a forced write is too much for a resource that no one
// named.
func (g Goal) ChoosesObjects() bool { return g.ResourcesGiven || g.Narrowed || g.RewriteAll }

func (s situation) takesCensus() bool {
	return !s.hasConfig() && !s.goal.ChoosesObjects() && !s.CannotGet && s.Run.Census == nil && s.Run.Rewrite == nil &&
		s.Servers.Complete()
}

// writtenWith returns the keys that the resources were written with since the rewrite began.
func (s situation) writtenWith() []config.Key {
	if s.Run.Rewrite == nil {
		return nil
	}
	keys := map[config.Key]int{}
	for _, server := range s.Servers.Reached() {
		earlier, _ := s.Run.Rewrite.Servers.Earlier(server)
		for _, resource := range s.Run.Rewrite.Resources {
			for _, key := range server.WritersSince(earlier, resource.String()) {
				keys[key]++
			}
		}
	}
	// A repeated rewrite may have nothing left to write.
	if len(keys) == 0 && s.Run.Rewrites > 1 {
		s.Run.Rewrites, s.Run.Rewrite = 1, s.sinceStart()
		return s.writtenWith()
	}
	return apiservers.SortedKeys(keys)
}

// sinceStart is the rewrite as if it had begun with the run.
func (s situation) sinceStart() *Rewritten {
	whole := *s.Run.Rewrite
	whole.Servers = s.Run.FirstServers
	return &whole
}

func (s situation) sameHashes() bool {
	servers := s.Servers.Reached()
	return len(servers) < 2 ||
		s.allReportHashes() &&
			!slices.ContainsFunc(servers, func(server apiservers.Server) bool { return server.Hash != servers[0].Hash })
}

// checkServersAlike refuses servers that are known to write differently: the rewrite would
// spread data that some of them cannot read. What cannot be known only costs the verification.
func (s situation) checkServersAlike() Action {
	servers, probes := s.Servers.Reached(), s.probes()
	switch {
	case s.sameHashes(), s.goal.DryRun:
		return nil
	case probes == nil:
		return Probe{}
	}
	for i, probed := range probes {
		if probed.Err != nil && !errors.Is(probed.Err, apiservers.ErrCannotRead) {
			return nil
		}
		if probed.Err != nil || !slices.Equal(probed.Writers, probes[0].Writers) {
			cause := cmp.Or(
				probed.Err,
				fmt.Errorf("it writes with %s, but %s with %s", writerNames(probed.Writers), servers[0].Name,
					writerNames(probes[0].Writers)),
			)
			return refuse(
				ServersLag,
				problem.Refusef("the API servers do not write alike: %s: %w", servers[i].Name, cause).
					Hintf("give them all the same config, with every key that any of them has, "+
						"and run this command again"),
			)
		}
	}
	return nil
}

// doubtWithoutConfig is empty if the rewrite was seen to move objects to the one key that every server writes with.
func (s situation) doubtWithoutConfig() string {
	first, written := s.Run.FirstServers, s.writtenWith()
	if err := cmp.Or(incomplete(first), incomplete(s.Servers)); err != nil {
		return err.Error()
	}
	if !s.sameHashes() && slices.ContainsFunc(s.probes(), func(p apiservers.Probed) bool { return p.Err != nil }) {
		return "the API servers could not be shown to write alike"
	}
	otherConfig := slices.ContainsFunc(s.Servers.Servers,
		func(server apiservers.Server) bool { return server.Hash == "" || server.Hash != first.Servers[0].Hash })
	switch change := s.Servers.ChangeSince(first); {
	case change != "" && otherConfig:
		return change + " during the rewrite"
	case len(written) > 1, len(written) == 1 && written[0] == config.Plaintext:
		return "the API servers wrote with " + writerNames(written)
	case len(written) == 0, !s.goal.RewriteAll && !s.movedObjects(written[0]):
		return "no object was moved from another key, which is also how a server that has not loaded a new one behaves"
	}
	return ""
}

// movedObjects reports whether the rewrite met objects under another key. An unrelated write does not count.
func (s situation) movedObjects(writer config.Key) bool {
	kmsKeyIDs, _ := AgreedKMSKeys(s.Servers)
	var met Reading
	for _, resource := range s.Run.Rewrite.Resources {
		groups, _ := ReadsBetween(s.Run.FirstServers, s.Servers, resource)
		met.Groups = append(met.Groups, groups...)
	}
	return (s.Run.Rewrite.Changed > 0 || s.Run.Rewrites > 1) &&
		met.Stale(layoutFor(s.resources(), writer), nil, kmsKeyIDs) != nil
}

func incomplete(survey apiservers.Survey) error {
	if survey.Complete() {
		return nil
	}
	for _, server := range survey.Servers {
		if survey.Doubt == nil && server.Presence != apiservers.Reached {
			return fmt.Errorf("API server %s is %s", server.Name, server.Presence)
		}
	}
	return fmt.Errorf("the API servers could not be asked what they write with (%w)", survey.Doubt)
}

func writerNames(keys []config.Key) string {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = key.Name
	}
	return cmp.Or(strings.Join(names, " and "), "no encryption")
}

func verdictWithoutConfig(server apiservers.Server, probed *apiservers.Probed, serverCount int) Verdict {
	v := Verdict{Name: server.Name, State: Current, ConfigHash: server.Hash}
	if key, only := onlyWriter(server); only {
		v.WriteKey, v.Evidence = key.Name, ByCounters
	}
	switch {
	case probed != nil && probed.Err != nil:
		v.State, v.Evidence, v.Detail = Differs, ByProbe, probed.Err.Error()
	case probed != nil:
		v.WriteKey, v.Evidence = firstOrPlaintext(probed.Writers).Name, ByProbe
	}
	if server.ReportsHash() {
		v.Evidence = ByHash
	}
	if v.Evidence == "" && serverCount > 1 {
		v.State, v.Detail = Unknown, "before 1.34 it takes --probe to tell"
	}
	return v
}

// markOutliers marks the servers that no majority is like.
func markOutliers(verdicts []Verdict) {
	alike := func(a, b Verdict) bool {
		if a.Evidence == ByHash && b.Evidence == ByHash {
			return a.ConfigHash == b.ConfigHash
		}
		return a.WriteKey == b.WriteKey || a.WriteKey == "" || b.WriteKey == ""
	}
	known := filter(verdicts, func(v Verdict) bool { return v.State == Current })
	for i, v := range verdicts {
		unlike := filter(known, func(other Verdict) bool { return !alike(v, other) })
		if v.State == Current && 2*len(unlike) >= len(known) {
			verdicts[i].State, verdicts[i].Detail = Differs, "it is not configured like "+unlike[0].Name
		}
	}
}
