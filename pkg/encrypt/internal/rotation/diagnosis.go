package rotation

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/recovery"
)

// diagnosis is what the stored objects need, by every witness that answers: each API server, and etcd or a snapshot.
type diagnosis struct {
	// readings has one for each server and resource. It is nil if no API server answers.
	readings []recovery.Reading
	// byServer are the readings that they come from.
	byServer []Reading
	// plans has one for each version of the config.
	plans map[config.Hash]recovery.Plan
	// stored is against the version that opens the least. believed is set if it is all that this cluster stores.
	stored   *Examination
	believed bool
}

// closed are the outcomes of objects that a server would fail on.
var closed = []decrypt.Outcome{decrypt.Shadowed, decrypt.Found, decrypt.Lost}

// apiAway is why no API server is asked. One that lacks a key may fail in any way, and etcd can then stand in.
func (s situation) apiAway() error {
	if s.NoAPI != nil || !s.goal.diagnoses() {
		return s.NoAPI
	}
	if len(s.Run.FirstServers.Reached()) == 0 {
		return fmt.Errorf("no API server answered: %w", s.Run.FirstServers.Doubt)
	}
	for _, r := range s.Run.ByServer {
		if r.Err != nil && s.goal.HasEtcd && s.Run.Approved == nil {
			return r.Err
		}
	}
	if s.Run.Approved != nil && s.Run.Approved.Recovery != nil {
		return s.Run.Approved.Recovery.noAPI
	}
	return nil
}

// diagnose returns the action that gathers the next piece of evidence, until it has them all.
func (s situation) diagnose(versions ...Version) (d diagnosis, next Action) {
	snapshot := ""
	if s.goal.Command == Recover && len(s.goal.Snapshots) > 0 {
		snapshot = s.goal.Snapshots[0]
	}
	if away := s.apiAway(); away == nil {
		if d.byServer, next = s.readThroughEachServer(); next != nil {
			return d, next
		}
		d.readings = s.readingsOf(d.byServer)
	} else if !s.goal.HasEtcd && snapshot == "" {
		return d, refuse(BadRequest, problem.Failf("%w", away).Hintf("without the API, %s", passEtcd))
	}
	d.plans = map[config.Hash]recovery.Plan{}
	for _, v := range versions {
		facts := recovery.Facts{Config: v.File, Sources: s.sources(), Readings: d.readings}
		if s.goal.HasEtcd || snapshot != "" {
			examined, next := s.examine(snapshot, v.File)
			if next != nil {
				return d, next
			}
			facts.Stored, facts.Believed = &examined.Examination, s.whyNotBelieved(examined) == ""
			if d.stored == nil || examined.Count(closed...) > d.stored.Count(closed...) {
				d.stored, d.believed = &examined, facts.Believed
			}
		}
		d.plans[v.Hash] = recovery.Diagnose(facts)
	}
	if d.stored != nil && snapshot == "" && s.isAnotherClusters(*d.stored) {
		return d, refuse(
			BadRequest,
			problem.Refusef("etcd holds the cluster %s, but the kubeconfig leads to the cluster %s",
				d.stored.ClusterUID, s.ClusterUID).Hintf("check --context and --etcd-endpoints"),
		)
	}
	return d, nil
}

// readThroughEachServer asks a server again once it has restarted or reloaded.
func (s situation) readThroughEachServer() (readings []Reading, next Action) {
	for _, server := range s.Servers.Reached() {
		now := Moment{Servers: apiservers.Survey{Servers: []apiservers.Server{server}}, Restores: s.Restores}
		i := slices.IndexFunc(s.Run.ByServer, func(r Reading) bool { return now.changeSince(r.Moment) == "" })
		if i < 0 {
			read := ReadBack{
				Layout:     s.everEncrypted(),
				Through:    now.Servers,
				Alone:      true,
				Everything: s.goal.Command == PruneBackups,
			}
			return nil, s.readAgain(read, "an API server keeps restarting")
		}
		r := s.Run.ByServer[i]
		if r.Err == nil && r.Undiscovered != nil && !s.goal.HasEtcd {
			r.Err = problem.Failf("%s, so its objects cannot be read", r.Undiscovered[0]).Hintf("%s", passEtcd)
		}
		if r.Err != nil {
			return nil, refuse(Unsteady, r.Err)
		}
		readings = append(readings, r)
	}
	if readings == nil {
		return nil, s.wait("an API server to answer")
	}
	return readings, nil
}

// everEncrypted covers what any source does, since the config may have lost a whole entry.
func (s situation) everEncrypted() config.Layout {
	layout := EverythingNamed(nil)
	for _, v := range s.versions() {
		layout = append(layout, EverythingNamed(v.Layout)...)
	}
	for _, source := range s.sources() {
		if source.Config != nil && !source.Forgeable {
			layout = append(layout, source.Config.Layout...)
		}
	}
	return layout
}

func (s situation) readingsOf(byServer []Reading) (readings []recovery.Reading) {
	named := s.everEncrypted()
	for _, r := range byServer {
		server := r.Servers.Servers[0]
		reading := recovery.Reading{Server: server.Name, MayHide: s.cachesMayHide()}
		if source, known := s.runs(server); known {
			reading.Runs = &source
		}
		for _, resource := range r.involved() {
			reading.Resource, reading.Read, reading.CachedAt = resource, r.Objects[resource], r.CachedAt[resource]
			reading.Unconfigured = server.Unconfigured() && s.at.Layout.Covers(resource)
			reading.Used, reading.Unreadable = r.usedFor(resource, named), nil
			for _, f := range r.Failures {
				if f.Resource == resource.String() {
					reading.Unreadable = append(reading.Unreadable, f.Path())
				}
			}
			if named.Covers(resource) || reading.Unreadable != nil || slices.ContainsFunc(reading.Used, isKey) {
				readings = append(readings, reading)
			}
		}
	}
	return readings
}

// involved returns the resources that were read whole, and those that a sample showed to be encrypted.
func (r Reading) involved() []schema.GroupResource {
	resources := r.resources()
	add := func(resource schema.GroupResource) {
		if !resource.Empty() && !slices.Contains(resources, resource) {
			resources = append(resources, resource)
		}
	}
	for _, g := range r.Groups {
		add(g.Resource)
	}
	for _, f := range r.Failures {
		add(schema.ParseGroupResource(f.Resource))
	}
	return resources
}

// usedFor leaves out other resources' keys, which the counters mix in before 1.32. A key that no file names
// may be any resource's, and counts for each.
func (r Reading) usedFor(resource schema.GroupResource, named config.Layout) (keys []config.Key) {
	for _, g := range r.Groups {
		elsewhere := g.Shared && (apiservers.Includes(named.Keys(), g.Key) || !isKey(g.Key)) &&
			(g.Sampled || !apiservers.Includes(named.KeysOf(resource), g.Key))
		if (g.Resource == resource || g.Resource.Empty()) && !elsewhere && !slices.Contains(keys, g.Key) {
			keys = append(keys, g.Key)
		}
	}
	return keys
}

// examine returns the latest examination that still holds, or the action that makes it.
func (s situation) examine(snapshot string, file *config.Config) (Examination, Action) {
	for _, e := range slices.Backward(s.Run.Examinations) {
		if e.Snapshot == snapshot && e.Config == file.Hash() && (snapshot != "" || e.Restores == s.Restores) {
			return e, nil
		}
	}
	return Examination{}, Examine{Snapshot: snapshot, Config: file, Candidates: s.candidates()}
}

// candidates has each key once, from the first source that has it.
func (f Facts) candidates() (candidates []decrypt.Candidate) {
	for _, source := range f.sources() {
		for _, m := range source.Keys {
			if !slices.ContainsFunc(candidates, func(c decrypt.Candidate) bool { return c.Material == m }) {
				candidates = append(candidates, decrypt.Candidate{Material: m, Source: source.Name})
			}
		}
	}
	return candidates
}

func (s situation) isAnotherClusters(e Examination) bool {
	return e.ClusterUID != "" && s.ClusterUID != "" && string(e.ClusterUID) != s.ClusterUID
}

// whyNotBelieved is empty if the stored bytes are shown to be this cluster's, whole, and in agreement with the API.
// Bytes that are not believed can still show that a key is needed, but never that it is not.
func (s situation) whyNotBelieved(e Examination) string {
	if e.Snapshot != "" || s.isAnotherClusters(e) {
		return "it is not this cluster's live data"
	}
	// Without the API, the config's own list is all that etcd can be held against.
	var expected []string
	for _, pattern := range s.at.Layout.Patterns() {
		if s.apiAway() != nil && pattern.Resource != "*" {
			expected = append(expected, pattern.String())
		}
	}
	readings := s.Run.ByServer
	if s.Run.ReadBack != nil {
		readings = append(slices.Clip(readings), *s.Run.ReadBack)
	}
	for _, r := range readings {
		for _, g := range r.where(func(g Group) bool { return isKey(g.Key) && (!g.Shared || r.Objects[g.Resource] > 0) }) {
			if !g.Shared || s.at.Layout.Covers(g.Resource) {
				expected = append(expected, g.Resource.String())
			}
		}
		for _, f := range r.Failures {
			expected = append(expected, f.Resource)
		}
	}
	for _, resource := range expected {
		if !slices.ContainsFunc(e.Findings, func(f decrypt.Finding) bool { return f.Resource.String() == resource }) {
			return "this etcd has no " + resource + ", which --etcd-servers-overrides may keep in another"
		}
	}
	return ""
}

// unreadable returns the objects that some server fails on.
func (d diagnosis) unreadable() (objects []string) {
	for _, r := range d.readings {
		objects = append(objects, r.Unreadable...)
	}
	slices.Sort(objects)
	return slices.Compact(objects)
}

// uses reports whether a server decrypted something with a key that matches.
func (d diagnosis) uses(matches func(config.Key) bool) bool {
	return slices.ContainsFunc(d.readings,
		func(r recovery.Reading) bool { return slices.ContainsFunc(r.Used, matches) })
}

// lastPlaintext returns the caches with objects that no server can read from etcd.
func (d diagnosis) lastPlaintext() []recovery.Reading {
	return filter(d.readings, func(r recovery.Reading) bool {
		return r.CachedAt != "" && !recovery.IsReadable(r.Resource, d.readings)
	})
}

// blindSpots says where objects could be that no server was asked for.
func (d diagnosis) blindSpots() (unlisted, unchecked []string) {
	if len(d.byServer) == 0 || d.believed {
		return nil, nil
	}
	return d.byServer[0].Unlisted, d.byServer[0].Unchecked
}

// checkAllAsked fails unless every API server was asked, and is ready if etcd was not seen.
func (s situation) checkAllAsked(d diagnosis) error {
	if s.Servers.Doubt != nil {
		return problem.Refusef("some API servers may not have been asked: %w", s.Servers.Doubt)
	}
	for _, server := range s.Servers.Servers {
		switch {
		case server.Presence != apiservers.Reached:
			return problem.Refusef("API server %s was not asked: %s", server.Name, server.Absence).
				Hintf("start it, or give each server's address with --apiserver; if it is gone for good, " +
					"pass --ignore-apiserver")
		case !server.Ready && !d.believed:
			return problem.Refusef("API server %s is not ready: "+
				"it may lack the key of an object that was not read", server.Name).
				Hintf("if it has only just started, run this again; otherwise, to check every resource, %s", passEtcd)
		}
	}
	return nil
}

// locked counts the age files that no identity opens.
func (f Facts) locked() int {
	return len(filter(f.sources(), func(s backups.Source) bool { return s.Locked }))
}
