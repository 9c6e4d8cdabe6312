package rotation

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/location"
)

// place is a kind of location.
type place string

const (
	// onNodes are the servers' own files, as paths or over SSH. With auto, the servers say where they are.
	onNodes place = "files"
	auto    place = "auto"
	// The others keep one central config, from which the servers get their files.
	inSecret place = "secret"
	inVault  place = "vault"
	inK3s    place = "k3s"
)

func (p place) isCentral() bool { return p != onNodes && p != auto }

func (w *world) traits() Traits {
	return Traits{
		SharedCopy: w.via == inSecret, Supervised: w.via == inK3s, FoundThroughServers: w.via == auto,
		CanReload: w.canReload || w.via == auto, Address: w.target.address,
	}
}

// givenFiles are those that the command line names.
func (w *world) givenFiles() (files []*file) {
	if w.via.isCentral() {
		return []*file{&w.central}
	}
	for _, s := range w.home.servers {
		files = append(files, &s.file)
	}
	return files[:w.given]
}

func (w *world) readCopies() {
	w.copies = nil
	for i, f := range w.givenFiles() {
		c := Copy{ID: string(w.via), Version: f.Version, Written: f.written}
		if w.owned {
			c.Owner = &location.Owner{Name: "Ansible"}
		}
		switch s := w.home.servers[i]; w.via {
		case inVault:
			c = Copy{ID: c.ID, Version: c.Version, Vault: true}
		case onNodes, auto:
			c.ID, c.Host = s.name, "localhost"
			if w.hostsKnown || w.via == auto {
				c.Host = s.name
			}
			if w.seesProcesses && s.alive() {
				c.Readers = []location.Reader{{PID: s.name, Started: s.facts.Started}}
			}
		case inK3s:
			for _, node := range w.home.servers {
				w.copies = append(w.copies, Copy{
					ID: node.name, Host: node.name, Version: withoutKeys(f.Version), Written: w.target.journal.Edited,
					NeedsRestart: node.file.Hash != f.Hash,
				})
			}
			return
		case inSecret:
		}
		w.copies = append(w.copies, c)
	}
}

func withoutKeys(v Version) Version {
	v.File = nil
	return v
}

// withKeys looks up what a supervisor does not hand out.
func (w *world) withKeys(v Version) Version {
	if v.File == nil {
		return w.supervised[v.Hash]
	}
	return v
}

func (w *world) editor(g Goal) Editor {
	edit := editorAt(g, &w.generation)
	if w.via != inK3s {
		return edit
	}
	return func(from Version, e Edit) (Version, error) {
		to, err := edit(w.withKeys(from), e)
		w.supervised[to.Hash] = to
		return withoutKeys(to), err
	}
}

// write is the store's: the journal first, then a backup and the new text for each copy.
func (w *world) write(a Write) (outcome Outcome, err error) {
	to := w.withKeys(a.Change.To)
	w.generation++
	w.history, outcome.Written = append(w.history, to), a.Change.To
	defer w.readCopies()
	for i, f := range w.givenFiles() {
		if f.Hash == to.Hash || !a.Change.IsFor(w.copies[i]) {
			continue
		}
		w.target.journal = a.Journal
		if a.Journal.Vault != w.target.keptJournal.Vault {
			w.target.keptJournal = a.Journal
		}
		if f.Hash != a.Change.From.Hash {
			return outcome, errors.New("the copy changed after it was read")
		}
		if w.via == inK3s {
			w.home.servers[0].file = file{to, w.home.tick()}
		} else {
			w.backUp(f.Version)
		}
		*f = file{to, w.home.tick()}
		if w.faults > 0 && w.chance(10) {
			w.faults--
			return outcome, errKilled
		}
	}
	return outcome, nil
}

// giveTo fills in a copy that is missing, or a joining node's, which may be in use elsewhere.
func (w *world) giveTo(a HandOut) {
	defer w.readCopies()
	for _, s := range filter(w.home.servers, func(s *server) bool { return s.name == a.To }) {
		s.file = file{a.Version, w.home.tick()}
		w.restartSafely(s)
		return
	}
	for _, m := range w.joining.File.Materials() {
		if !hasBytes(a.Version, object{key: m}) {
			w.violate("loss: %s had %v, and is overwritten", a.To, m)
		}
	}
	w.joining.Version = a.Version
}

func (w *world) backUp(v Version) {
	if v.Hash == "" {
		return
	}
	w.backups = append(w.backups, backups.Source{
		Name:   fmt.Sprint("backup", len(w.log), "-", len(w.backups)),
		Taken:  w.home.tick(),
		Config: v.File,
		Keys:   v.File.Materials(),
	})
}

// fetch gives a server the central config, as a kubelet, a pipeline or a supervisor does.
func (w *world) fetch(s *server) {
	if w.kept.isCentral() && s.file.Hash != w.central.Hash {
		s.file = file{w.central.Version, w.home.tick()}
	}
}

// reload is the user's reload command, or our restart of a static Pod.
func (w *world) reload(c Copy) {
	for _, s := range w.home.servers {
		if c.ID == s.name && (w.via != auto || !w.home.autoReload) || c.ID == string(w.via) {
			w.restartSafely(s)
		}
	}
}

// handOut puts a config in every place, as its owner or a careful operator would.
func (w *world) handOut(v Version) {
	if w.central.Hash != v.Hash {
		w.central = file{v, w.home.tick()}
	}
	for _, s := range w.home.servers {
		if s.file.Hash != v.Hash {
			s.file = file{v, w.home.tick()}
		}
	}
}

// files are all that a key can be in, beside a server's memory.
func (w *world) files() []Version {
	files := []Version{w.home.keyCopy}
	if w.kept.isCentral() {
		files = append(files, w.central.Version)
	}
	for _, s := range w.home.servers {
		files = append(files, s.file.Version)
	}
	for _, backup := range w.backups {
		files = append(files, Version{File: backup.Config})
	}
	return files
}

func (w *world) isInAFile(o object) bool {
	return slices.ContainsFunc(w.files(), func(v Version) bool { return hasBytes(v, o) })
}

// observeKeyCopy is proven to hold a config only if that is one of the copies, or was sealed by this run.
func (w *world) observeKeyCopy() KeyCopy {
	stored := w.target.keyCopy
	k := KeyCopy{Wanted: w.wantsKeyCopy || w.running.Command == Backup || stored.File != nil}
	if w.keyCopyForbidden {
		k.Obstacle = errors.New("forbidden")
	}
	if stored.File == nil {
		return k
	}
	for _, m := range stored.File.Materials() {
		if m.Key != config.Plaintext {
			k.Fingerprints = append(k.Fingerprints, m.Fingerprint())
		}
	}
	if w.sealed == stored.Unmarked ||
		slices.ContainsFunc(w.copies, func(c Copy) bool { return c.Unmarked == stored.Unmarked }) {
		k.Of = stored.Unmarked
	}
	return k
}
