package rotation

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/location"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
)

var (
	newKey, oldKey = handMade("new"), handMade("old")
	secretsOnly    = [][]schema.GroupResource{{config.Secrets}}
)

func secretsUnder(keys ...config.Key) Version {
	return configOf(secretsOnly, append(keys, config.Plaintext))
}

func reached(name string, minor int, loaded Version, started time.Time) apiservers.Server {
	s := apiservers.Server{
		Name:            name,
		Presence:        apiservers.Reached,
		Ready:           true,
		AutomaticReload: true,
		Facts:           apiservers.Facts{Minor: minor, Started: started, Transforms: true},
	}
	if minor >= 34 {
		s.Hash = loaded.Hash
	}
	return s
}

// provable is a run that has all that it takes to retire the key "old".
func provable() (Goal, Facts) {
	v := secretsUnder(newKey, oldKey)
	g := Goal{Command: Reencrypt, Wait: true, WaitTimeout: time.Minute}
	g.Editor = editorAt(g, new(int))
	moment := func() Moment {
		return Moment{
			Servers: apiservers.Survey{
				Servers: []apiservers.Server{
					reached("cp1", 34, v, epoch.Add(time.Minute)),
					reached("cp2", 34, v, epoch.Add(time.Hour)),
				},
			},
		}
	}
	f := Facts{
		Observation: Observation{
			Now:    epoch.Add(2 * time.Hour),
			Moment: moment(),
			Copies: []Copy{{ID: "a", Version: v, Written: epoch}, {ID: "b", Version: v, Written: epoch}},
		},
	}
	f.Journal = lock.Journal{To: v.Hash, Stage: config.StageRotate, Address: "https://home", Places: places(f.Copies)}
	f.Traits.Address = f.Journal.Address
	f.Run.Rewrite, f.Run.Rewrites = &Rewritten{
		Moment:    moment(),
		Layout:    v.Layout,
		Resources: secretsOnly[0],
		Changed:   10,
	}, 1
	f.Run.ReadBack = &Reading{
		Moment:  moment(),
		Objects: map[schema.GroupResource]int{config.Secrets: 10},
		Groups:  []Group{{Resource: config.Secrets, Key: newKey, Count: 10}},
	}
	return g, f
}

func nameOf(action Action) string {
	switch a := action.(type) {
	case Write:
		return a.Change.Summary()
	case Record:
		return "verified: " + strconv.FormatBool(a.Proof != nil && a.Proof.Doubt == "")
	case Refuse:
		return "refuse: " + a.Error()
	}
	return strings.ToLower(strings.TrimPrefix(fmt.Sprintf("%T", action), "rotation."))
}

func TestWhenAKeyIsRetired(t *testing.T) {
	const retire, mark = "retire old", "add a harmless last line"
	before134 := func(f *Facts) {
		for _, m := range []Moment{f.Moment, f.Run.Rewrite.Moment, f.Run.ReadBack.Moment} {
			for i := range m.Servers.Servers {
				m.Servers.Servers[i].Minor, m.Servers.Servers[i].Hash = 31, ""
			}
		}
		for i, server := range f.Servers.Servers {
			f.Copies[i].Readers = []location.Reader{{PID: server.Name, Started: server.Started}}
		}
		f.Run.Probes = &Probes{
			Moment:  f.Moment,
			Results: slices.Repeat([]apiservers.Probed{{Writers: []config.Key{newKey}}}, 2),
		}
	}
	unseen := func(f *Facts) {
		before134(f)
		f.Copies[0].Readers, f.Copies[1].Readers = nil, nil
	}
	found := func(g Group) func(*Goal, *Facts) {
		return func(_ *Goal, f *Facts) { f.Run.ReadBack.Groups = append(f.Run.ReadBack.Groups, g) }
	}
	counted := func(groups ...Group) func(*Goal, *Facts) {
		return func(g *Goal, f *Facts) {
			g.HasEtcd, g.SkipReadBack, f.Run.ReadBack, f.Run.Rewrite.Unlisted = true, true, nil, []string{"a wildcard"}
			f.Run.EtcdCount = &Reading{Moment: f.Moment, Groups: groups}
		}
	}
	other := schema.GroupResource{Resource: "other"}
	for _, c := range []struct {
		name   string
		change func(*Goal, *Facts)
		want   string
	}{
		{"all conditions hold", func(*Goal, *Facts) {}, retire},
		{"the old keys are to be kept", func(g *Goal, _ *Facts) { g.KeepOldKeys = true }, "verified: true"},
		{"the rewrite was narrowed", func(g *Goal, _ *Facts) { g.Narrowed = true }, "verified: false"},

		{"a server is down", func(_ *Goal, f *Facts) { f.Servers.Servers[1].Presence = apiservers.Down }, "wait"},
		{"there may be more servers", func(_ *Goal, f *Facts) { f.Servers.Doubt = errors.New("no Leases") }, "wait"},
		{"a server has another config", func(_ *Goal, f *Facts) { f.Servers.Servers[1].Hash = "sha256:0" }, "wait"},
		{"it still has after the wait", func(_ *Goal, f *Facts) { f.Servers.Servers[1].Hash, f.Run.WaitingSince = "sha256:0", epoch }, "refuse: waited"},
		{"a server wrote with the old key", func(_ *Goal, f *Facts) {
			f.Servers.Servers[1].Writes = map[apiservers.Series]float64{{Prefix: "old:"}: 1}
		}, "rewrite"},

		{"nothing was rewritten", func(_ *Goal, f *Facts) { f.Run.Rewrite = nil }, "rewrite"},
		{"a patch failed", func(_ *Goal, f *Facts) { f.Run.Rewrite.Failures = []Failure{{}} }, "refuse: 1 failed"},
		{"nothing was read back", func(_ *Goal, f *Facts) { f.Run.ReadBack = nil }, "readback"},
		{"the read-back is skipped", func(g *Goal, _ *Facts) { g.SkipReadBack = true }, "refuse: a key is retired only after"},
		{"an object needed the old key", found(Group{Resource: config.Secrets, Key: oldKey, Count: 1}), "rewrite"},
		{"an object is in plaintext", found(Group{Resource: config.Secrets, Key: config.Plaintext, Count: 1}), "rewrite"},
		{"an object needed the name under another provider", found(Group{Resource: config.Secrets, Key: config.Key{Provider: config.AESGCM, Name: "new"}, Count: 1}), "rewrite"},
		{"an object needed a second key of the name", func(_ *Goal, f *Facts) { f.Run.ReadBack.Misses = 1 }, "rewrite"},
		{"it does after three rewrites", func(_ *Goal, f *Facts) { f.Run.ReadBack.Misses, f.Run.Rewrites = 1, 3 }, "refuse: after 3 rewrites"},
		{"an object is unreadable", func(_ *Goal, f *Facts) { f.Run.ReadBack.Failures = []Failure{{}} }, "refuse: 1 of the objects"},
		{"the counters missed a read", func(_ *Goal, f *Facts) { f.Run.ReadBack.Groups[0].Count = 9 }, "refuse: 10 secrets"},

		{"a server restarted", func(_ *Goal, f *Facts) { f.Servers.Servers[1].Started = f.Now }, "readback"},
		{"a server reloaded", func(_ *Goal, f *Facts) { f.Servers.Servers[1].Reloaded = f.Now }, "readback"},
		{"a server left", func(_ *Goal, f *Facts) { f.Servers.Servers = f.Servers.Servers[:1] }, "readback"},
		{"a server joined", func(_ *Goal, f *Facts) { f.Run.ReadBack.Servers.Servers = f.Run.ReadBack.Servers.Servers[:1] }, "readback"},
		{"a server missed a survey", func(_ *Goal, f *Facts) { f.Run.ReadBack.Unsteady = "cp2 left" }, "readback"},
		{"etcd was restored", func(_ *Goal, f *Facts) { f.Restores = 1 }, "readback"},
		{"that keeps happening", func(_ *Goal, f *Facts) { f.Restores, f.Run.Readings = 1, 2*maxReadings }, "refuse: the objects were read"},

		{"objects may be unlisted", func(_ *Goal, f *Facts) { f.Run.Rewrite.Unlisted = []string{"a wildcard"} }, "refuse: etcd may hold"},
		{"the cache is ahead of etcd", func(_ *Goal, f *Facts) { f.Run.ReadBack.CacheAhead = true }, "refuse: no key was taken away: etcd seems to have been restored"},
		{"a server outlived a restore", func(_ *Goal, f *Facts) { f.Run.BeforeRestore = f.Servers }, "refuse: no key was taken away: etcd seems to have been restored"},
		{"a server found its cache stale", func(_ *Goal, f *Facts) { f.Servers.Servers[0].StaleCaches = []string{"secrets"} }, "refuse: no key was taken away"},
		{"a resource off the list is unreadable", func(_ *Goal, f *Facts) {
			f.Run.ReadBack.Failures = []Failure{{Resource: "other", Sampled: true, Undecryptable: true}}
		}, "refuse: the old keys were kept: other is stored encrypted"},
		{"only the servers' config names a resource", found(Group{Resource: other, Key: oldKey, Sampled: true}), "refuse: the API servers read other"},
		{"that is waived", func(g *Goal, f *Facts) { f.Run.Rewrite.Unlisted, g.AllowUnserved = []string{"a wildcard"}, true }, retire},
		{"etcd has only the write key", counted(Group{Resource: config.Secrets, Key: newKey}), retire},
		{"etcd has the old key", counted(Group{Resource: config.Secrets, Key: oldKey}), "rewrite"},
		{"etcd has plaintext", counted(Group{Resource: config.Secrets, Key: config.Plaintext}), "rewrite"},
		{"etcd has the name under another provider", counted(Group{Resource: config.Secrets, Key: config.Key{Provider: config.AESGCM, Name: "new"}}), "rewrite"},
		{"etcd has the old key where no list looks", counted(Group{Resource: other, Key: oldKey}), "refuse: etcd still holds"},
		{"etcd has others' objects", counted(Group{Resource: other, Key: config.Plaintext}, Group{Resource: other, Key: handMade("foreign")}), retire},

		{"the names are hand-made", func(_ *Goal, f *Facts) { f.Journal = lock.Journal{} }, mark},
		{"our edit was of a clone's files", func(_ *Goal, f *Facts) { f.Traits.Address = "https://clone" }, mark},
		{"the servers named the file", func(_ *Goal, f *Facts) { f.Journal, f.Traits.FoundThroughServers = lock.Journal{}, true }, retire},
		{"nothing will reload, and a clone has the same hash", func(g *Goal, f *Facts) { f.Journal, g.Wait = lock.Journal{}, false }, "refuse: the old keys were kept"},
		{"before 1.34, with each server's own file", func(_ *Goal, f *Facts) { before134(f); f.Journal = lock.Journal{} }, retire},
		{"before 1.34, after our edit", func(_ *Goal, f *Facts) { unseen(f) }, retire},
		{"before 1.34, with only names and times", func(_ *Goal, f *Facts) { unseen(f); f.Journal = lock.Journal{} }, "refuse: the old keys were kept"},
		{"before 1.34, on the user's word", func(g *Goal, f *Facts) { unseen(f); f.Journal, g.AssumeLoaded = lock.Journal{}, true }, retire},
		{"before 1.34, without a probe", func(_ *Goal, f *Facts) { before134(f); f.Run.Probes = nil }, "probe"},
	} {
		g, f := provable()
		c.change(&g, &f)
		if got := nameOf(Decide(g, f)); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
