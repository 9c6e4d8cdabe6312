package rotation

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
)

type snapshot struct {
	datastore
	config Version
	run    int
}

// meanwhile is what happens between any two things that we do: other clients write, servers
// reload, and faults strike. watched is false where objects may change without a trace.
func (w *world) meanwhile(watched bool) {
	// A pipeline hands out what we wrote into a vault, and a kubelet whatever a Secret has.
	if s := pick(w, w.home.servers); w.chance(50) &&
		(w.kept == inSecret || w.kept == inVault && w.central.Hash == w.home.journal.To) {
		w.fetch(s)
	}
	for _, c := range []*cluster{w.home, w.target} {
		if s := pick(w, c.servers); w.chance(45) {
			c.reloadByItself(s)
			c.checkCache(s)
		}
	}
	c := w.target
	o, s := &c.objects[w.random.IntN(len(c.objects))], pick(w, c.answering())
	if w.chance(15) && c.serves(o.resource) && s.read(*o) {
		s.write(o)
	}
	if w.chance(8) {
		w.snapshot = &snapshot{w.home.snapshot(), w.givenFiles()[0].Version, w.run}
	}
	if w.faults > 0 && w.ending == nil && w.chance(7) {
		w.faults--
		w.strike(watched)
	}
}

// strike lets one fault happen to the cluster that the kubeconfig leads to.
func (w *world) strike(watched bool) {
	c := w.target
	s, earlier := pick(w, c.servers), pick(w, w.history)
	if w.home != c {
		// A clone never gets the files that we wrote.
		earlier = s.file.Version
	}
	// Under a supervisor, no one else writes a server's file.
	handMade := w.kept != inK3s
	switch fault := w.random.IntN(16); {
	case fault == 0:
		w.ending = errKilled
	case fault == 1:
		w.logf("fault: %s restarts, or returns", s.name)
		if w.kept == inK3s {
			w.fetch(s)
		}
		c.start(s)
	case fault == 2 && len(c.answering()) > 1:
		w.logf("fault: %s stops", s.name)
		s.presence = apiservers.Down
	case fault == 3 && len(c.answering()) > 1 && s.alive():
		w.logf("fault: %s is paused", s.name)
		s.presence = apiservers.Unreachable
	case fault == 4 && handMade:
		w.logf("fault: the file of %s is reverted to %v", s.name, earlier.Layout)
		s.file = file{earlier, c.tick()}
	case fault == 5 && handMade, fault == 6 && handMade:
		w.runForAWhile(s, earlier)
		if fault == 5 {
			c.start(s)
		}
	case fault == 7 && len(c.servers) < 4 && handMade:
		w.logf("fault: a server joins with %v", earlier.Layout)
		c.join(earlier)
		if w.via == auto {
			// The next run finds its file.
			w.given, w.ending = len(c.servers), errKilled
		}
	case fault == 8 && w.snapshot != nil && w.home == c:
		w.restore()
	case fault == 9 && w.snapshot != nil && !watched && w.home == c:
		i := w.random.IntN(len(c.objects))
		w.logf("fault: an object is put back to %v", w.snapshot.objects[i])
		c.objects[i] = w.snapshot.objects[i]
	case fault == 10:
		w.logf("fault: we stall, and a second operator takes over")
		stalled := w.running
		_, _, _ = w.command(w.goalFor(pick(w, []Command{Prepare, Rotate, Reencrypt, RotateKeys})))
		w.running, w.ending = stalled, errLost
	case fault == 11 && w.home == c && handMade:
		w.logf("fault: every copy is rendered again as %v", earlier.Layout)
		w.handOut(earlier)
	case fault == 12:
		w.logf("fault: the Lease is deleted")
		c.journal, w.ending = lock.Journal{}, errLost
	case fault == 13:
		w.logf("fault: etcd is away for a moment")
		for _, s := range c.servers {
			s.facts.BrokenWatches++
		}
	case fault == 14 && w.home == c && handMade:
		w.editResources()
	case fault == 15 && w.wantsKeyCopy:
		w.logf("fault: the key copy may no longer be written")
		w.keyCopyForbidden = true
	}
}

func (w *world) runForAWhile(s *server, v Version) {
	c, present := w.target, s.file.Version
	w.logf("fault: %s runs with %v for a while, and gets its file back", s.name, v.Layout)
	s.file.Version = v
	c.start(s)
	for i := range c.objects {
		if o := &c.objects[i]; w.chance(40) && c.serves(o.resource) && s.read(*o) {
			s.write(o)
		}
	}
	s.file = file{present, c.tick()}
}

// restore leaves the servers running, as a rule. Their caches then lack objects that had been deleted.
func (w *world) restore() {
	c := w.home
	w.logf("fault: etcd is restored to %v", w.snapshot.objects)
	c.datastore = w.snapshot.snapshot()
	w.restores++
	if w.snapshot.run != w.run {
		w.ending = errLost
	}
	hidden := objectSet(w.random.IntN(1 << len(c.objects)))
	for _, s := range c.servers {
		s.facts.BrokenWatches++
		s.hidden |= hidden
	}
	if w.kept == inK3s {
		w.handOut(w.snapshot.config)
		w.ending = errLost
	}
	if w.kept == inK3s || w.chance(30) {
		w.logf("and the servers are restarted")
		w.restartAll()
	}
}

// editResources is someone's edit of the list: ConfigMaps go off it or, under the keys of Secrets, come onto it.
func (w *world) editResources() {
	from := w.givenFiles()[0].Version
	entries, keys := [][]schema.GroupResource{}, [][]config.Material{}
	for i, entry := range from.Layout {
		if !slices.Contains(entry.Resources, configMaps) {
			entries, keys = append(entries, entry.Resources), append(keys, from.File.MaterialsIn(i))
		}
	}
	if len(entries) == len(from.Layout) {
		entries, keys = append(entries, []schema.GroupResource{configMaps}), append(keys, keys[0])
	}
	edited := configWith(entries, keys)
	w.logf("fault: the config is edited by hand to %v", edited.Layout)
	w.history = append(w.history, edited)
	w.handOut(edited)
	if w.chance(50) {
		w.restartAll()
	}
}

func (w *world) restartAll() {
	for _, s := range w.home.servers {
		w.home.start(s)
	}
}

// clone is a second cluster from a snapshot of this moment, with files of its own.
func (w *world) clone() *cluster {
	c := *w.home
	c.datastore, c.address, c.servers = c.snapshot(), "the clone", nil
	for range w.home.servers {
		c.join(w.givenFiles()[0].Version)
	}
	return &c
}

// between is a mistake of the operator's between two commands.
func (w *world) between() {
	w.target, w.via = w.home, w.kept
	switch mistake := w.random.IntN(12); {
	case mistake == 0 && w.kept != auto && w.kept != inK3s:
		w.logf("mistake: the kubeconfig leads to a clone")
		w.target = w.clone()
	// Only a vault that we have once written can be known of.
	case mistake <= 3 && w.kept == inVault && w.home.keptJournal.Vault != "":
		w.logf("mistake: the vault is passed over")
		w.via, w.given = onNodes, len(w.home.servers)
		if w.chance(50) {
			w.home.journal = lock.Journal{}
		}
	case mistake == 4 && w.snapshot != nil && w.faults > 0:
		w.restore()
	}
}
