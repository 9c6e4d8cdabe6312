package rotation

import (
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// A violation that starts with "loss" breaks the rule in permit.go.

// checkWrite: no edit of ours takes away a key that an object needs or that a server writes with.
func (w *world) checkWrite(a Write) {
	from, to, kind := w.withKeys(a.Change.From), w.withKeys(a.Change.To), a.Change.Edit.Kind
	for _, o := range w.home.objects {
		if opens(from, o) && !opens(to, o) || kind != TakeBack && hasBytes(from, o) && !hasBytes(to, o) {
			w.violate("loss: the edit strands %v", o)
		}
	}
	for _, s := range w.home.alive() {
		for _, resource := range allResources {
			if next := (object{resource: resource, key: s.writer(resource)}); opens(from, next) && !opens(to, next) {
				w.violate("loss: %v is retired while %s writes with it", next.key, s.name)
			}
			// Before 1.34, a lone server with another file, or a Pod that started before its kubelet had the Secret,
			// shows only in the probe that follows. That costs no key.
			shows := w.home.minor >= 34 || len(w.home.servers) > 1 && w.via != inSecret
			next := object{resource: resource, key: to.File.MaterialsOf(resource)[0]}
			promotes := kind != AddReadKeys && kind != TakeBack && from.File.MaterialsOf(resource)[0] != next.key
			if promotes && w.home == w.target && !opens(s.loaded, next) && shows {
				w.violate("%v becomes the write key while %s cannot read it", next.key, s.name)
			}
		}
	}
	if kind == AddReadKeys || kind == TakeBack {
		return
	}
	for _, key := range to.Layout.Writers() {
		next := object{key: to.File.Material(key)}
		if (w.owned || w.kept == inVault && w.via != inVault) && !hasBytes(w.central.Version, next) &&
			!slices.Contains(from.Layout.Writers(), key) ||
			w.owned && w.via == inSecret {
			w.violate("loss: %v writes, and will be gone when the config is next handed out", key)
		}
		if w.wantsKeyCopy && w.home == w.target && !hasBytes(w.home.keyCopy, next) {
			w.violate("loss: %v writes, and a snapshot would not have it", key)
		}
	}
	if a.Permit.acts&retiring != 0 {
		w.checkVerified(to)
	}
}

// restartSafely: after a restart that we made or advised, the server reads what it could, and no last copy is gone.
func (w *world) restartSafely(s *server) {
	w.fetch(s)
	// Nothing shows that a reload command is for another cluster than the kubeconfig, but the processes on its host.
	blind := w.target != w.home && (w.via != onNodes || !w.seesProcesses)
	for _, o := range w.home.objects {
		switch {
		case blind, !s.alive(), !w.home.serves(o.resource), opens(s.file.Version, o):
		case opens(s.loaded, o):
			w.violate("loss: %s is restarted, and can no longer read %v", s.name, o)
		case s.cached.has(o) && !s.hidden.has(o) && !w.isInAFile(o):
			w.violate("loss: %s is restarted, and its cache had the last plaintext of %v", s.name, o)
		}
	}
	w.home.start(s)
}

// keepingEveryKey: each key that an object needs is still in a file after the act.
func (w *world) keepingEveryKey(what string, act func()) {
	before := filter(w.home.objects, w.isInAFile)
	act()
	for _, o := range before {
		if !w.isInAFile(o) {
			w.violate("loss: %s takes the last key of %v", what, o)
		}
	}
}

// checkGivenUp: objects are given up only if nothing within the command's reach can still open one of them.
func (w *world) checkGivenUp(facts Facts) {
	hopeless := func(o object) bool {
		inSource := slices.ContainsFunc(facts.sources(),
			func(s backups.Source) bool { return hasBytes(Version{File: s.Config}, o) })
		return !inSource &&
			!slices.ContainsFunc(w.target.alive(),
				func(s *server) bool { return hasBytes(s.loaded, o) || s.cached.has(o) && !s.hidden.has(o) })
	}
	if !slices.ContainsFunc(w.target.objects, hopeless) {
		w.violate("loss: deleting objects is advised, although each can still be had")
	}
}

// checkVerified: verified means that every object of the config's resources is under the write key.
func (w *world) checkVerified(v Version) {
	for _, o := range w.target.objects {
		if writer := v.File.MaterialsOf(o.resource)[0]; o.key != writer && w.running.Command != Recover {
			w.violate("verified, with %v and not %v", o, writer)
		}
	}
}

// checkDryRun: a dry run only reads.
func (w *world) checkDryRun(action Action) {
	switch action.(type) {
	case ReadBack, Examine, Approve, Wait:
	default:
		if w.running.DryRun {
			w.violate("a dry run carries out %T", action)
		}
	}
}

// checkSuccess: exit 0 means that the command did its job, and "loaded" that the servers have the config.
func (w *world) checkSuccess(g Goal, facts Facts, done Done) {
	files := w.givenFiles()
	final := files[0].Version
	if done.Recovered.Verified && done.Recovered.NotChecked == nil {
		for _, o := range w.target.objects {
			// A resource that no file names and no server serves leaves no trace but in etcd.
			if w.target.serves(o.resource) && !all(files, func(f *file) bool { return opens(f.Version, o) }) {
				w.violate("recovered and verified, but a copy does not open %v", o)
			}
		}
	}
	if g.diagnoses() {
		return
	}
	if !all(files, func(f *file) bool { return f.Hash == final.Hash }) {
		w.violate("exit 0, but the copies differ")
	}
	for _, s := range w.target.servers {
		if done.Loaded && (!s.alive() || w.target.minor >= 34 && s.loaded.Unmarked != final.Unmarked) {
			w.violate("said to be loaded, but %s lacks the config", s.name)
		}
	}
	_, prepared := final.Layout.Prepared()
	_, generated := final.Layout.Writer().Created()
	oldKeys := slices.ContainsFunc(final.Layout, func(e config.Entry) bool {
		return len(e.OldKeys()) > 0 && (isKey(e.Writer()) || g.Command == Disable)
	})
	finished := !oldKeys || g.KeepOldKeys
	met := map[Command]bool{
		Prepare: prepared, Rotate: final.Layout.Encrypts(), Reencrypt: finished && facts.Run.Proof != nil,
		// A rotation that was begun by hand is finished under its own key.
		RotateKeys: finished && (generated || facts.Run.Proof != nil),
		Enable:     final.Layout.Encrypts() && (facts.Run.Proof != nil || facts.Run.Edits == nil),
		Disable:    !final.Layout.Encrypts() && finished,
		Backup:     w.target.keyCopy.Unmarked == final.Unmarked,
	}
	if !met[g.Command] {
		w.violate("%s exits 0 with %v", g.Command, final.Layout)
	}
}
