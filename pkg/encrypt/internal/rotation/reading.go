package rotation

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// Reading is a count of stored objects by key that began at Moment: through the API, or in etcd.
type Reading struct {
	Moment
	Groups []Group
	// Objects is how many were read of each resource that was read whole.
	Objects map[schema.GroupResource]int
	// Failures are objects that could not be read, or listed.
	Failures []Failure
	// CachedAt has, for a resource with Failures, the path at which the server's cache still answers.
	CachedAt map[schema.GroupResource]string
	// Misses are attempts that failed before another key fitted, as with two keys of one name.
	Misses int

	// Undiscovered has the reason for each covered API group whose objects were not read.
	Undiscovered []string
	// Unlisted says how etcd could hold covered objects that no list shows.
	Unlisted []string
	// Unchecked says which of the other resources were not looked at, and why.
	Unchecked []string
	// MayPatchAll is set if the user may rewrite the other resources too.
	MayPatchAll bool

	// Unsteady names a server that was not there throughout, whose reads are missing from Groups.
	Unsteady string
	// CacheAhead is set if a list was newer than etcd, and so may have left objects out.
	CacheAhead bool
	// Err ended a reading through one server alone, which may fail in any way if it lacks a key.
	Err error
}

// Failure is an object that was not read or rewritten or, without a name, a resource that was not listed.
type Failure struct {
	Resource  string `json:"resource"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Reason ends with the command that mends it, if there is one.
	Reason problem.Advice `json:"reason"`
	// Undecryptable is set if the server lacks its key. Sampled is set if the config does not cover its resource.
	Undecryptable, Sampled bool `json:"-"`
}

// Path is RESOURCE/NAMESPACE/NAME.
func (f Failure) Path() string { return path.Join(f.Resource, f.Namespace, f.Name) }

// unreadable counts the failures among the resources that the config covers.
func (r Reading) unreadable() int {
	return len(filter(r.Failures, func(f Failure) bool { return !f.Sampled }))
}

// Group is the objects of one resource under one key. Through the API, other clients' reads
// add to Count, so it is exact only where it is zero.
type Group struct {
	Resource schema.GroupResource
	Key      config.Key
	// KeyID is the hash of a KMS v2 key's ID.
	KeyID string
	Count int
	// Shared is set if reads of other resources count too, as they do before 1.32.
	Shared bool
	// Sampled is set if only a few of the resource's objects were read. If it is Shared too, it has no Resource.
	Sampled bool
	// Example is one object's path in etcd.
	Example string
}

// ReadsBetween turns the rise of the servers' counters into a resource's groups.
func ReadsBetween(before, after apiservers.Survey, resource schema.GroupResource) (groups []Group, misses int) {
	counts := map[Group]int{}
	for _, server := range after.Reached() {
		earlier, same := before.Earlier(server)
		if !same {
			continue
		}
		misses += server.MissesSince(earlier, resource.String())
		for key, count := range server.ReadsSince(earlier, resource.String()) {
			group, split := Group{Resource: resource, Key: key, Shared: !server.LabelsResources()}, false
			for id, ofID := range server.KMSReadsSince(earlier) {
				if key.Provider == config.KMSv2 && id.Provider == key.Name {
					group.KeyID, split = id.Hash, true
					counts[group] += ofID
				}
			}
			if !split {
				counts[group] += count
			}
		}
	}
	for group, count := range counts {
		group.Count = count
		groups = append(groups, group)
	}
	SortGroups(groups)
	return groups, misses
}

// EncryptedPlaintext reports whether the rewrite met objects in plaintext, which etcd's history then still has.
func (f Facts) EncryptedPlaintext() bool {
	rewrite, after := f.Run.Rewrite, f.Servers
	if rewrite == nil || rewrite.Changed == 0 {
		return false
	}
	if read := cmp.Or(f.Run.ReadBack, f.Run.EtcdCount); read != nil {
		after = read.Servers
	}
	return slices.ContainsFunc(rewrite.Resources, func(resource schema.GroupResource) bool {
		groups, _ := ReadsBetween(rewrite.Servers, after, resource)
		return isKey(firstOrPlaintext(rewrite.Layout.KeysOf(resource))) &&
			slices.ContainsFunc(groups, func(g Group) bool { return g.Key == config.Plaintext })
	})
}

// SortGroups orders by resource and key.
func SortGroups(groups []Group) {
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(a.Resource.String(), b.Resource.String()),
			cmp.Compare(a.Key.String(), b.Key.String()), cmp.Compare(a.KeyID, b.KeyID))
	})
}

func (r Reading) total() int {
	total := 0
	for _, count := range r.Objects {
		total += count
	}
	return total
}

func (r Reading) where(keep func(Group) bool) []Group { return filter(r.Groups, keep) }

// Lacking returns the groups that a server with this layout could not read.
func (r Reading) Lacking(layout config.Layout) []Group {
	return r.where(func(g Group) bool {
		keys := layout.KeysOf(g.Resource)
		if g.Shared {
			keys = layout.Keys()
		}
		return !apiservers.Includes(keys, g.Key) && (isKey(g.Key) || keys != nil && !g.Sampled)
	})
}

// Stale returns the groups that are not under the layout's write key, or the KMS's current one.
// A shared counter of another entry's write key says nothing, and is let pass unless that key is to go.
func (r Reading) Stale(layout config.Layout, toGo []config.Key, kmsKeyIDs map[string]string) []Group {
	return r.where(func(g Group) bool {
		if current := kmsKeyIDs[g.Key.Name]; g.KeyID != "" && current != "" && g.KeyID != current {
			return true
		}
		keys := layout.KeysOf(g.Resource)
		if keys == nil || underWriter(g, keys) {
			return false
		}
		writesElsewhere := slices.ContainsFunc(layout,
			func(e config.Entry) bool { return apiservers.Includes(e.Keys[:1], g.Key) })
		return !g.Shared || !writesElsewhere || apiservers.Includes(toGo, g.Key)
	})
}

// underWriter does not trust a name that two providers share, if the counters leave the provider open.
func underWriter(g Group, keys []config.Key) bool {
	return g.Key == keys[0] || apiservers.Includes(keys[:1], g.Key) && !apiservers.Includes(keys[1:], g.Key)
}

func describe(groups []Group) string {
	described := make([]string, len(groups))
	for i, g := range groups {
		described[i] = g.String()
	}
	return strings.Join(described, "; ")
}

func (g Group) String() string {
	text := fmt.Sprintf("%d %s under %s", g.Count, g.Resource, g.Key)
	if g.Sampled {
		text = fmt.Sprintf("%s under %s", cmp.Or(g.Resource.String(), "objects of other resources"), g.Key)
	}
	if g.KeyID != "" {
		text += " with the key ID hash " + config.Hash(g.KeyID).Short()
	}
	if g.Example != "" {
		text += ", such as " + g.Example
	}
	return text
}

// changeDuring is empty if nothing has changed since a reading began.
func (s situation) changeDuring(r Reading) string { return cmp.Or(s.changeSince(r.Moment), r.Unsteady) }

func (s situation) toGo() []config.Key {
	if s.step.change == nil {
		return nil
	}
	return s.step.change.Removed()
}

func (s situation) judgeReadBack(r Reading) Action {
	layout := s.layout()
	kmsKeyIDs, _ := AgreedKMSKeys(s.Servers)
	if r.unreadable() > 0 {
		return refuse(
			Unreadable,
			problem.Refusef("%d of the objects could not be read back; no key was retired", r.unreadable()).
				Hintf("restart no API server until the causes listed are mended, then run the same command again"),
		)
	}
	r.Groups = r.where(func(g Group) bool { return !g.Sampled })
	if stale := r.Stale(layout, s.toGo(), kmsKeyIDs); stale != nil {
		return s.rewriteAgain("reading back found " + describe(stale))
	}
	if r.Misses > 0 {
		return s.rewriteAgain("reading back found objects that the first key of their name does not open")
	}
	if r.Undiscovered != nil && !s.goal.HasEtcd {
		return s.unproven("the discovery of some API groups failed, so their objects were not read back")
	}
	// Zero under the old keys means something only if the counters saw our reads at all.
	for _, resource := range r.resources() {
		counted, keys := 0, layout.KeysOf(resource)
		for _, g := range r.Groups {
			if g.Resource == resource && keys != nil && underWriter(g, keys) {
				counted += g.Count
			}
		}
		if counted >= r.Objects[resource] {
			continue
		}
		if change := s.changeDuring(r); change != "" {
			return s.readAgain(s.readBack(), change)
		}
		doubt := fmt.Sprintf("%d %s were read back, but the API servers' counters show only %d under the write key: "+
			"a server that was not found answers too, or the servers do not encrypt this resource",
			r.Objects[resource], resource, counted)
		if !s.hasConfig() {
			return s.unproven(doubt)
		}
		return refuse(ServersLag, problem.Refusef("%s; no key was retired", doubt).
			Hintf("check that this is the servers' file and that each has loaded it").
			Hintf("give each server's address with --apiserver"))
	}
	return nil
}

func (r Reading) resources() []schema.GroupResource {
	return slices.SortedFunc(maps.Keys(r.Objects), func(a, b schema.GroupResource) int {
		return cmp.Compare(a.String(), b.String())
	})
}

func (s situation) judgeEtcdCount(r Reading) Action {
	layout := s.layout()
	after := layout
	if s.step.change != nil {
		after = s.step.change.To.Layout
	}
	rewritten := func(g Group) bool { return slices.Contains(s.Run.Rewrite.Resources, g.Resource) }
	if stranded := r.where(
		func(g Group) bool { return !rewritten(g) && isStranded(g, layout, after) }); stranded != nil {
		return refuse(Unreadable, problem.Refusef("etcd still holds %s; no key was retired", describe(stranded)).
			Hintf("if their resource is no longer served, install its CRD again and repeat this command").
			Then("if it was taken off the config's list, put its key back", Recover.run()))
	}
	stale := r.where(func(g Group) bool {
		return (rewritten(g) || isKey(g.Key) && layout.Covers(g.Resource)) &&
			!apiservers.Includes([]config.Key{g.Key}, firstOrPlaintext(layout.KeysOf(g.Resource)))
	})
	if slices.ContainsFunc(stale, rewritten) {
		return s.rewriteAgain("etcd still holds " + describe(stale))
	}
	if stale != nil {
		return s.unproven("etcd still holds " + describe(stale) + ", which no list shows")
	}
	return nil
}

// isStranded reports whether objects that no rewrite reaches are in the way, going from before to after.
func isStranded(g Group, before, after config.Layout) bool {
	readers := after.KeysOf(g.Resource)
	if g.Key == config.Plaintext {
		// A wildcard also matches etcd's keys that are no objects, which are never encrypted.
		return slices.Contains(after.Patterns(), g.Resource) && readers[0] != config.Plaintext
	}
	// The resource of an unserved object is a guess from its path, so its key counts too.
	return !slices.Contains(readers, g.Key) && (readers != nil || slices.Contains(before.Lacking(after), g.Key))
}
